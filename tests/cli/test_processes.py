"""Runs as real processes: killed, interrupted, and sharing one dataset."""

import asyncio
import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from caption_assets.store.claims import Claims, live_workers
from caption_assets.store.datasets import Store
from caption_assets.store.revision import Revision
from tests.support.cli import cli, finish, start, status
from tests.support.daemon import colours, runs
from tests.support.datasets import added, asked, captioned_numbers, delete_caches
from tests.support.needs import eventually
from tests.support.pictures import write_parquet
from tests.support.vllm import fake_vllm  # noqa: F401


def stall_after(endpoint, replies):
    """Answer this many requests, and hold the rest until the returned event is set."""
    go_on, answered = threading.Event(), iter(range(replies))

    async def script(_):
        if next(answered, None) is None:
            while not go_on.is_set():
                await asyncio.sleep(0.01)

    endpoint.script = script
    return go_on


def dataset_of(endpoint, rows, chunk_size, concurrency):
    source = write_parquet(Path("a.parquet"), range(rows))
    return added(source, endpoint, chunk_size=chunk_size, engine={"concurrency": concurrency})


def test_after_kill_9_the_same_command_repeats_only_what_was_in_flight(endpoint):
    revision = dataset_of(endpoint, 100, chunk_size=40, concurrency=8)
    go_on = stall_after(endpoint, 50)
    process = start("run", "set")
    eventually(lambda: endpoint.count == 58 and status("set")["captioned"] == 50)
    process.kill()
    process.communicate()

    go_on.set()
    delete_caches()
    cli("run", "set")
    assert endpoint.count == 108
    assert captioned_numbers(revision) == list(range(100))
    assert [run.status.value for run in runs()] == ["FAILURE", "SUCCESS"]
    assert colours() == ["green"] * 3


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_commits_every_reply_and_says_how_to_resume(endpoint, how):
    revision = dataset_of(endpoint, 100, chunk_size=1000, concurrency=8)
    stall_after(endpoint, 50)
    process = start("run", "set")
    eventually(lambda: endpoint.count == 58, every=0.01)
    process.send_signal(how)

    printed = finish(process, code=130)
    assert "resume with: caption-assets run set" in printed
    assert "Traceback" not in printed
    assert len(captioned_numbers(revision)) == 50
    assert live_workers(revision.dataset.storage) == []
    assert [run.is_finished for run in runs()] == [True]


def test_two_first_runs_at_once_share_the_dataset(endpoint):
    write_parquet(Path("a.parquet"), range(400))
    go_on = stall_after(endpoint, 0)
    flags = ["--endpoint", endpoint.url, "--chunk-size", 50, "--concurrency", 4]
    processes = [start("run", "a.parquet", *flags) for _ in range(2)]
    eventually(lambda: endpoint.count == 8 or any(p.poll() is not None for p in processes))
    go_on.set()

    for process in processes:
        finish(process)
    assert asked(endpoint) == list(range(400))


def test_two_workers_finish_what_a_killed_third_held(endpoint):
    revision = dataset_of(endpoint, 600, chunk_size=100, concurrency=4)
    go_on = stall_after(endpoint, 0)
    workers = [start("run", "set", "--worker", f"{i}/3") for i in range(3)]
    eventually(lambda: endpoint.count == 12)
    assert sorted(worker["worker"] for worker in status("set")["workers"]) == ["0/3", "1/3", "2/3"]
    workers[1].kill()
    workers[1].communicate()
    go_on.set()

    finish(workers[0])
    finish(workers[2])
    assert captioned_numbers(revision) == list(range(600))
    assert Counter(Counter(asked(endpoint)).values()) == {1: 596, 2: 4}


