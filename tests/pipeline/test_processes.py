"""One run in several processes does what one process does, and leaves none behind."""

import asyncio
import signal
import threading

import psutil
import pytest

from caption_assets.pipeline.options import Notice, Options
from caption_assets.pipeline.processes import growth
from caption_assets.pipeline.processes.crew import most_processes
from caption_assets.store.claims import live_workers
from tests.support.cli import cli, finish, start, status
from tests.support.datasets import added, asked, caption_missing, captioned_numbers
from tests.support.needs import eventually
from tests.support.pictures import write_parquet

ROWS = range(1, 241)


@pytest.fixture
def snapshot(endpoint, tmp_path):
    write_parquet(tmp_path / "rows.parquet", ROWS)
    return added("rows.parquet", endpoint, chunk_size=10, engine={"concurrency": 6})


def slow_until(endpoint, hurry):
    """A process takes seconds to start, so the rows must last until the test has seen it."""

    async def script(request):
        await asyncio.sleep(0.005 if hurry.is_set() else 2)

    endpoint.script = script


def wait_for_workers(snapshot, count):
    eventually(lambda: len(live_workers(snapshot.dataset.storage)) == count)
    return [psutil.Process(w.process.pid) for w in live_workers(snapshot.dataset.storage)]


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.heavy
def test_three_processes_caption_each_row_once_and_report_as_one(snapshot, endpoint):
    slow_until(endpoint, hurry := threading.Event())
    run = start("run", "set", "--processes", 3)
    workers = wait_for_workers(snapshot, 3)
    eventually(lambda: any(request.numbers[0] > 120 for request in endpoint.requests))
    begun = endpoint.count
    eventually(lambda: endpoint.count >= begun + 12)
    endpoint.peak = 0
    eventually(lambda: endpoint.count >= begun + 18)
    assert endpoint.peak <= 6
    hurry.set()
    text = finish(run)
    assert "Captioned 240 rows" in text
    assert "another run" not in text
    assert asked(endpoint) == captioned_numbers(snapshot) == list(ROWS)
    assert all(map(has_ended, workers))


@pytest.mark.heavy
def test_the_rows_of_a_killed_process_are_taken_over(snapshot, endpoint):
    slow_until(endpoint, hurry := threading.Event())
    run = start("run", "set", "--processes", 2)
    (extra,) = (one for one in wait_for_workers(snapshot, 2) if one.pid != run.pid)
    eventually(lambda: any(request.numbers == [121] for request in endpoint.requests))
    extra.kill()
    hurry.set()
    assert "One of this run's processes has stopped" in finish(run)
    assert captioned_numbers(snapshot) == list(ROWS)


@pytest.mark.parametrize(
    ("how", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130), (signal.SIGUSR1, 75)]
)
@pytest.mark.heavy
def test_no_process_outlives_the_first(snapshot, endpoint, how, code):
    slow_until(endpoint, hurry := threading.Event())
    run = start("run", "set", "--processes", 2)
    workers = wait_for_workers(snapshot, 2)
    eventually(lambda: any(request.numbers == [121] for request in endpoint.requests))
    run.send_signal(how)
    assert "Traceback" not in finish(run, code)
    eventually(lambda: all(map(has_ended, workers)))
    left = status("set")
    assert left["missing"]
    if how == signal.SIGUSR1:
        assert left["captioned"] == endpoint.count
    hurry.set()
    cli("run", "set")
    assert captioned_numbers(snapshot) == list(ROWS)


def test_a_busy_loop_starts_another_process(snapshot, endpoint, monkeypatch):
    for name, value in [("LOOK_SECONDS", 0.2), ("BUSY_LOOP", 0), ("IDLE_CORES", 0)]:
        monkeypatch.setattr(growth, name, value)
    monkeypatch.setattr(growth, "SECONDS_LEFT", 0)
    monkeypatch.setattr(growth, "usable_cores", lambda: 2)

    async def script(request):
        joined = any(earlier.numbers == [121] for earlier in endpoint.requests)
        await asyncio.sleep(0.005 if joined or endpoint.count < 7 else 1)

    endpoint.script = script
    events = caption_missing(snapshot, processes=None)
    assert [e.text for e in events if isinstance(e, Notice)][:1] == ["Captioning in 2 processes."]
    assert events[-1].captioned == events[-1].expected == 240
    assert asked(endpoint) == list(ROWS)


@pytest.mark.parametrize(
    ("worked", "idle", "rows_left", "cores", "memory", "is_due"),
    [
        (1.8, 6, 1e6, 8, 1 << 50, True),
        (0.6, 6, 1e6, 8, 1 << 50, False),
        (1.8, 0.5, 1e6, 8, 1 << 50, False),
        (1.8, 6, 5000, 8, 1 << 50, False),
        (1.8, 6, 1e6, 2, 1 << 50, False),
        (1.8, 6, 1e6, 8, 1 << 20, False),
    ],
)
def test_growth_needs_a_busy_loop_and_room(
    monkeypatch, worked, idle, rows_left, cores, memory, is_due
):
    clocks = iter([(-2, 0, 0, 0), (0, worked, idle, 3000)])
    monkeypatch.setattr(growth, "_clocks", lambda done: next(clocks))
    monkeypatch.setattr(growth, "usable_cores", lambda: cores)
    monkeypatch.setattr(growth, "usable_memory", lambda: memory)
    assert growth.Growth().is_due(2, 3000, rows_left) == is_due


def test_a_users_limits_hold_for_the_whole_run(snapshot, endpoint):
    assert most_processes(snapshot, Options("test", processes=8)) == 6
    assert most_processes(snapshot, Options("test", limit=100, processes=8)) == 1
    rationed = {"endpoints": [{"url": endpoint.url, "requests_per_minute": 600}]}
    snapshot = added("rows.parquet", endpoint, engine=rationed)
    assert most_processes(snapshot, Options("test", processes=8)) == 1
