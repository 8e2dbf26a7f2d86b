"""How many workers are asked for, and what each does when its run ends. These need no Slurm."""

import os
import signal
import sys
from pathlib import Path

import pytest

from caption_assets.errors import CaptionAssetsError, Incomplete, UsageError
from caption_assets.slurm import epilogue, submissions, submit
from caption_assets.slurm.submissions import SWEEPER, Submission
from tests.clusters.deployed import deployed, make_home
from tests.support.cli import cli, finish, start
from tests.support.datasets import added, caption_missing
from tests.support.needs import CHECKOUT
from tests.support.pictures import write_parquet
from tests.support.vllm import write_program


@pytest.fixture
def snapshot(endpoint):
    return added(write_parquet(Path("set.parquet"), range(50)), endpoint, chunk_size=10)


@pytest.fixture
def submission(snapshot):
    made = Submission.begin(Path("slurm-logs"), snapshot)
    made.record_jobs("7", "8")
    return made


@pytest.fixture
def told(monkeypatch):
    """The commands that the epilogue gives Slurm."""
    commands = []
    monkeypatch.setattr(epilogue, "slurm", lambda *words: commands.append(" ".join(words)))
    return commands


@pytest.mark.parametrize(
    ("done", "rows_per_worker", "workers"),
    [(0, 1000, 1), (0, 20, 3), (0, 1, 5), (35, 1, 2), (50, 1, 0)],
)
def test_the_array_follows_the_work_left(snapshot, monkeypatch, done, rows_per_worker, workers):
    monkeypatch.setattr(submit, "ROWS_PER_WORKER", rows_per_worker)
    caption_missing(snapshot, limit=done)
    assert submit.workers_wanted(snapshot) == workers


def test_only_a_local_model_needs_a_gpu(snapshot, endpoint):
    assert not submit.needs_gpu(snapshot)
    for engine, needed in (("vllm", True), ("cpu", False)):
        assert submit.needs_gpu(added("set.parquet", endpoint, engine={"kind": engine})) == needed


@pytest.mark.parametrize(
    ("given", "dropped"),
    [
        ("--mem-per-cpu=4G", "--mem=48G"),
        ("--cpus-per-gpu=4", "--cpus-per-task=8"),
        ("--gpus-per-node=a100:1", "--gres=gpu:1"),
        ("-G1", "--gres=gpu:1"),
        ("--mem-bind=local", None),
    ],
)
def test_a_resource_is_asked_for_in_one_way_only(given, dropped):
    asked = submit.resources_asked(submit.Array(1, 1, "1:00:00", 1, 8, "48G", 180, [given]))
    assert set(asked) == {"--mem=48G", "--cpus-per-task=8", "--gres=gpu:1"} - {dropped}


def test_an_array_over_the_clusters_limit_names_the_flag(snapshot, monkeypatch):
    refusal = "Batch job submission failed: Invalid job array specification"
    write_program(Path("bin/sbatch"), f"echo {refusal} >&2; exit 1")
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    assert "MaxArraySize" in cli("slurm", "submit", "set", "--workers", 2000, code=2).text


def test_only_a_home_on_postgres_is_shared(monkeypatch):
    make_home(deployed("postgres/dagster.yaml"))
    assert submit.shared_dagster_home() == ""
    monkeypatch.setenv("DAGSTER_HOME", "dagster_home")
    assert submit.shared_dagster_home() == str(Path("dagster_home").absolute())
    Path("dagster_home/dagster.yaml").write_text("telemetry: {enabled: false}", encoding="utf-8")
    assert submit.shared_dagster_home() == ""


@pytest.mark.parametrize(
    ("worker", "status", "requeued"),
    [
        ("worker-0", 0, False),
        (SWEEPER, 0, True),
        ("worker-0", 75, True),
        ("worker-0", 130, True),
        ("worker-0", 137, True),
        ("worker-0", 138, True),
    ],
)
def test_who_is_requeued_while_rows_are_missing(
    snapshot, submission, told, worker, status, requeued
):
    epilogue.conclude(snapshot, submission, worker, "7_0", status)
    assert told == ["scontrol requeue 7_0"] * requeued


@pytest.mark.parametrize("status", [1, 2, 127])
def test_a_fault_of_the_job_is_not_requeued(snapshot, submission, told, status):
    with pytest.raises(CaptionAssetsError, match=f"status {status}"):
        epilogue.conclude(snapshot, submission, "worker-0", "7_0", status)
    assert told == []


def test_three_starts_in_a_row_with_no_progress_end_the_requeuing(snapshot, submission, told):
    for rows in (0, 0, 5, 0, 0):
        caption_missing(snapshot, limit=rows)
        epilogue.conclude(snapshot, submission, "worker-0", "7_0", 75)
    with pytest.raises(Incomplete, match="gives up"):
        epilogue.conclude(snapshot, submission, "worker-0", "7_0", 75)
    assert len(told) == 5


def test_a_complete_dataset_cancels_what_still_waits(snapshot, submission, told):
    caption_missing(snapshot)
    epilogue.conclude(snapshot, submission, "worker-0", "7_0", 75)
    assert told == ["scancel --state=PENDING 7 8"]
    assert "nothing to submit" in cli("slurm", "submit", "set").out


def test_a_signal_that_comes_before_the_run_can_handle_it_requeues(snapshot, submission, endpoint):
    endpoint.seconds = 3600
    write_program(Path("bin/scontrol"), 'echo "$@" >told')
    env = os.environ | {
        "PATH": f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}",
        "CAPTION_ASSETS_SCRATCH": str(Path("node").absolute()),
        "SLURM_ARRAY_JOB_ID": "7",
        "SLURM_ARRAY_TASK_ID": "0",
    }
    arguments = [sys.executable, "captions", "set", submission.folder, 1, 2, ""]
    script = ["bash", CHECKOUT / "deploy/slurm/worker.sbatch"]
    worker = start(*arguments, program=script, env=env)
    assert "worker-0 is job 7_0" in worker.stdout.readline()
    worker.send_signal(signal.SIGUSR1)
    assert "50 rows missing. Requeuing." in finish(worker)
    assert Path("told").read_text("utf-8") == "requeue 7_0\n"


def test_the_worker_avoids_the_substitution_in_which_bash_loses_signals():
    """The loss takes thousands of starts to show, so the test above cannot be relied on to."""
    script = (CHECKOUT / "deploy/slurm/worker.sbatch").read_text("utf-8")
    assert "$(" not in script.replace("$((", "")


def test_failed_logs_leave_out_workers_that_ended_well_or_still_run(submission, monkeypatch):
    monkeypatch.setattr(submissions, "queued_jobs", lambda: {"7_1"})
    for task in (0, 1, 2, 10):
        text = b"early\nlate %d \xff\x1b[2J\n" % task
        (submission.folder / f"worker-{task}.log").write_bytes(text)
        submission.ended_badly(f"worker-{task}", f"7_{task}")
    submission.ended_well("worker-0")
    shown = cli("slurm", "logs", "set", "--failed", "--lines", 1).out
    assert [line.split()[1] for line in shown.splitlines() if "late" in line][-2:] == ["2", "10"]
    assert "worker-0" not in shown and "worker-1.log" not in shown
    assert "early" not in shown and "\x1b" not in shown


def test_mistakes_name_their_remedy(snapshot, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "login node" in cli("slurm", "submit", "set", code=2).text
    assert "no option of sbatch" in cli("slurm", "submit", "set", "other", code=2).text
    with pytest.raises(UsageError, match="Pass --logs"):
        Submission.begin(Path("set.parquet"), snapshot)