@pytest.mark.heavy
def test_eight_workers_on_three_chunks_caption_each_row_once(endpoint):
    """CASES datatrove#238."""
    write_parquet(Path("a.parquet"), range(300))
    endpoint.seconds = 0.05
    flags = ["--endpoint", endpoint.url, "--chunk-size", 100, "--concurrency", 4]
    for worker in [start("run", "a.parquet", *flags, "--worker", f"{i}/8") for i in range(8)]:
        finish(worker)
    assert asked(endpoint) == list(range(300))
    assert status("a")["captioned"] == 300


def test_with_every_chunk_claimed_a_worker_leaves_and_a_run_waits_loading_no_model(
    endpoint,
    fake_vllm,  # noqa: F811
):
    source = write_parquet(Path("a.parquet"), range(4))
    revision = added(source, endpoint, engine={"kind": "vllm", "endpoints": []})
    rival = Claims(revision.dataset.storage, "rival")
    assert rival.take(next(revision.chunks()))

    cli("run", "set", "--worker", "1/2")
    waiting = start("run", "set")
    assert "Waiting for 1 chunk" in next(line for line in waiting.stdout if "chunk" in line)
    assert fake_vllm.starts == []

    rival.close()
    finish(waiting)
    assert captioned_numbers(Revision(revision.dataset)) == list(range(4))
    assert fake_vllm.processes() == []


def test_stages_on_two_local_models_load_each_once(endpoint, fake_vllm):  # noqa: F811
    stages = [{"name": "one", "model": "first"}, {"name": "two", "model": "second"}]
    source = write_parquet(Path("a.parquet"), range(12))
    revision = added(source, endpoint, chunk_size=3, engine={"kind": "vllm", "endpoints": []})
    revision.dataset.save_settings(revision.dataset.saved_settings() | {"stages": stages})

    cli("run", "set")
    assert [start.model for start in fake_vllm.starts] == ["first", "second"]
    assert Counter(request.model for request in fake_vllm.requests) == {"first": 12, "second": 12}
    assert status("set")["captioned"] == 12


@pytest.mark.heavy
@pytest.mark.timeout(0 if "KILLS" in os.environ else 600)
def test_kills_at_random_moments_lose_double_and_misplace_nothing(endpoint):
    """Set KILLS for a longer run. Some fall while the store or Dagster's home is being made."""
    kills, chance = int(os.environ.get("KILLS", "12")), random.Random(0)
    rows, slots = kills * 100, 8
    write_parquet(Path("a.parquet"), range(rows))
    endpoint.seconds = 0.05
    line = ["run", "a.parquet", "--endpoint", endpoint.url, "--chunk-size", 37]
    line += ["--concurrency", slots]
    for kill in range(kills):
        if kill % 2:
            goal = min(endpoint.count + chance.randrange(1, 150), rows)
            ready = partial(lambda goal: endpoint.count >= goal, goal)
        else:
            shutil.rmtree("dagster_home", ignore_errors=True)
            ready = Path("dagster_home/history" if kill else "captions").exists
        process = start(*line)
        eventually(lambda p=process, ready=ready: ready() or p.poll() is not None, every=0.005)
        time.sleep(chance.uniform(0, 0.1 if kill % 2 else 0.6))
        process.kill()
        printed = process.communicate()[0]
        assert process.returncode in (0, -signal.SIGKILL), printed

    finish(start(*line))
    assert captioned_numbers(Revision(Store().dataset("a"))) == list(range(rows))
    assert set(colours("a")) == {"green"}
    print(f"{endpoint.count - rows} requests repeated over {kills} kills, with {slots} in flight")
    assert endpoint.count - rows < rows / 4


def test_status_watch_shows_the_worker_and_ends_when_the_dataset_is_done(endpoint):
    dataset_of(endpoint, 20, chunk_size=10, concurrency=1)
    go_on = stall_after(endpoint, 10)
    run = start("run", "set")
    eventually(lambda: status("set")["captioned"] == 10)
    watch = start("status", "set", "--watch")
    assert f"pid {run.pid}" in next(line for line in watch.stdout if " pid " in line)

    go_on.set()
    finish(run)
    assert "100%" in finish(watch)
