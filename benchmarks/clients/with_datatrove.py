"""datatrove's inference runner, with checkpoints. Given again in the same folder, it resumes.

python with_datatrove.py DATA URL SLOTS
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.writers import JsonlWriter
from request import body


def as_document(_, row, path, index):
    return {"id": f"{path}/{index}", "text": "-", "metadata": row}


async def caption(document, generate):
    return await generate(body(document.metadata.pop("image")))


def main(data, url, slots):
    config = InferenceConfig(
        server_type="endpoint",
        endpoint_url=url.removesuffix("/v1"),
        model_name_or_path="stand-in",
        max_concurrent_generations=int(slots),
        max_concurrent_documents=2 * int(slots),
    )
    writer = JsonlWriter("captions", "${rank}_${chunk_index}.jsonl", compression=None)
    steps = [
        ParquetReader(data, adapter=as_document, batch_size=100),
        InferenceRunner(caption, config, writer, None, "checkpoints", records_per_chunk=1000),
    ]
    LocalPipelineExecutor(steps, logging_dir="logs").run()


if __name__ == "__main__":
    main(*sys.argv[1:])
