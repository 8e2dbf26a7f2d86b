"""`slurm submit` on a real Slurm, whose workers each start a stand-in for vLLM."""

from pathlib import Path

import psutil
import pytest

from caption_assets.store.claims import live_workers
from caption_assets.store.datasets import Store
from tests.clusters.outcomes import assert_each_row_has_its_own_caption
from tests.support.cli import cli, status
from tests.support.pictures import write_parquet
from tests.support.slurm import ask, jobs

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1500)]

ROWS = 600
SHARED = Path("shared $(touch pwned) 'disk' 100%j")


@pytest.fixture
def dataset(slurm, fake_vllm, tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTION_ASSETS_STORE", str(tmp_path / SHARED / "store"))
    monkeypatch.setenv("CAPTION_ASSETS_SCRATCH", str(tmp_path / "node"))
    fake_vllm.set_gpus(2)
    write_parquet(Path("set.parquet"), range(ROWS))
    flags = ["--engine", "vllm", "--model", "org/model", "--chunk-size", 100, "--concurrency", 1]
    cli("add", "set.parquet", "--name", "set", *flags)
    # A home on SQLite, such as a user's shell may well name.
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / SHARED / "home"))
    monkeypatch.setenv("CAPTION_ASSETS_CACHE", str(tmp_path / SHARED / "cache"))
    yield
    for log in SHARED.glob("logs/*/*/*.log"):
        print(log.name, log.read_text("utf-8"), sep="\n")


def submit(*words):
    cli("slurm", "submit", "set", "--logs", SHARED / "logs", *words)
    [file] = SHARED.glob("logs/set/*/jobs")
    return file.read_text("utf-8").split()


def log(worker):
    return "".join(file.read_text("utf-8") for file in SHARED.glob(f"logs/set/*/{worker}.log"))


def failed_logs():
    return cli("slurm", "logs", "set", "--failed", "--logs", SHARED / "logs").out


def working(label):
    """The process of that worker, once it has captioned something."""
    workers = live_workers(Store().dataset("set").storage)
    return next((w.process.pid for w in workers if w.label == label and w.done), None)


def test_a_dataset_completes_across_a_time_limit_and_a_forced_requeue(slurm, fake_vllm, dataset):
    fake_vllm.behave(seconds=2)
    array, _ = submit("--workers", 2, "--drain-seconds", 1200, "--", "--comment=passed on")
    slurm.wait_for(lambda: working("0/2") and working("1/2"))
    assert "(vllm:gpu0)" in log("worker-0") and "(vllm:gpu1)" in log("worker-1")
    assert {worker["worker"] for worker in status("set")["workers"]} == {"0/2", "1/2"}
    assert "Comment=passed on" in ask("scontrol", "show", "job", f"{array}_0")

    # Slurm itself signals the task, now that its limit is nearer than --drain-seconds.
    ask("scontrol", "update", f"JobId={array}_1", "TimeLimit=20")
    ask("scontrol", "requeue", f"{array}_0")
    slurm.wait_for(lambda: "start 2" in log("worker-0") and "Requeuing" in log("worker-1"))
    assert "Slurm stopped worker-0" in log("worker-0")
    assert "The run stopped with" in log("worker-1")
    assert 0 < status("set")["captioned"] < ROWS
    # And again in its next start.
    slurm.wait_for(lambda: log("worker-1").count("Requeuing") == 2)
    ask("scontrol", "update", f"JobId={array}_1", "TimeLimit=60")
    fake_vllm.behave()

    slurm.wait_for(lambda: not jobs())
    assert_each_row_has_its_own_caption("set", ROWS)
    assert len(fake_vllm.requests) <= ROWS + 1  # What the forced requeue cut short.
    assert fake_vllm.processes() == []
    assert failed_logs() == ""
    assert not [*SHARED.rglob("*.sqlite"), *SHARED.rglob("*.db")]
    assert list(Path("node").rglob("reuse-*.sqlite"))
    assert not list(Path().rglob("pwned"))


def test_the_sweeper_does_what_a_dead_worker_left_after_the_others_ended(slurm, fake_vllm, dataset):
    fake_vllm.behave(seconds=2)
    array, _ = submit("--workers", 2)
    run = psutil.Process(slurm.wait_for(lambda: working("1/2")))
    run.suspend()
    fake_vllm.behave()
    slurm.wait_for(lambda: f"{array}_0" not in jobs())
    assert "No chunk is free" in log("worker-0")
    assert status("set")["missing"] > 0

    # As when a node's out-of-memory killer takes the whole job.
    shell = run.parent()
    for process in [shell, *shell.children(recursive=True)]:
        process.kill()
    slurm.wait_for(lambda: not jobs())
    assert_each_row_has_its_own_caption("set", ROWS)
    assert "set is complete" in log("sweeper")
    shown = failed_logs()
    assert "worker-1.log" in shown
    assert "worker-0.log" not in shown and "sweeper.log" not in shown


def test_a_model_that_does_not_fit_fails_once_and_its_log_says_so(slurm, fake_vllm, dataset):
    fake_vllm.behave(failure="torch.OutOfMemoryError: CUDA out of memory.")
    submit()
    slurm.wait_for(lambda: not jobs())
    shown = failed_logs()
    assert "worker-0 failed" in shown and "sweeper failed" in shown
    assert "memory" in shown and "start 2" not in shown


def test_what_slurm_refuses_is_told_and_leaves_nothing(slurm, dataset):
    refused = cli("slurm", "submit", "set", "--", "--partition=absent", code=2)
    assert "invalid partition" in refused.text
    assert not jobs()
    assert "holds no submission" in cli("slurm", "logs", "set", code=2).text
