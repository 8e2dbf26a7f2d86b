"""The folder of one submission, on the shared disk: a log for each worker, and how it ended.

jobs                  the ids of the array and of the sweeper
progress.json         how far the dataset was at the start
WORKER.log            all that it printed, over all its starts
WORKER.progress.json  how far the dataset was when it last ended
WORKER.unfinished     its job id, from each start until it ends well
"""

import tempfile
import time
from pathlib import Path

import msgspec

from caption_assets.errors import UsageError
from caption_assets.slurm.programs import queued_jobs
from caption_assets.store.accounting import tally_of
from caption_assets.store.snapshot import Snapshot

SWEEPER = "sweeper"


class WorkLeft(msgspec.Struct, frozen=True):
    """What a dataset still lacks, saved so that a requeued worker can tell if it gains."""

    missing: int
    untried: int
    """Falls while `missing` does not, when rows are on their way to a later stage's model."""
    uncounted_shards: int
    stalls: int = 0
    """How many starts in a row have left it so."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> "WorkLeft":
        tally = tally_of(snapshot)
        untried = tally.missing - sum(tally.retryable.values())
        return cls(tally.missing, untried, len(snapshot.uncounted()))

    @property
    def is_complete(self) -> bool:
        return not (self.missing or self.uncounted_shards)


class Submission:
    """The folder of one submitted job array."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def begin(cls, logs: Path, snapshot: Snapshot) -> "Submission":
        parent = (logs / snapshot.name).absolute()
        if "\\" in str(parent):
            raise UsageError(f"Slurm cannot log to {parent}, for its backslash. Pass --logs.")
        try:
            parent.mkdir(parents=True, exist_ok=True)
            now = time.strftime("%Y%m%d-%H%M%S-", time.gmtime())
            made = cls(Path(tempfile.mkdtemp(prefix=now, dir=parent)))
            (made.folder / "progress.json").write_bytes(msgspec.json.encode(WorkLeft.of(snapshot)))
        except OSError as error:
            raise UsageError(
                f"Cannot keep logs in {parent}: {error.strerror}. Pass --logs with a folder that "
                "every node can write to."
            ) from error
        return made

    @classmethod
    def latest(cls, logs: Path, name: str) -> "Submission":
        found = sorted((logs / name).glob("*/jobs"))
        if not found:
            raise UsageError(
                f"{logs / name} holds no submission. Run this in the folder where you ran "
                "`caption-assets slurm submit`, or pass the same --logs."
            )
        return cls(found[-1].parent)

    def jobs(self) -> list[str]:
        file = self.folder / "jobs"
        return file.read_text(encoding="utf-8").split() if file.exists() else []

    def record_jobs(self, *jobs: str) -> None:
        (self.folder / "jobs").write_text(" ".join(jobs), encoding="utf-8")

    def logs(self) -> list[Path]:
        """In the workers' order, with the sweeper last."""
        found = self.folder.glob("*.log")
        return sorted(found, key=lambda log: (log.stem == SWEEPER, len(log.name), log.name))

    def failed_logs(self) -> list[Path]:
        """Of workers that did not end well, and that Slurm will not start again."""
        queued = queued_jobs()
        marks = {log: log.with_suffix(".unfinished") for log in self.logs()}
        return [
            log
            for log, mark in marks.items()
            if mark.exists() and mark.read_text(encoding="utf-8").strip() not in queued
        ]

    def ended_well(self, worker: str) -> None:
        (self.folder / f"{worker}.unfinished").unlink(missing_ok=True)

    def ended_badly(self, worker: str, job: str) -> None:
        (self.folder / f"{worker}.unfinished").write_text(job, encoding="utf-8")

    def count_stalls(self, worker: str, now: WorkLeft) -> int:
        """Record `now`, and return how many of the worker's starts in a row changed nothing."""
        own = self.folder / f"{worker}.progress.json"
        last = own if own.exists() else self.folder / "progress.json"
        before = msgspec.json.decode(last.read_bytes(), type=WorkLeft)
        same = msgspec.structs.replace(before, stalls=0) == now
        stalls = before.stalls + 1 if same else 0
        own.write_bytes(msgspec.json.encode(msgspec.structs.replace(now, stalls=stalls)))
        return stalls
