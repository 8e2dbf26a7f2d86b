"""Hosts that share a store, and whose clocks are a day apart."""

import json
import os
from pathlib import Path

import pytest

from tests.faults.promises import SLOTS, count_so_far, dataset_of, saved, stall_after
from tests.faults.test_signals import SHORT_LEASE
from tests.support.datasets import asked

pytestmark = pytest.mark.heavy

DAY = 86_400


def host(name, ahead):
    return {"on_host": {"name": name, "ahead": ahead}, "without_dagster": True}


def stalled_run(nursery, endpoint, ahead):
    dataset_of(endpoint, 50)
    go_on = stall_after(endpoint, 25)
    victim = nursery.start("run", "set", **host("far", ahead))
    victim.until(lambda: endpoint.count == 25 + SLOTS and count_so_far() == 25)
    return victim, go_on


def workers_seen(nursery, ahead):
    printed = nursery.run("status", "set", "--json", code=1, **host("near", ahead))
    return len(json.loads(printed)["workers"])


def restamp_heartbeat(seconds):
    (beat,) = Path("captions/set/claims/workers").glob("[!.]*")
    os.utime(beat, (0, beat.stat().st_mtime + seconds))


@pytest.mark.parametrize("ahead", [-DAY, DAY])
def test_a_host_with_a_wrong_clock_tells_a_live_run_from_a_dead_one(nursery, endpoint, ahead):
    far, go_on = stalled_run(nursery, endpoint, -ahead)
    assert workers_seen(nursery, ahead) == 1
    far.kill()
    restamp_heartbeat(-61)
    assert workers_seen(nursery, ahead) == 0

    go_on.set()
    endpoint.reset()
    kept = saved()
    nursery.run("run", "set", **host("near", ahead))
    assert sorted(kept + asked(endpoint)) == saved() == list(range(50))


def test_a_dead_hosts_claim_runs_out_on_a_disk_that_takes_its_word_for_the_time(nursery, endpoint):
    far, go_on = stalled_run(nursery, endpoint, DAY)
    far.kill()
    restamp_heartbeat(DAY)
    go_on.set()
    nursery.run("run", "set", constants=SHORT_LEASE, **host("near", 0))
    assert saved() == list(range(50))
