"""Runs that are interrupted or suspended, and workers that go on without one of their number."""

import signal
import time
from collections import Counter

import pytest

from caption_assets.store.claims import live_workers
from tests.faults.promises import LONG, SLOTS, dataset_of, hear_out, saved, stall_after
from tests.support.cli import status
from tests.support.daemon import runs
from tests.support.datasets import asked, delete_caches
from tests.support.needs import eventually

pytestmark = pytest.mark.heavy

SHORT_LEASE = {"caption_assets.store.claims:LEASE_SECONDS": 1}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_an_interrupt_commits_every_reply_and_says_how_to_resume(nursery, endpoint, how):
    snapshot = dataset_of(endpoint, 100, chunk_size=1000)
    stall_after(endpoint, 50)
    victim = nursery.start("run", "set")
    victim.until(lambda: endpoint.count == 50 + SLOTS)
    victim.send(how, to_group=how == signal.SIGINT)

    assert "resume with: caption-assets run set" in victim.finish(130)
    assert len(saved()) == 50
    assert live_workers(snapshot.dataset.storage) == []
    assert [run.is_finished for run in runs()] == [True]


@pytest.mark.skipif(not LONG, reason="in the long set")
def test_sigterm_at_random_moments_ends_the_run_cleanly(nursery, endpoint, chance):
    """Chunks are small, so that many fall while Dagster is being told of one."""
    dataset_of(endpoint, 2000, chunk_size=5)
    endpoint.seconds, kept = 0.05, set()
    for _ in range(25):
        stall_after(endpoint, 60)
        victim = nursery.start("run", "set")
        if chance.random() < 0.5:
            victim.until(lambda: endpoint.count)
        time.sleep(chance.uniform(0, 1))
        victim.send(signal.SIGTERM)
        victim.finish(130, -signal.SIGTERM)
        hear_out(endpoint)
        assert kept.isdisjoint(asked(endpoint))
        before, kept = kept, set(saved())
        assert before <= kept

    endpoint.script, endpoint.seconds = None, 0
    delete_caches()
    nursery.run("run", "set")
    assert sorted([*kept, *asked(endpoint)]) == saved() == list(range(2000))
    assert all(run.is_finished for run in runs())


def test_two_workers_finish_what_a_killed_third_held(nursery, endpoint):
    dataset_of(endpoint, 600, chunk_size=100, concurrency=4)
    go_on = stall_after(endpoint, 0)
    workers = [nursery.start("run", "set", "--worker", f"{i}/3") for i in range(3)]
    eventually(lambda: endpoint.count == 12)
    assert sorted(worker["worker"] for worker in status("set")["workers"]) == ["0/3", "1/3", "2/3"]
    workers[1].kill()
    go_on.set()

    workers[0].finish()
    workers[2].finish()
    assert saved() == list(range(600))
    assert Counter(Counter(asked(endpoint)).values()) == {1: 596, 2: 4}


def test_a_suspended_run_loses_its_chunks_and_doubles_no_row_when_it_wakes(
    nursery, endpoint, monkeypatch
):
    dataset_of(endpoint, 50)
    go_on = stall_after(endpoint, 10)
    sleeper = nursery.start("run", "set", without_dagster=True)
    sleeper.until(lambda: endpoint.count == 10 + SLOTS)
    sleeper.send(signal.SIGSTOP)
    go_on.set()

    # It may have been stopped in the instant for which it holds the journal's lock.
    monkeypatch.setenv("CAPTION_ASSETS_CACHE", "another cache")
    nursery.run("run", "set", without_dagster=True, constants=SHORT_LEASE)
    assert saved() == list(range(50))
    sleeper.send(signal.SIGCONT)
    sleeper.finish()
    assert saved() == list(range(50))
