"""The peak memory of exporting a large dataset to JSONL, to Parquet and as shards.

    python -m benchmarks.export_memory [--rows 1000000] [--format shards]

It adds a URL list, writes the result files directly, and runs each export as a process of its
own. Nothing is downloaded. The same exports of a tenth of the rows show how memory grows.
"""

import argparse
import hashlib
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from caption_assets.media.info import PictureInfo
from caption_assets.store.records import Output, Record
from tests.support.datasets import added
from tests.support.endpoint import StandIn

CAPTION_WORDS = 60
FORMATS = ("jsonl", "parquet", "shards")
# A child's peak starts from its parent's size, so a small process stands between us and it.
MEASURED = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "caption_assets", *sys.argv[1:]], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss * (1 if sys.platform == "darwin" else 1024), used.ru_utime + used.ru_stime)
"""


def build(folder, rows):
    urls = [f"https://pictures.invalid/{row}.jpg" for row in range(rows)]
    pq.write_table(pa.table({"url": urls}), folder / "urls.parquet")
    with StandIn() as endpoint:
        snapshot = added(folder / "urls.parquet", endpoint, store=folder / "captions")
    stage, now, rng = snapshot.recipe.stages[0], datetime.now(UTC), random.Random(0)
    words = [rng.randbytes(rng.randint(1, 4)).hex() for _ in range(5000)]

    def record(shard, row):
        output = Output(
            stage=stage.name,
            field=stage.field,
            prompt=stage.settings.prompts[0],
            text=" ".join(rng.choices(words, k=CAPTION_WORDS)) + ".",
            model="stand-in",
            endpoint=endpoint.url,
            fingerprint=stage.fingerprint,
        )
        sha256 = hashlib.sha256(urls[row].encode()).hexdigest()
        picture = PictureInfo(sha256=sha256, bytes=90_000, width=640, height=480, url=urls[row])
        return Record(
            shard=shard.id,
            row=row,
            key=f"urls/{row:09}",
            status="captioned",
            pictures=(picture,),
            metadata=f'{{"url": "{urls[row]}"}}',
            time=now,
            host="benchmark",
            run_id="benchmark",
            outputs=(output,),
        )

    for chunk in snapshot.chunks():
        snapshot.results.seal(chunk, [record(chunk.shard, row) for row in chunk.wanted().tolist()])


def measure(folder, rows, format):
    target = folder / f"out.{format}"
    words = ["export", "set", "--store", folder / "captions", "--format", format, "--to", target]
    started = time.monotonic()
    said = subprocess.check_output([sys.executable, "-c", MEASURED, *words], text=True)
    assert f"Exported {rows:,} rows" in said, said
    peak, cpu = map(float, said.splitlines()[-1].split())
    file = target / "urls.parquet" if format == "shards" else target
    print(
        f"{rows:>10,} rows  {format:<8} peak {peak / 1e6:4.0f} MB  "
        f"file {file.stat().st_size / 1e6:5.0f} MB  "
        f"{cpu:4.0f} s of CPU in {time.monotonic() - started:4.0f} s",
        flush=True,
    )
    file.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--format", action="append", choices=FORMATS)
    arguments = parser.parse_args()
    most = arguments.rows
    for rows in (most // 10, most):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["CAPTION_ASSETS_CACHE"] = f"{folder}/cache"
            build(Path(folder), rows)
            for format in arguments.format or FORMATS:
                measure(Path(folder), rows, format)


if __name__ == "__main__":
    main()
