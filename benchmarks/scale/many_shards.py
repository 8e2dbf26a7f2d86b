"""10,000 shards against 1,000

Each shard is a hard link to one Parquet file of 20 pictures.
"""

import os
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import psutil

from benchmarks.scale.measuring import Cost, command, python, working_in
from benchmarks.scale.stores import made_once, opened
from caption_assets.orchestration.names import LOCATION, selection
from tests.support.daemon import running_ui
from tests.support.datasets import captioned_numbers
from tests.support.endpoint import StandIn
from tests.support.pictures import write_parquet

FEW, MANY = 1000, 10_000
_ROWS = 20
_LOAD = f"""
from {LOCATION} import defs
repository = defs.get_repository_def()
repository.load_all_definitions()
print(len(repository.assets_defs_by_key))
"""
_CATALOGUE = "{ assetNodes { partitionStats { numPartitions numMaterialized } } }"


def measure(bench):
    sources = {n: made_once(bench.data / f"{n}-shards", partial(_write, n)) for n in (FEW, MANY)}

    def one_round():
        for count, source in sources.items():
            with (
                tempfile.TemporaryDirectory() as scratch,
                chdir(scratch),
                working_in(Path(scratch)),
                StandIn() as endpoint,
            ):
                for step, cost in _steps(source / "source", count, endpoint):
                    yield (step, count), cost

    seconds, _ = bench.medians(one_round)
    for step in (step for step, count in seconds if count == MANY):
        bench.ratio(step, seconds[step, MANY], seconds[step, FEW], 12)
    bench.at_most(
        "load definitions, with Python's start", seconds["load definitions", MANY], 3, "s"
    )


def _write(count, folder):
    first = write_parquet(folder / "source/00000.parquet", range(_ROWS))
    for number in range(1, count):
        os.link(first, first.with_stem(f"{number:05}"))


def _steps(source, count, endpoint):
    said, cost = command("add", source, "--name", "set", "--endpoint", endpoint.url)
    assert f"{count:,} shards, {count:,} partitions" in said, said
    yield "add", cost

    snapshot = opened(Path.cwd())
    said, cost = python("-c", _LOAD)
    assert int(said) == len(snapshot.assets()) + 2
    yield "load definitions", cost

    *_, chunk = snapshot.chunks()
    words = ["--select", selection("set", chunk.place.asset), "--partition", chunk.partition]
    _, cost = python("-m", "dagster", "asset", "materialize", "-m", LOCATION, *words)
    assert captioned_numbers(snapshot) == list(range(_ROWS))
    yield "materialize one chunk", cost

    yield "open the UI", _open_ui(count)


def _open_ui(count):
    """From `ui` until it has given every asset's count of partitions and of green ones."""
    began = time.monotonic()
    with running_ui() as webserver:
        stats = [node["partitionStats"] for node in webserver.ask(_CATALOGUE)["assetNodes"]]
        stats = list(filter(None, stats))
        wall = time.monotonic() - began
        cpu = sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
    assert sum(each["numPartitions"] for each in stats) == count
    assert sum(each["numMaterialized"] for each in stats) == 1
    return Cost(wall, cpu)
