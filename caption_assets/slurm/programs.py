"""Slurm's own commands."""

import shutil
import subprocess

from caption_assets.errors import UsageError


def slurm(program: str, *arguments: str) -> str:
    """What the command prints."""
    path = shutil.which(program)
    if path is None:
        raise UsageError(f"There is no `{program}` on PATH. Run this on a Slurm login node.")
    done = subprocess.run(
        [path, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise UsageError(f"Slurm refused: {done.stderr.strip() or done.stdout.strip()}")
    return done.stdout


def queued_jobs() -> set[str]:
    """This user's jobs that wait or run. A task of an array is ARRAY_TASK."""
    return set(slurm("squeue", "--me", "--all", "--array", "--noheader", "--format=%i").split())
