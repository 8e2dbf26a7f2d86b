"""What must hold after any fault, and the means to stop a run at a known place."""

import asyncio
import http.client
import os
import threading
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq

from caption_assets.store.datasets import Store
from caption_assets.store.snapshot import Snapshot
from tests.support.datasets import added, captioned_numbers, tally
from tests.support.pictures import write_parquet

LONG = "FAULTS_KILLS" in os.environ
SLOTS = 8


def dataset_of(endpoint, rows, chunk_size=25, concurrency=SLOTS, store=None):
    source = write_parquet(Path("a.parquet"), range(rows))
    engine = {"concurrency": concurrency}
    return added(source, endpoint, store=store, chunk_size=chunk_size, engine=engine)


def stall_after(endpoint, replies):
    """Answer this many requests, and hold the rest until the returned event is set."""
    go_on, answered = threading.Event(), iter(range(replies))

    async def script(_):
        if next(answered, None) is None:
            while not go_on.is_set():
                await asyncio.sleep(0.01)

    endpoint.script = script
    return go_on


def hear_out(endpoint):
    """Let it read what a process sent just before it ended."""
    for _ in range(3):
        with closing(http.client.HTTPConnection("127.0.0.1", endpoint.port)) as connection:
            connection.request("GET", "/stats")
            connection.getresponse().read()


def count_so_far(store=None):
    return tally(Snapshot(Store(store).dataset("set"))).captioned


def saved(store=None):
    """The numbers with a caption, once each is seen to be its own row's, and to be counted once.

    No run may be writing.
    """
    if not Store(store).has("set"):
        return []
    snapshot = Snapshot(Store(store).dataset("set"))
    numbers, counts = captioned_numbers(snapshot), tally(snapshot)
    assert len(set(numbers)) == len(numbers) == counts.captioned
    assert (counts.failed, counts.skipped, counts.retryable) == (0, 0, {})
    assert counts.missing == counts.total - len(numbers)
    for file in Path("captions/set/results").rglob("*.parquet"):
        pq.read_metadata(file)
    return numbers
