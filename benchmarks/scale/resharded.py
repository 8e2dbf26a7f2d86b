"""1M captioned rows in other shards, with ten new ones: in their old order, and shuffled

It counts this process's CPU time for the run, less that of reading the same rows alone.
"""

import hashlib
import shutil
import statistics
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.scale.measuring import timed, working_in
from benchmarks.scale.stores import (
    SHARD_ROWS,
    captioned_rows,
    made_once,
    with_fields,
    write_results,
)
from caption_assets.intake.reading import open_rows
from caption_assets.pipeline.runtime import rare_collections
from caption_assets.store.key_index import KeyIndex
from tests.support.datasets import added, caption_missing, tally
from tests.support.endpoint import StandIn
from tests.support.pictures import painted

ROWS, NEW = 1_000_000, 10
_CAPTION = (
    "A wooden boat with the number {} on its side lies on a shingle beach at low tide. Two gulls "
    "stand on its roof, and coils of blue rope hang from the rail. Behind it a row of white "
    "cottages climbs a green hill under a grey sky, and a man in a yellow coat walks his dog."
)
_JPEG = painted(0, (48, 32))


def measure(bench):
    rows = bench.rows or ROWS
    folder = made_once(bench.data / f"resharded-{rows}", partial(_make, rows))
    orders = {
        "in order": np.arange(rows + NEW),
        "shuffled": np.random.default_rng(0).permutation(rows + NEW),
    }
    for name, numbers in orders.items():
        seconds = statistics.median(_run(folder, numbers) for _ in range(bench.rounds))
        bench.at_most(
            f"{name}, {rows / seconds:,.0f} rows a CPU second; a row",
            seconds / rows * 1e6,
            200,
            "µs",
        )


def _run(folder, numbers):
    with tempfile.TemporaryDirectory() as name, working_in(Path(name)), StandIn() as endpoint:
        shutil.copytree(folder / "captions", Path(name, "captions"))
        snapshot = added(_source(Path(name, "other"), numbers, 70_000), endpoint)
        with rare_collections():
            _, reading = timed(_read, snapshot)
            _, running = timed(caption_missing, snapshot)
        assert (endpoint.count, tally(snapshot).captioned) == (NEW, len(numbers))
    return running.cpu - reading.cpu


def _read(snapshot):
    for shard in snapshot.shards:
        with closing(open_rows(snapshot, shard)) as reader:
            for _ in reader.read(range(shard.rows)):
                pass


def _picture(number):
    return _JPEG + b"%d" % number


def _source(folder, numbers, shard_rows):
    folder.mkdir()
    for start in range(0, len(numbers), shard_rows):
        table = pa.table({"image": list(map(_picture, numbers[start : start + shard_rows]))})
        pq.write_table(table, folder / f"{start:09}.parquet", row_group_size=1000)
    return folder


def _make(rows, folder):
    def records(snapshot, chunk):
        start = snapshot.shards.index(chunk.shard) * SHARD_ROWS
        numbers, table = (
            range(start + chunk.start, start + chunk.stop),
            captioned_rows(snapshot, chunk),
        )
        hashes = [hashlib.sha256(_picture(number)).hexdigest() for number in numbers]
        changes = {
            "pictures": {"sha256": pa.array(hashes), "url": pa.nulls(len(hashes), pa.string())},
            "outputs": {"text": pa.array(map(_CAPTION.format, numbers))},
        }
        for name, fields in changes.items():
            lists = table[name].combine_chunks()
            column = pa.ListArray.from_arrays(lists.offsets, with_fields(lists.values, **fields))
            table = table.set_column(table.column_names.index(name), name, column)
        return table

    with working_in(folder), StandIn() as endpoint:
        snapshot = added(_source(folder / "source", np.arange(rows), SHARD_ROWS), endpoint)
        write_results(snapshot, snapshot.chunks(), records)
        with closing(KeyIndex(snapshot.dataset.storage)) as index:
            index.catch_up(lambda _: None)
