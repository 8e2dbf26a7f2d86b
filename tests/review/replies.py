"""Scripts for the stand-in, and a look at what a dataset ends up with."""

import asyncio
import threading
from contextlib import contextmanager

from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import entries

REFUSAL = "I'm sorry, but I can't help with that request."


def refusing(*numbers):
    return lambda request: REFUSAL if request.numbers[0] in numbers else None


def captions(snapshot):
    """By key, in the latest revision."""
    return {entry.record.key: entry.captions for entry in entries(Snapshot(snapshot.dataset))}


@contextmanager
def held_back(endpoint):
    """Within it the endpoint answers nothing, so a run stays live."""
    may_answer = threading.Event()

    async def slowly(_):
        while not may_answer.is_set():
            await asyncio.sleep(0.02)

    endpoint.script = slowly
    try:
        yield
    finally:
        may_answer.set()
