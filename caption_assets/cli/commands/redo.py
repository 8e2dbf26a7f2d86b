"""`redo`: ask the model again about chosen rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from caption_assets.cli.app import command
from caption_assets.cli.commands.run import caption_now
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot, with_shared_flags
from caption_assets.cli.output import command_line, notify, say
from caption_assets.cli.row_flags import RowFlags, choices
from caption_assets.errors import UsageError
from caption_assets.units import counted

if TYPE_CHECKING:
    from caption_assets.review.current import Current
    from caption_assets.review.redo import Marked
    from caption_assets.review.selection import Query
    from caption_assets.store.snapshot import Snapshot


@dataclass(frozen=True)
class RedoFlags(RowFlags):
    """A redo can also choose rows that failed."""

    reason: Annotated[str, Option(help="Rows that failed for this reason.")] = ""

    def query(self, snapshot: "Snapshot") -> "Query":
        return replace(super().query(snapshot), reason=self.reason)


@command("redo", "Look and correct", 'photos --key "cats/*" --match "a dog"')
@with_shared_flags
def redo(
    rows: RedoFlags,
    name: NameArgument,
    recheck: Annotated[
        bool,
        Option(
            "--recheck",
            help="Apply today's quality rules: clean captions, and redo only those that fail.",
        ),
    ] = False,
    no_run: Annotated[
        bool, Option("--no-run", help="Only make them missing, for a later run or backfill.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Caption the rows that an earlier redo left missing.")
    ] = False,
    store: StoreFlag = None,
) -> None:
    """Caption again the rows that meet all the conditions given, replacing their captions."""
    from caption_assets.review.current import Current
    from caption_assets.review.redo import missing_up_to, waiting_for_redo

    if resume and (rows or recheck or no_run):
        raise UsageError("Give --resume alone: its rows have been chosen already.")
    if not (rows or recheck or resume):
        raise UsageError(
            'Choose rows with --key, --reason, --flag, --match or --filter. For all: --key "*".'
        )
    snapshot = open_snapshot(name, store)
    if resume:
        marked = waiting_for_redo(Current(snapshot))
        say(f"Found {counted(marked.rows, 'row')} to caption again.")
    elif recheck:
        marked = _recheck(snapshot, rows.query(snapshot))
    else:
        marked = _choose(Current(snapshot), rows, store)
    if marked.number:
        notify(
            f"To get the old captions back: {snapshot.dataset.command('undo', str(marked.number))}"
        )
    if marked.last is None:
        return
    if no_run:
        say(f"Next: {command_line('redo', snapshot.name, '--resume', store=store)}")
        return
    # Without a limit, redoing one row of a trial of 100 would go on to caption the other million.
    limit = missing_up_to(snapshot, marked.last)
    if limit > marked.rows:
        notify(f"Also captioning {counted(limit - marked.rows, 'missing row')} on the way.")
    raise Exit(caption_now(snapshot, store, limit))


def _choose(now: "Current", rows: RowFlags, store: str | None) -> "Marked":
    from caption_assets.review.redo import mark_for_redo, repeats_itself

    snapshot, marked = now.snapshot, mark_for_redo(now, rows.entries(now), notify)
    say(f"Chose {counted(marked.rows, 'row')} to caption again.")
    if marked.edited:
        notify(
            f"A person's edit will still win in {counted(marked.edited, 'row')}. To withdraw one: "
            + command_line("edit", snapshot.name, "KEY", "--withdraw", store=store)
        )
    if repeats_itself(snapshot):
        notify(
            "This recipe's sampling is greedy or seeded, so expect the same text again. To vary "
            "it, set sampling.temperature above 0 with no seed; that recaptions every row."
        )
    return marked


def _recheck(snapshot: "Snapshot", query: "Query") -> "Marked":
    from caption_assets.pipeline.repeats import REPEATED
    from caption_assets.review.recheck import recheck

    found = recheck(snapshot, query, notify)
    if not (found.checked or found.edited):
        raise UsageError(f"No captioned row of {snapshot.name} matches. {choices(snapshot)}")
    say(
        f"Rechecked {counted(found.checked, 'row')}: {found.cleaned:,} cleaned, "
        f"{found.rejected:,} to caption again."
    )
    notes = {
        "with a person's edit, left as it is": found.edited,
        "not cleaned, since a later prompt holds the text": found.left_for_later_stages,
        f"with the same long caption as other pictures, flagged {REPEATED}": found.repeated,
    }
    for what, rows in notes.items():
        if rows:
            say(f"  {counted(rows, 'row')} {what}")
    return found
