"""What a worker does when its run has ended: finish, requeue itself, or fail."""

import sys
from contextlib import suppress
from pathlib import Path

from caption_assets.errors import CaptionAssetsError, Incomplete, UsageError
from caption_assets.slurm.programs import slurm
from caption_assets.slurm.submissions import SWEEPER, Submission, WorkLeft
from caption_assets.store.datasets import Store
from caption_assets.store.snapshot import Snapshot

MOST_STALLS = 3
_DRAINED = 75
_SIGNALLED = 128
"""A shell adds the signal's number to this."""


def conclude(
    snapshot: Snapshot, submission: Submission, worker: str, job: str, status: int
) -> None:
    if status not in (0, _DRAINED) and status <= _SIGNALLED:
        raise CaptionAssetsError(f"{worker} failed with status {status}; the cause is above.")
    progress = WorkLeft.of(snapshot)
    if progress.is_complete:
        print(f"{snapshot.name} is complete.")
        submission.ended_well(worker)
        # The others would wait their turn for a GPU, only to exit. Some have left the queue.
        with suppress(UsageError):
            slurm("scancel", "--state=PENDING", *submission.jobs() or [job])
    elif status == 0 and worker != SWEEPER:
        print("No chunk is free. The sweeper takes whatever the other workers leave.")
        submission.ended_well(worker)
    elif submission.count_stalls(worker, progress) < MOST_STALLS:
        cause = f"was ended by signal {status - _SIGNALLED}" if status > _SIGNALLED else "stopped"
        print(f"The run {cause} with {progress.missing:,} rows missing. Requeuing.", flush=True)
        submission.ended_well(worker)
        try:
            slurm("scontrol", "requeue", job)
        except UsageError:
            submission.ended_badly(worker, job)
            raise
    else:
        raise Incomplete(
            f"{worker} gives up: {MOST_STALLS} starts in a row made no progress. If they ran out "
            "of time or were killed, submit again with more --time or --memory. "
            f"`caption-assets status {snapshot.name}` says why rows that were tried are missing."
        )


def main(store: str, name: str, folder: str, worker: str, job: str, status: str) -> None:
    try:
        snapshot = Snapshot(Store(store).dataset(name))
        conclude(snapshot, Submission(Path(folder)), worker, job, int(status))
    except CaptionAssetsError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
