"""`leave-out`: keep rows out of every export, without deleting anything."""

from typing import Annotated

from typer import Argument, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot, with_shared_flags
from caption_assets.cli.output import notify, one_line, say
from caption_assets.cli.row_flags import (
    CHOOSE,
    RowFlags,
    conclude,
)
from caption_assets.errors import UsageError


@command("leave-out", "Look and correct", "photos blurred.jpg")
@with_shared_flags
def leave_out(
    flags: RowFlags,
    name: NameArgument,
    rows: Annotated[
        list[str] | None,
        Argument(metavar="[KEY|JOB_ID]...", help="With no rows chosen, it lists those left out."),
    ] = None,
    put_back: Annotated[bool, Option("--put-back", help="Export them again.")] = False,
    store: StoreFlag = None,
) -> None:
    """Leave rows out of every export. The mark follows the picture, and its caption is kept."""
    from caption_assets.review import bulk
    from caption_assets.review.current import Current
    from caption_assets.review.edits import find_row
    from caption_assets.review.selection import Query

    now = Current(open_snapshot(name, store))
    if rows and flags:
        raise UsageError("Name the rows, or choose them with flags, but not both.")
    if rows or flags:
        chosen = [find_row(now, row) for row in rows] if rows else flags.entries(now)
        conclude(now.snapshot, bulk.leave_out(now, chosen, put_back=put_back))
    elif put_back:
        raise UsageError(f"Name the rows to put back. {CHOOSE}")
    else:
        entry = None
        for entry in Query(mark="left_out").entries(now) if now.edits.left_out else ():
            say(one_line(entry.record.key, 2000))
        if entry is None:
            notify(f"No row of {now.snapshot.name} is left out.")
