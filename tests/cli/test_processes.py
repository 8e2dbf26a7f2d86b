"""Runs as real processes, sharing one dataset. tests/faults kills and interrupts them."""

from collections import Counter
from pathlib import Path

import pytest

from caption_assets.store.claims import Claims
from caption_assets.store.snapshot import Snapshot
from tests.faults.promises import dataset_of, stall_after
from tests.support.cli import cli, finish, start, status
from tests.support.datasets import added, asked, captioned_numbers
from tests.support.needs import eventually
from tests.support.pictures import write_parquet
from tests.support.vllm import fake_vllm  # noqa: F401


@pytest.mark.heavy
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


@pytest.mark.heavy
def test_with_every_chunk_claimed_a_worker_leaves_and_a_run_waits_loading_no_model(
    endpoint,
    fake_vllm,  # noqa: F811
):
    source = write_parquet(Path("a.parquet"), range(4))
    snapshot = added(source, endpoint, engine={"kind": "vllm", "endpoints": []})
    rival = Claims(snapshot.dataset.storage, "rival")
    assert rival.take(next(snapshot.chunks()))

    cli("run", "set", "--worker", "1/2")
    waiting = start("run", "set")
    assert "Waiting for 1 chunk" in next(line for line in waiting.stdout if "chunk" in line)
    assert fake_vllm.starts == []

    rival.close()
    finish(waiting)
    assert captioned_numbers(Snapshot(snapshot.dataset)) == list(range(4))
    assert fake_vllm.processes() == []


def test_stages_on_two_local_models_load_each_once(endpoint, fake_vllm):  # noqa: F811
    stages = [{"name": "one", "model": "first"}, {"name": "two", "model": "second"}]
    source = write_parquet(Path("a.parquet"), range(12))
    snapshot = added(source, endpoint, chunk_size=3, engine={"kind": "vllm", "endpoints": []})
    snapshot.dataset.save_settings(snapshot.dataset.saved_settings() | {"stages": stages})

    cli("run", "set")
    assert [start.model for start in fake_vllm.starts] == ["first", "second"]
    assert Counter(request.model for request in fake_vllm.requests) == {"first": 12, "second": 12}
    assert status("set")["captioned"] == 12


@pytest.mark.heavy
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
