"""Choosing an array's size, and submitting it with the job that follows it."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from caption_assets.engines import engine_kind
from caption_assets.errors import UsageError
from caption_assets.settings.reading import read_yaml
from caption_assets.slurm.programs import slurm
from caption_assets.slurm.submissions import SWEEPER, Submission
from caption_assets.store.accounting import account
from caption_assets.store.snapshot import Snapshot

ROWS_PER_WORKER = 50_000
"""With fewer, a worker would spend much of its life in the queue and loading the model."""


@dataclass(frozen=True)
class Array:
    """The size of a Slurm job array, and the resources of each of its workers."""

    workers: int
    max_running: int
    time: str
    gpus: int
    cpus: int
    memory: str
    drain_seconds: int
    options: Sequence[str] = ()
    """More of sbatch's. They override the above."""


def workers_wanted(snapshot: Snapshot) -> int:
    """How many the work left can keep busy: never more than it has chunks."""
    missing = [tally.missing for tally in account(snapshot).values() if tally.missing]
    return min(len(missing), -(-sum(missing) // ROWS_PER_WORKER)) + len(snapshot.uncounted())


def needs_gpu(snapshot: Snapshot) -> bool:
    engine = snapshot.settings.engine
    kinds = {engine_kind(stage.settings, engine) for stage in snapshot.recipe.chat_stages}
    # `auto` is judged on the login node, which seldom has a GPU.
    return kinds != {"endpoint"} and engine.kind != "cpu"


def submit(snapshot: Snapshot, array: Array, logs: Path) -> Submission:
    """The sweeper starts when every task has ended, however it ended, and does what they left."""
    submission = Submission.begin(logs, snapshot)
    tasks = f"--array=0-{array.workers - 1}%{array.max_running}"
    jobs: list[str] = []
    try:
        jobs.append(_sbatch(snapshot, array, submission, "worker-%a", tasks))
        after = f"--dependency=afterany:{jobs[0]}"
        jobs.append(_sbatch(snapshot, array, submission, SWEEPER, after))
    except UsageError as error:
        if jobs:
            slurm("scancel", *jobs)
        shutil.rmtree(submission.folder, ignore_errors=True)
        if re.search("Invalid job array|MaxSubmit", str(error)):
            raise UsageError(
                f"{error}\nThis cluster limits the size of an array (MaxArraySize), or how many "
                f"jobs you may queue. Pass --workers with fewer than {array.workers}."
            ) from None
        raise
    submission.record_jobs(*jobs)
    return submission


def _sbatch(snapshot: Snapshot, array: Array, submission: Submission, log: str, role: str) -> str:
    folder = str(submission.folder)
    options = [
        f"--job-name=caption-{snapshot.name}",
        "--nodes=1",
        "--ntasks=1",
        f"--time={array.time}",
        "--export=ALL",  # Some sites default to NONE, which would leave the workers without keys.
        *resources_asked(array),
        *array.options,
        "--parsable",
        "--requeue",
        "--open-mode=append",
        f"--output={folder.replace('%', '%%')}/{log}.log",
        f"--signal=B:USR1@{array.drain_seconds}",
        role,
    ]
    arguments = [sys.executable, snapshot.dataset.store.location, snapshot.name, folder]
    arguments += [str(array.workers), str(array.drain_seconds // 2), shared_dagster_home()]
    with resources.as_file(resources.files(__package__) / "worker.sbatch") as script:
        reply = slurm("sbatch", *options, str(script), *arguments)
    # Sites print notices before it, and a federation adds ";cluster".
    job = reply.strip().rpartition("\n")[2].partition(";")[0]
    if not job.isdigit():
        raise UsageError(f"sbatch submitted no job. Check the options after `--`. {reply.strip()}")
    return job


def resources_asked(array: Array) -> list[str]:
    """sbatch refuses two ways of asking for one resource, so the user's way replaces ours."""
    ours = {
        r"--cpus-per-gpu": f"--cpus-per-task={array.cpus}",
        r"--mem-per-[cg]pu": f"--mem={array.memory}",
    }
    if array.gpus:
        ours[r"--gpus|-G"] = f"--gres=gpu:{array.gpus}"
    return [
        option
        for rivals, option in ours.items()
        if not any(re.match(rivals, given) for given in array.options)
    ]


def shared_dagster_home() -> str:
    """DAGSTER_HOME if it is on Postgres. Otherwise each worker makes one on its node's disk."""
    home = os.environ.get("DAGSTER_HOME")
    file = Path(home or "", "dagster.yaml").expanduser().absolute()
    if not (home and file.is_file()):
        return ""
    storage = read_yaml(file.read_bytes(), str(file)).get("storage") or {}
    return str(file.parent) if "postgres" in storage else ""
