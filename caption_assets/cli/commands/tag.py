"""`tag`: add a tag to many captions, or remove one."""

from typing import Annotated

from typer import Argument, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot, with_shared_flags
from caption_assets.cli.row_flags import (
    DryRunFlag,
    RowFlags,
    rewrite_rows,
)


@command("tag", "Look and correct", 'photos outdoors --key "garden/*"')
@with_shared_flags
def tag(
    rows: RowFlags,
    name: NameArgument,
    tags: Annotated[str, Argument(metavar="TAG", help="One, or several with commas between.")],
    remove: Annotated[bool, Option("--remove", help="Remove it instead.")] = False,
    first: Annotated[bool, Option("--first", help="Put it at the start, not the end.")] = False,
    dry_run: DryRunFlag = False,
    store: StoreFlag = None,
) -> None:
    """Add a tag to the captions of chosen rows, or remove one. The results are edits."""
    from caption_assets.review.bulk import tagging
    from caption_assets.review.current import Current

    now, how = Current(open_snapshot(name, store)), tagging(tags, remove=remove, first=first)
    rewrite_rows(now, rows.entries(now), how, dry_run=dry_run)
