"""Disks that fill up, or turn read-only, under a run."""

import json
from pathlib import Path

import pytest

from tests.faults.disks import Disk
from tests.faults.promises import SLOTS, count_so_far, hear_out, saved, stall_after
from tests.support.datasets import asked
from tests.support.needs import eventually
from tests.support.pictures import write_parquet

pytestmark = pytest.mark.heavy

ROWS = 100
FOLDERS = {"store": "captions", "cache": ".cache", "home": "dagster_home"}
REMEDIES = {"store": "Free some space", "cache": "CAPTION_ASSETS_CACHE", "home": "DAGSTER_HOME"}


@pytest.fixture
def words(endpoint):
    write_parquet(Path("set.parquet"), range(ROWS))
    flags = ["--chunk-size", 10, "--concurrency", SLOTS]
    return ["run", "set.parquet", "--endpoint", endpoint.url, *flags]


def run_into(fault, nursery, endpoint, words, disk, after=35):
    go_on = stall_after(endpoint, after)
    victim = nursery.start(*words, mounts_of=disk.holder)
    victim.until(lambda: endpoint.count == after + SLOTS)
    fault()
    go_on.set()
    printed = victim.finish(1, 2)
    hear_out(endpoint)
    return printed


@pytest.mark.parametrize("full", FOLDERS)
def test_a_full_disk_is_named_and_with_room_the_same_command_finishes(
    nursery, endpoint, words, full
):
    with Disk(FOLDERS[full]) as disk:
        store = disk.path if full == "store" else None
        # Dagster frees some room after each chunk that it records, so its disk fills before any.
        after = 5 if full == "home" else 35
        assert REMEDIES[full] in run_into(disk.fill, nursery, endpoint, words, disk, after)
        kept = saved(store)
        disk.fill()
        again = nursery.start(*words, mounts_of=disk.holder).finish(0, 1, 2)
        assert REMEDIES[full] in again or len(saved(store)) == ROWS

        disk.make_room()
        endpoint.reset()
        nursery.run(*words, mounts_of=disk.holder)
        assert set(kept).isdisjoint(asked(endpoint))
        assert saved(store) == list(range(ROWS))


def test_a_read_only_store_stops_the_run_and_can_still_be_read(nursery, endpoint, words):
    with Disk("captions") as disk:
        inside = {"mounts_of": disk.holder}

        def protect():
            eventually(lambda: count_so_far(disk.path) == 35 and disk.remount("ro"))

        assert "Make the store writable" in run_into(protect, nursery, endpoint, words, disk)
        endpoint.reset()
        assert "Make the store writable" in nursery.run(*words, code=1, **inside)
        assert endpoint.count == 0

        shown = json.loads(nursery.run("status", "set", "--json", code=1, **inside))
        assert (shown["captioned"], shown["missing"]) == (35, ROWS - 35)
        export = ["export", "set", "--format", "jsonl", "--to", "out.jsonl"]
        nursery.start(*export, **inside).finish(0, 1)
        assert len(Path("out.jsonl").read_bytes().splitlines()) == 35

        assert disk.remount("rw")
        nursery.run(*words, **inside)
        assert saved(disk.path) == list(range(ROWS))
