"""The flags that choose rows, which every command that changes many rows shares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from caption_assets.cli.output import counted, notify, one_line, say
from caption_assets.errors import UsageError

if TYPE_CHECKING:
    from caption_assets.review.bulk import Rewrite
    from caption_assets.review.current import Current
    from caption_assets.review.history import Done
    from caption_assets.review.previews import Preview
    from caption_assets.review.selection import Query
    from caption_assets.store.snapshot import Snapshot
    from caption_assets.store.table import Entry

_PANEL = "Rows (each must meet all that you give)"
KeyFlag = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Rows whose key matches. Repeatable.", rich_help_panel=_PANEL),
]
MatchFlag = Annotated[
    str,
    Option(metavar="TEXT", help="Rows whose caption holds this.", rich_help_panel=_PANEL),
]
FlagFlag = Annotated[
    str, Option(help="Rows with this flag, such as cut_off.", rich_help_panel=_PANEL)
]
FilterFlag = Annotated[
    list[str] | None,
    Option(
        "--filter",
        metavar="TEST",
        help='Rows whose column passes a test, such as "match < 0.1". Repeatable.',
        rich_help_panel=_PANEL,
    ),
]
DryRunFlag = Annotated[bool, Option("--dry-run", help="Only show what would change.")]
CHOOSE = 'Choose rows with --key, --match, --flag or --filter. For all: --key "*".'


@dataclass(frozen=True)
class RowFlags:
    """The values of those flags. It is false if none was given."""

    keys: Sequence[str] | None = None
    match: str = ""
    flag: str = ""
    filters: Sequence[str] | None = None
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.keys or self.match.strip() or self.flag or self.filters or self.reason)

    def query(self, snapshot: "Snapshot") -> "Query":
        from caption_assets.review.selection import Condition, Query

        return Query(
            keys=self.keys or (),
            caption=self.match,
            flag=self.flag,
            reason=self.reason,
            conditions=[Condition.parse(snapshot, text) for text in self.filters or ()],
        )

    def entries(self, now: "Current") -> Iterable["Entry"]:
        """It raises if no flag was given, or at the end if no row matched."""
        if not self:
            raise UsageError(CHOOSE)
        entry = None
        for entry in self.query(now.snapshot).entries(now):
            yield entry
        if entry is None:
            raise UsageError(f"No row of {now.snapshot.name} matches. {choices(now.snapshot)}")


def choices(snapshot: "Snapshot") -> str:
    from caption_assets.store.accounting import account
    from caption_assets.store.tally import add_up

    tally = add_up(account(snapshot).values())
    reasons, flags = (
        ", ".join(n) or "none" for n in (tally.reasons | tally.retryable, tally.flags)
    )
    return f"Its reasons: {reasons}. Its flags: {flags}. A --key must match the whole key."


def conclude(snapshot: "Snapshot", done: "Done") -> None:
    """Say what a change did and how to take it back, and finish its slow part."""
    from caption_assets.review.edits import settle

    say(one_line(done.message, 500))
    if done.number:
        notify(f"To undo it: {snapshot.dataset.command('undo', str(done.number))}")
    settle(snapshot, done)


def rewrite_rows(now: "Current", rows: Iterable["Entry"], how: "Rewrite", *, dry_run: bool) -> None:
    from caption_assets.review import bulk

    if dry_run:
        show_preview(bulk.preview(now, rows, how))
    else:
        conclude(now.snapshot, bulk.rewrite(now, rows, how))


def show_preview(found: "Preview") -> None:
    for key, before, after in found.examples:
        say(f"{one_line(key)}\n  - {one_line(before, 2000)}\n  + {one_line(after, 2000)}")
    say(f"It would change {found.changed:,} of {counted(found.looked_at, 'row')}.")
    if found.note:
        say(one_line(found.note, 500))
