"""kill -9: at each step that changes the store or Dagster's home, and at random moments."""

import asyncio
import os
import re
import shutil
import signal
import statistics
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.faults.promises import LONG, SLOTS, dataset_of, hear_out, saved, stall_after
from tests.support.cli import status
from tests.support.daemon import colours, runs
from tests.support.datasets import asked, delete_caches
from tests.support.pictures import write_folder, write_parquet

pytestmark = pytest.mark.heavy

KILLED = -signal.SIGKILL
QUICK_STEPS = "results|(rename|link) (manifests|settings)|link claims"
EAGER_COMMITS = {"caption_assets.store.local_storage:LocalStorage.commit_seconds": 0}


def start_afresh():
    for folder in ("captions", "dagster_home"):
        shutil.rmtree(folder, ignore_errors=True)
    delete_caches()


def test_after_kill_9_the_same_command_repeats_only_what_was_in_flight(nursery, endpoint):
    dataset_of(endpoint, 100, chunk_size=40)
    go_on = stall_after(endpoint, 50)
    victim = nursery.start("run", "set")
    victim.until(lambda: endpoint.count == 58 and status("set")["captioned"] == 50)
    victim.kill()

    go_on.set()
    delete_caches()
    nursery.run("run", "set")
    assert endpoint.count == 108
    assert saved() == list(range(100))
    assert [run.status.value for run in runs()] == ["FAILURE", "SUCCESS"]
    assert colours() == ["green"] * 3


def one_part_at_a_time(endpoint):
    """Each reply waits for the one before it to be stored, so that there are parts to seal."""

    async def script(_):
        while len(list(Path("captions").glob("**/parts/*.parquet"))) < endpoint.count - 1:
            await asyncio.sleep(0.005)

    endpoint.reset()
    endpoint.script = script


def test_a_kill_at_each_step_of_a_manifest_a_commit_and_a_seal_loses_nothing(nursery, endpoint):
    """Two rows are captioned already. The run finds three more, and seals them into that chunk."""
    flags = ["photos", "--name", "set", "--endpoint", endpoint.url, "--model", endpoint.model]
    write_folder(Path("photos"), range(2))
    nursery.run("run", *flags, without_dagster=True)
    shutil.copytree("captions", "before")
    write_folder(Path("photos"), range(2, 5))

    def run(**faults):
        start_afresh()
        shutil.copytree("before", "captions")
        one_part_at_a_time(endpoint)
        words = ["run", *flags, "--concurrency", 1]
        return nursery.start(*words, without_dagster=True, constants=EAGER_COMMITS, **faults)

    run(list_steps="steps.txt").finish()
    steps = Counter(Path("steps.txt").read_text(encoding="utf-8").splitlines())
    assert steps["link manifests"] == steps["rename results/sealed"] == 1
    assert steps["rename results/parts"] == steps["delete results/parts"] == 2

    if not LONG:
        steps = {name: n for name, n in steps.items() if re.search(QUICK_STEPS, name)}
    for name, count in steps.items():
        # How many heartbeats there are depends on the machine's speed.
        for number in range(1, 2 if name.endswith("workers") else count + 1):
            run(die_at_step=[name, number]).finish(KILLED)
            hear_out(endpoint)
            kept = saved()
            sealing = name.endswith("results/sealed") or name == "delete results/parts"
            assert len(kept) >= (5 if name == "delete results/parts" else 4 if sealing else 2), name

            endpoint.script = None
            endpoint.reset()
            delete_caches()
            nursery.run("run", *flags, without_dagster=True)
            assert sorted(kept + asked(endpoint)) == saved() == list(range(5)), (name, number)
    print(f"Killed at each of: {dict(steps)}")


@pytest.mark.parametrize("step", [["rename settings", 1], ["link manifests", 1]], ids=str)
def test_a_kill_before_the_first_manifest_leaves_a_name_that_can_be_used(nursery, endpoint, step):
    write_parquet(Path("set.parquet"), range(3))
    words = ["run", "set.parquet", "--endpoint", endpoint.url]
    nursery.run(*words, without_dagster=True, die_at_step=step, code=KILLED)
    nursery.run(*words, without_dagster=True)
    assert saved() == asked(endpoint) == [0, 1, 2]


