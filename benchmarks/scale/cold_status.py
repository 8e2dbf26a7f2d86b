"""`status` of 10M rows with no counts kept, against a bare DuckDB scan of their row ids"""

import json
import shutil
import tempfile
from pathlib import Path

from benchmarks.scale.measuring import command, python, working_in
from benchmarks.scale.stores import FLAGGED_EVERY, SHARD_ROWS, made_once, url_lists, write_results

ROWS = 10_000_000
_BARE_SCAN = """
import duckdb, sys
duckdb.execute("SET enable_progress_bar = false")
print(*duckdb.execute("SELECT count(*), sum(row) FROM read_parquet(?)", sys.argv[1:]).fetchone())
"""


def measure(bench):
    folder = ten_million(bench)

    def one_round():
        said, cost = python("-c", _BARE_SCAN, folder / "captions/set/results/*/*/*/*.parquet")
        assert said.split() == [str(ROWS), str(ROWS * (SHARD_ROWS - 1) // 2)], said
        yield "bare", cost
        shutil.rmtree(folder / "captions/set/index", ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch, working_in(folder, Path(scratch)):
            yield "status", status_of(ROWS)

    seconds, peaks = bench.medians(one_round)
    bench.ratio("time", seconds["status"], seconds["bare"], 3)
    bench.at_most("peak memory", peaks["status"], 400, "MB")


def ten_million(bench):
    """100 shards, and no two result files alike."""

    def make(folder):
        snapshot = url_lists(folder, ROWS // SHARD_ROWS, SHARD_ROWS)
        write_results(snapshot, snapshot.chunks())

    return made_once(bench.data / "10M", make)


def status_of(rows):
    said, cost = command("status", "set", "--json")
    found = json.loads(said)
    assert (found["total"], found["captioned"], found["missing"]) == (rows, rows, 0), found
    assert found["flags"] == {"retried_loop": rows // FLAGGED_EVERY}, found
    return cost
