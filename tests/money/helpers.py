"""Priced datasets, and a stand-in that keeps its own bill."""

from pathlib import Path

import caption_assets as ca
from tests.support.datasets import added
from tests.support.endpoint import caption, completion
from tests.support.pictures import write_parquet

PRICE = {"input": 0.15, "output": 0.60}
REPLY = (100 * 0.15 + 10 * 0.60) / 1e6
"""What one of the stand-in's usual replies costs."""


def priced(endpoint, rows, *, store=None, chunk_size=None, **engine):
    source = write_parquet(Path("rows.parquet"), range(1, rows + 1))
    engine = {"price": PRICE} | engine
    return added(source, endpoint, store=store, chunk_size=chunk_size, engine=engine)


def run(name="set", **keywords):
    return ca.caption(name, progress=False, **keywords).status()


def with_usage(text, finish_reason="stop", **usage):
    return completion(text, finish_reason) | {"usage": usage}


class Billing:
    """A script whose reply to picture n has `length(n)` tokens, unless `max_tokens` cuts it off."""

    def __init__(self, length, prompt=lambda request: 100):
        self._length, self._prompt = length, prompt
        self.total, self.cut_off = 0.0, 0

    def __call__(self, request):
        wanted, prompt = self._length(request.numbers[0]), self._prompt(request)
        tokens = min(wanted, request.body["max_tokens"])
        self.total += (prompt * PRICE["input"] + tokens * PRICE["output"]) / 1e6
        self.cut_off += tokens < wanted
        text, ending = (caption(request), "stop") if tokens == wanted else ("It is cut.", "length")
        return with_usage(text, ending, prompt_tokens=prompt, completion_tokens=tokens)
