"""`undo`: list the changes that people have made, and take one back."""

from datetime import datetime
from typing import Annotated

from typer import Argument, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import notify, one_line, say
from caption_assets.cli.row_flags import conclude
from caption_assets.errors import UsageError


@command("undo", "Look and correct", "photos --list")
def undo(
    name: NameArgument,
    number: Annotated[
        int | None, Argument(metavar="[NUMBER]", help="By default, the last change in force.")
    ] = None,
    listing: Annotated[bool, Option("--list", help="List the changes, oldest first.")] = False,
    row: Annotated[
        str | None, Option(metavar="KEY|JOB_ID", help="List one row's changes, with their texts.")
    ] = None,
    store: StoreFlag = None,
) -> None:
    """Take back an edit, a replacement, a tag, a leave-out or a redo. Later edits are kept."""
    from caption_assets.review.current import Current
    from caption_assets.review.edits import find_row
    from caption_assets.review.history import changes, row_history
    from caption_assets.review.undo import last_change, undo

    now = Current(open_snapshot(name, store))
    if number is not None and (listing or row):
        raise UsageError("Give a change's number to undo it, or else --list or --row.")
    if row is not None:
        if not (events := row_history(now.snapshot, now.edits, find_row(now, row))):
            notify(f"Nobody has changed {one_line(row)}.")
        for event in reversed(events):
            say(_line(event.number, event.time, event.action))
            if event.text:
                say(f"        {event.text}")
    elif listing:
        if not (made := changes(now.edits)):
            notify(f"Nobody has changed anything in {now.snapshot.name}.")
        for change in reversed(made):
            undone = f" (undone by {change.undone_by})" if change.undone_by else ""
            say(_line(change.number, change.time, change.action) + undone)
    else:
        conclude(now.snapshot, undo(now, last_change(now) if number is None else number, notify))


def _line(number: int, time: datetime, action: str) -> str:
    return f"{number:>6}  {time.astimezone():%Y-%m-%d %H:%M}  {one_line(action)}"
