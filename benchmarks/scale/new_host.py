"""a new host's first request at 10M stored rows against 100,000, and the disk that it takes

The result files are hard links, and their key files and counts are made to match. The source ends
with a shard of ten new pictures.
"""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.scale.measuring import Cost, command, working_in
from benchmarks.scale.stores import (
    SHARD_ROWS,
    copies_of,
    index_results,
    link_results,
    made_once,
    write_results,
)
from tests.support.datasets import added
from tests.support.endpoint import StandIn
from tests.support.pictures import painted, write_parquet

FEW, MANY, NEW = 100_000, 10_000_000, 10


def measure(bench):
    many = bench.rows or MANY
    folders = {rows: captioned_store(bench, rows) for rows in (FEW, many)}
    disk = {}

    def one_round():
        for rows, folder in folders.items():
            cost, disk[rows] = first_request(folder)
            yield rows, cost

    seconds, _ = bench.medians(one_round)
    bench.ratio("first request", seconds[many], seconds[FEW], 1.5)
    bench.at_most("local disk a row", disk[many] / many, 50, "bytes")


def captioned_store(bench, rows):
    return made_once(bench.data / f"new-host-{rows}", partial(_make, rows))


def first_request(folder):
    """The time to it, with an empty cache and Dagster home, and the bytes that those then hold.
    The CPU time is that of the whole run."""
    with StandIn() as endpoint, tempfile.TemporaryDirectory() as scratch:
        with working_in(folder):
            snapshot = added(folder / "source", endpoint)
        with working_in(folder, Path(scratch)):
            began = time.time()
            _, cost = command("run", "set")
        results = Path(snapshot.dataset.storage.root, snapshot.results.folder)
        shutil.rmtree(results / snapshot.shards[-1].id)
        assert endpoint.count == NEW, endpoint.count
        size = sum(path.stat().st_size for path in Path(scratch).rglob("*") if path.is_file())
        return Cost(endpoint.first_request - began, cost.cpu), size


def _make(rows, folder):
    table = pa.table({"image": pa.repeat(painted(0), SHARD_ROWS), "number": range(SHARD_ROWS)})
    copies_of(partial(pq.write_table, table, row_group_size=1000), folder, rows // SHARD_ROWS)
    write_parquet(folder / "source/new.parquet", range(1, NEW + 1))
    with working_in(folder), StandIn() as endpoint:
        snapshot = added(folder / "source", endpoint)
        first, *others, _ = snapshot.shards
        link_results(
            snapshot, snapshot.chunks(others), write_results(snapshot, snapshot.chunks([first]))
        )
        index_results(snapshot)