def test_a_kill_while_dagsters_home_is_being_made_needs_no_repair(nursery, endpoint, chance):
    write_parquet(Path("set.parquet"), range(4))
    words = ["run", "set.parquet", "--endpoint", endpoint.url, "--chunk-size", 2]
    for number in sorted(chance.sample(range(1, 130), 12 if LONG else 1)):
        start_afresh()
        nursery.run(*words, die_at_statement=number, code=KILLED)
        nursery.run(*words)
        assert saved() == list(range(4))
        assert colours() == ["green"] * 2, number
        assert all(run.is_finished for run in runs()), number


class Bill:
    """Which kill made each request be sent twice."""

    def __init__(self, endpoint):
        self._endpoint = endpoint
        self._last_sent_before = {}
        self.phases, self.in_flight, self.repeated = Counter(), {}, Counter()

    def note(self, kill, already_saved):
        numbers = asked(self._endpoint)
        assert not already_saved.intersection(numbers), "a stored caption was paid for again"
        for number in numbers:
            if number in self._last_sent_before:
                self.repeated[self._last_sent_before[number]] += 1
            self._last_sent_before[number] = kill

    def __str__(self):
        lines = [f"{count:4} kills {phase}" for phase, count in self.phases.most_common()]
        repeated = [self.repeated[kill] for kill in self.in_flight]
        for what, counts in (("in flight", self.in_flight.values()), ("repeated", repeated)):
            mean = statistics.mean(counts)
            lines.append(f"Requests {what} at a kill: {mean:.1f} on average, {max(counts)} at most")
        return "\n".join(lines)


@pytest.mark.timeout(0 if LONG else 600)
def test_kills_at_random_moments_lose_double_and_misplace_nothing(nursery, endpoint, chance):
    kills = int(os.environ.get("FAULTS_KILLS", "10"))
    rows, bill, kept = 40 * kills + 200, Bill(endpoint), set()
    for shard, start in enumerate(range(0, rows, 500)):
        write_parquet(Path(f"set/{shard}.parquet"), range(start, min(start + 500, rows)))
    endpoint.seconds = 0.1
    words = ["run", "./set", "--endpoint", endpoint.url, "--chunk-size", 37, "--concurrency", SLOTS]
    start_up, drafts = 0.5, set()

    for kill in range(kills):
        # However late the kill comes on a busy machine, rows are left for those after it.
        stall_after(endpoint, 50 if len(kept) < 40 * kill + 100 else 10)
        # Few would live to commit a part at the usual pace.
        pace = chance.choice([{}, EAGER_COMMITS])
        began, victim = time.monotonic(), nursery.start(*words, constants=pace)
        if chance.random() < 0.15 or kill == 2:
            time.sleep(chance.uniform(0, start_up))
        else:
            victim.until(lambda: endpoint.count)
            start_up, goal = time.monotonic() - began, chance.randrange(1, 50)
            time.sleep(goal * endpoint.seconds / SLOTS + chance.uniform(0, 0.05))
        in_flight = endpoint._in_flight
        victim.kill()
        hear_out(endpoint)

        if endpoint.count:
            bill.in_flight[kill] = in_flight
        drafts, before = set(Path("captions").glob("**/.*.tmp")), drafts
        phase = "while captioning" if endpoint.count else "before the first request"
        bill.phases[f"{phase}, inside a write to the store" if drafts - before else phase] += 1
        bill.note(kill, kept)
        before, kept = kept, set(saved())
        assert before <= kept, f"kill {kill} lost rows"

    endpoint.script, endpoint.seconds = None, 0
    nursery.run(*words)
    bill.note(kills, kept)
    assert saved() == list(range(rows))
    assert set(colours()) == {"green"}
    assert all(run.is_finished for run in runs())
    print(f"\n{rows:,} rows, {len(kept):,} of them stored before the last run\n{bill}")
