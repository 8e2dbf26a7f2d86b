"""The gallery's search and sort against a bare DuckDB scan: `python -m benchmarks.review`.

Results are written straight into a store, which `--keep FOLDER` keeps for later runs. Each round
starts the real `view` anew, so that it has nothing cached, and asks it over HTTP for the first page
and the total. The bare scan runs between them, in this process, on as many threads.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.scale import stores
from caption_assets.review.bulk import replacing, rewrite
from caption_assets.review.current import Current
from tests.support.datasets import added
from tests.support.endpoint import StandIn

RARE_WORD, RARE_EVERY = "Heron", 50_000
STAGES = [{"name": "caption"}, {"name": "match", "kind": "match"}]
# A record has its caption's output last.
BARE = {
    "search": "SELECT count(*) FROM read_parquet($files) "
    "WHERE contains(lower(outputs[2].text), 'a heron')",
    "sort": "SELECT shard, row FROM read_parquet($files) ORDER BY outputs[1].text::DOUBLE LIMIT 48",
}
ASKED = {"search": {"q": "a heron"}, "sort": {"sort": "match"}}
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def build(rows, folder):
    """The URLs are private, so the gallery refuses them for thumbnails and makes no request."""
    numbers = range(min(rows, stores.SHARD_ROWS))
    urls = pa.table({"url": [f"http://127.0.0.1/{number}.jpg" for number in numbers]})
    stores.copies_of(partial(pq.write_table, urls), folder, -(-rows // len(urls)))
    with StandIn() as endpoint:
        snapshot = added(folder / "source", endpoint, store=folder / "captions", stages=STAGES)
    stores.write_results(snapshot, list(snapshot.chunks()), scored_rows)


def scored_rows(snapshot, chunk):
    table = stores.captioned_rows(snapshot, chunk)
    captions, count = table["outputs"].combine_chunks().values, len(table)
    is_rare = table["row"].to_numpy() % RARE_EVERY == 7
    rare = pc.binary_join_element_wise(captions.field("text"), f"A {RARE_WORD}.", ". ")
    captions = stores.with_fields(captions, text=pc.if_else(is_rare, rare, captions.field("text")))
    chance = np.random.default_rng([int(chunk.shard.id, 16), chunk.start])
    scores = stores.with_fields(
        captions,
        stage=pa.repeat("match", count),
        field=pa.repeat("match", count),
        text=pa.array(chance.normal(0.15, 0.03, count).round(4)).cast(pa.string()),
    )
    both = pa.concat_arrays([scores, captions]).take(np.arange(2 * count).reshape(2, -1).T.ravel())
    outputs = pa.ListArray.from_arrays(np.arange(0, 2 * count + 1, 2, dtype=np.int32), both)
    return table.set_column(
        table.schema.get_field_index("outputs"), table.field("outputs"), outputs
    )


@contextmanager
def viewing(folder):
    words = ["-m", "caption_assets", "view", "set", "--no-open", "--store", folder / "captions"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with psutil.Popen([sys.executable, *words], **pipes) as process:
        try:
            yield process, partial(_get, process.stdout.readline().strip())
        finally:
            process.terminate()


def _get(address, path, **query):
    with _direct.open(f"{address}{path}?{urlencode(query)}") as reply:
        return json.load(reply)


def answer(get, turn, **query):
    """As the page asks: until it has its first rows, and then until it has the total."""
    while (page := get("rows", turn=turn, **query))["rows"] is None:
        pass
    state = page
    while not state["finished"]:
        state = get("rows", turn=turn, count=0, **query)
    return page["rows"], state["total"]


def timed(process, work):
    """What `work` gives, and its wall time with the CPU time that `process` spent meanwhile."""
    cpu, wall = sum(process.cpu_times()[:2]), time.perf_counter()
    result = work()
    return result, (time.perf_counter() - wall, sum(process.cpu_times()[:2]) - cpu)


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(folder, rounds):
    snapshot = stores.opened(folder)
    root = snapshot.dataset.storage.root
    files = [f"{root}/{file.path}" for _, found in snapshot.stored() for file in found]
    times, peak = defaultdict(list), 0

    def bare(name):
        with duckdb.connect(config={"threads": 2}) as database:
            return database.execute(BARE[name], {"files": files}).fetchall()

    for _ in range(rounds):
        with viewing(folder) as (process, get):
            opening = timed(process, lambda: (get("overview"), answer(get, 0)))[1]
            times["opening"].append(opening)
            for turn, name in enumerate(BARE, 1):
                found, spent = timed(psutil.Process(), partial(bare, name))
                times[f"{name}, bare DuckDB"].append(spent)
                (rows, total), spent = timed(process, partial(answer, get, turn, **ASKED[name]))
                times[f"{name}, gallery"].append(spent)
                assert total == found[0][0] if name == "search" else len(rows) == len(found)
            turning = partial(get, "rows", turn=2, start=total // 2, **ASKED["sort"])
            times["another page of the sort"].append(timed(process, turning)[1])
            peak = max(peak, peak_megabytes(process))
    report(total, times, peak)


def report(rows, times, peak):
    medians = {
        name: list(map(statistics.median, zip(*own, strict=True))) for name, own in times.items()
    }
    print(f"{f'{rows:,} rows, medians':30}{'wall s':>8}{'CPU s':>8}")
    for name, (wall, cpu) in medians.items():
        print(f"{name:30}{wall:8.2f}{cpu:8.2f}")
    for name in BARE:
        wall, cpu = np.divide(medians[f"{name}, gallery"], medians[f"{name}, bare DuckDB"])
        print(f"{f'{name}, gallery / bare':30}{wall:8.2f}{cpu:8.2f}")
    print(f"{'peak memory of view, MB':30}{peak:8.0f}")


def edit_some(folder, count):
    """From all over the dataset, since a chunk with no edit is quicker to search."""
    now = Current(stores.opened(folder))
    each = -(-count // sum(1 for _ in now.snapshot.chunks()))
    rows = (entry for table in now.tables() for entry in table.entries(table.rows[:each]))
    rewrite(now, rows, replacing("^", "Edited: ", regex=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--edits", type=int, default=0, help="about this many rows have an edit")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = given.keep or Path(scratch)
        os.environ["CAPTION_ASSETS_CACHE"] = str(home / "cache")
        folder = stores.made_once(home / f"review-{given.rows}", partial(build, given.rows))
        shutil.rmtree(folder / "captions/set/edits", ignore_errors=True)
        if given.edits:
            edit_some(folder, given.edits)
        measure(folder, given.rounds)


if __name__ == "__main__":
    main()
