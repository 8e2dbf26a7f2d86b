"""vLLM's own offline inference, on all the pictures at once. Run it with vLLM's Python.

python offline.py REQUESTS_JSON LLM_OPTIONS_AS_JSON SAMPLING_AS_JSON ROUNDS RESULT_FILE
"""

import json
import sys
import time
from pathlib import Path

from vllm import LLM, SamplingParams


def main(requests, options, sampling, rounds, result):
    chats = json.loads(Path(requests).read_text("utf-8"))
    llm, sampling = LLM(**json.loads(options)), SamplingParams(**json.loads(sampling))
    llm.chat(chats[:4], sampling, use_tqdm=False)
    rates = []
    for _ in range(int(rounds)):
        began = time.monotonic()
        llm.chat(chats, sampling, use_tqdm=False)  # `generate`, after the chat template.
        rates.append(len(chats) / (time.monotonic() - began))
    Path(result).write_text(json.dumps(rates), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
