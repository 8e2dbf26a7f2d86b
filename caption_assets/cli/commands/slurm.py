"""`slurm submit` and `slurm logs`: workers as a job array."""

from collections import deque
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from caption_assets.cli.app import app, with_meant_name
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import command_line, notify, say
from caption_assets.errors import UsageError
from caption_assets.units import counted

_EXAMPLE = "Example: caption-assets slurm submit photos --max-running 16 -- --partition gpu"
_LOGS = Path("slurm-logs")
LogsFlag = Annotated[Path, Option("--logs", help="A folder for logs, on the shared disk.")]

slurm = Typer(help="Caption on a Slurm cluster.", epilog=_EXAMPLE, no_args_is_help=True)
app.add_typer(slurm, name="slurm", rich_help_panel="Dagster and clusters")


@slurm.command(epilog=_EXAMPLE)
@with_meant_name
def submit(
    name: NameArgument,
    sbatch: Annotated[
        list[str] | None, Argument(metavar="-- OPTIONS", help="Passed on to sbatch.")
    ] = None,
    max_running: Annotated[int, Option(min=1, help="The most workers that run at once.")] = 32,
    workers: Annotated[
        int | None, Option(min=1, help="The array's size. By default, from the work left.")
    ] = None,
    time: Annotated[str, Option(help="Each start's time limit, as sbatch takes it.")] = "4:00:00",
    gpus: Annotated[
        int | None, Option(min=0, help="For each worker. By default 1, or 0 with an endpoint.")
    ] = None,
    cpus: Annotated[int, Option(min=1, help="For each worker.")] = 8,
    memory: Annotated[str, Option(help="For each worker.")] = "48G",
    drain_seconds: Annotated[
        int, Option(min=10, max=65535, help="How long before its time limit a worker stops.")
    ] = 180,
    logs: LogsFlag = _LOGS,
    store: StoreFlag = None,
) -> None:
    """Submit workers that requeue themselves until the dataset is done."""
    from caption_assets.engines.local.models import CPU_MODEL, SMALL_CPU_MODEL
    from caption_assets.slurm import submit as arrays

    if sbatch and not sbatch[0].startswith("-"):
        raise UsageError(f"'{sbatch[0]}' is no option of sbatch. Give one dataset, then `--`.")
    snapshot = open_snapshot(name, store)
    wanted = arrays.workers_wanted(snapshot)
    if not wanted:
        say(f"{snapshot.name} has no missing rows, so there is nothing to submit.")
        return
    if gpus is None:
        gpus = int(arrays.needs_gpu(snapshot))
    if gpus and (model := snapshot.settings.model) in (CPU_MODEL, SMALL_CPU_MODEL):
        change = command_line("add", snapshot.name, "--model", "MODEL", store=store)
        notify(
            f"The model is {model}, a small one for machines with no GPU. For a better one, "
            f"cancel this and run: {change}"
        )
    workers = workers or min(wanted, max_running)
    array = arrays.Array(
        workers, max_running, time, gpus, cpus, memory, drain_seconds, sbatch or ()
    )
    submission = arrays.submit(snapshot, array, logs)

    tasks, sweeper = submission.jobs()
    say(f"Submitted {counted(workers, 'worker')} as job {tasks}, with {counted(gpus, 'GPU')} each.")
    say(f"  Job {sweeper} follows them, and does whatever they leave.")
    say(f"  logs: {submission.folder}")
    say(f"  to stop: scancel {sweeper} {tasks}")
    say(f"Next: {command_line('status', snapshot.name, '--watch', store=store)}")


@slurm.command("logs", epilog="Example: caption-assets slurm logs photos --failed")
@with_meant_name
def show_logs(
    name: NameArgument,
    failed: Annotated[bool, Option("--failed", help="Only the workers that failed.")] = False,
    lines: Annotated[int, Option(min=0, help="How many of each log's last; 0 for all.")] = 40,
    logs: LogsFlag = _LOGS,
    store: StoreFlag = None,
) -> None:
    """Print the logs of the dataset's latest submission."""
    from caption_assets.slurm.submissions import Submission

    submission = Submission.latest(logs, name.rstrip("/"))
    chosen = submission.failed_logs() if failed else submission.logs()
    if not chosen:
        notify(f"No worker has {'failed' if failed else 'started'}. Logs: {submission.folder}")
    for log in chosen:
        say(f"==> {log} <==", style="bold")
        with log.open(encoding="utf-8", errors="replace") as file:
            say("".join(deque(file, maxlen=lines or None)))
