"""The flags that choose rows, which every command that changes many rows shares."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from caption_assets.cli.output import notify, one_line, say
from caption_assets.errors import UsageError
from caption_assets.units import counted

if TYPE_CHECKING:
    from caption_assets.review.bulk import Rewrite
    from caption_assets.review.current import Current
    from caption_assets.review.history import Done
    from caption_assets.review.previews import Preview
    from caption_assets.review.selection import Query
    from caption_assets.store.snapshot import Snapshot
    from caption_assets.store.table import Entry

DryRunFlag = Annotated[bool, Option("--dry-run", help="Only show what would change.")]
CHOOSE = 'Choose rows with --key, --match, --flag or --filter. For all: --key "*".'


def _choice(text: str, **options: Any) -> Any:
    panel = "Rows (each must meet all that you give)"
    return Option(help=text, rich_help_panel=panel, **options)


@dataclass(frozen=True)
class RowFlags:
    """Those flags, and their values. It is false if none was given."""

    key: Annotated[
        list[str] | None, _choice("Rows whose key matches. Repeatable.", metavar="GLOB")
    ] = None
    match: Annotated[str, _choice("Rows whose caption holds this.", metavar="TEXT")] = ""
    flag: Annotated[str, _choice("Rows with this flag, such as cut_off.")] = ""
    filter: Annotated[
        list[str] | None,
        _choice(
            'Rows whose column passes a test, such as "match < 0.1". Repeatable.', metavar="TEST"
        ),
    ] = None

    def __bool__(self) -> bool:
        return any((vars(self) | {"match": self.match.strip()}).values())

    def query(self, snapshot: "Snapshot") -> "Query":
        from caption_assets.review.selection import ColumnTest, Query

        return Query(
            keys=self.key or (),
            caption=self.match,
            flag=self.flag,
            conditions=[ColumnTest.parse(snapshot, text) for text in self.filter or ()],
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
    from caption_assets.store.accounting import tally_of

    tally = tally_of(snapshot)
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
