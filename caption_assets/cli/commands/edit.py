"""`edit`: a person's caption, which outranks any model's."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot, with_shared_flags
from caption_assets.cli.output import command_line, notify, one_line, say
from caption_assets.cli.row_flags import (
    RowFlags,
    conclude,
)
from caption_assets.errors import UsageError
from caption_assets.units import counted

if TYPE_CHECKING:
    from caption_assets.store.snapshot import Snapshot


@command("edit", "Look and correct", 'photos cat.jpg "A tabby cat asleep on a radiator."')
@with_shared_flags
def edit(
    rows: RowFlags,
    name: NameArgument,
    row: Annotated[
        str | None, Argument(metavar="KEY|JOB_ID", help="The row, as exports name it.")
    ] = None,
    text: Annotated[str | None, Argument(metavar="TEXT", help="Its caption.")] = None,
    withdraw: Annotated[
        bool, Option("--withdraw", help="Go back to the model's caption for the rows.")
    ] = False,
    from_sidecars: Annotated[
        Path | None, Option(metavar="DIR", help="Take in the sidecars that a person changed.")
    ] = None,
    extension: Annotated[str, Option(help="The extension of those sidecars.")] = ".txt",
    lost: Annotated[
        bool, Option("--lost", help="List the edits whose pictures the dataset no longer has.")
    ] = False,
    other: Annotated[
        str | None,
        Option("--from", metavar="DATASET", help="Take its edits of the same pictures."),
    ] = None,
    store: StoreFlag = None,
) -> None:
    """Set a row's caption. It follows the picture through later runs, recipes and revisions."""
    if rows:
        if not withdraw or row or from_sidecars or lost or other:
            raise UsageError("Flags that choose rows go with --withdraw alone.")
        _withdraw_many(open_snapshot(name, store), rows)
    elif other is not None:
        if from_sidecars or row or withdraw or lost:
            raise UsageError("Give --from alone: it takes every edit that the pictures have there.")
        _take_from(open_snapshot(name, store), other)
    elif lost and not (from_sidecars or row or withdraw):
        _list_lost(open_snapshot(name, store), store)
    elif from_sidecars and row is None and not (withdraw or lost):
        _take_in(open_snapshot(name, store), from_sidecars, extension)
    elif not (from_sidecars or lost) and row is not None and withdraw == (text is None):
        _edit_one(open_snapshot(name, store), row, text, store)
    else:
        raise UsageError(
            "Give a row and its caption, a row and --withdraw, --from-sidecars DIR, or --lost."
        )


def _withdraw_many(snapshot: "Snapshot", rows: RowFlags) -> None:
    from caption_assets.review.bulk import withdraw
    from caption_assets.review.current import Current

    now = Current(snapshot)
    conclude(snapshot, withdraw(now, rows.entries(now)))


def _edit_one(snapshot: "Snapshot", row: str, text: str | None, store: str | None) -> None:
    from caption_assets.review.current import Current
    from caption_assets.review.edits import find_row, save_edit, settle
    from caption_assets.settings.skipping import SKIP_REASONS
    from caption_assets.store.edits import BY_HAND

    now = Current(snapshot)
    entry = find_row(now, row)
    key, by_hand = one_line(entry.record.key), BY_HAND in entry.record.flags
    if text is None and entry.edit is None and not by_hand:
        raise UsageError(f"{key} has no edit to withdraw.")
    settle(snapshot, save_edit(now, entry, text))
    again = command_line("run", snapshot.name, store=store)
    if text is None and by_hand:
        say(f"Withdrew the edit of {key}. The model wrote nothing for it, so it is missing again.")
        say(f"Next: {again}")
    elif text is None:
        say(f"Withdrew the edit of {key}.")
    else:
        say(f"{key}: {one_line(text)}")
        if entry.record.reason in SKIP_REASONS:
            say(f"It is skipped as {entry.record.reason}. The next run takes it in: {again}")


def _list_lost(snapshot: "Snapshot", store: str | None) -> None:
    from caption_assets.review.edits import find_lost_edits

    lost = find_lost_edits(snapshot)
    for key, content, caption in lost:
        say(f"{one_line(key) or content}: {caption}")
    if lost:
        give = command_line("edit", snapshot.name, "KEY", "TEXT", store=store)
        notify(f"Each comes back if its picture does. To give one to another row: {give}")
    else:
        notify("Every edit belongs to a row.")


def _take_from(snapshot: "Snapshot", other: str) -> None:
    from caption_assets.review.edits import reconcile, take_from

    taken = take_from(snapshot, snapshot.dataset.store.dataset(other), notify)
    reconcile(snapshot)
    say(f"Took {counted(taken, 'edit')} from {other}.")


def _take_in(snapshot: "Snapshot", folder: Path, extension: str) -> None:
    from caption_assets.exports.sidecars import changed_by_hand
    from caption_assets.review.edits import reconcile, save_many

    if not folder.expanduser().is_dir():
        raise UsageError(f"{folder} is not a folder. Name the one that holds the sidecars.")
    written = changed_by_hand(snapshot, folder, extension, notify)
    taken = save_many(snapshot, written, notify)
    reconcile(snapshot)
    say(f"Took in {counted(taken, 'edit')} from {folder}.")
