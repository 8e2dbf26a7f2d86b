"""Making chosen rows missing, so that the model is asked about them again."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from caption_assets.engines import engine_kind
from caption_assets.review.selection import Query
from caption_assets.settings.skipping import SKIP_REASONS
from caption_assets.store.accounting import account, missing_rows
from caption_assets.store.earlier import awaiting_redo
from caption_assets.store.edits import reopened
from caption_assets.store.key_index import KeyIndex
from caption_assets.store.records import Record
from caption_assets.store.revision import Revision
from caption_assets.store.table import Entry, ResultsTable

REDO = "redo"


@dataclass
class Marked:
    """The counts of the rows that a `redo` made missing, and the last of those rows."""

    rows: int = 0
    edited: int = 0
    last: Entry | None = None


def mark_for_redo(revision: Revision, query: Query, notify: Callable[[str], None]) -> Marked:
    marked, number = Marked(), 0
    for table in ResultsTable(revision).chunks():
        found = table.entries(query.rows_of(table))
        # The table shows a stand-in for such a row, which must not replace its stored caption.
        if chosen := [entry for entry in found if entry.record.reason not in SKIP_REASONS]:
            number = number or next_redo_number(revision, notify)
            revision.results.commit([discarded(entry.record, number) for entry in chosen])
            marked.rows += len(chosen)
            marked.edited += sum(entry.edit is not None for entry in chosen)
            marked.last = chosen[-1]
    return marked


def discarded(record: Record, number: int) -> Record:
    """The row is missing, but keeps its caption for as long as it has no other."""
    return reopened(record, REDO, redo=number, outputs=awaiting_redo(record))


def next_redo_number(revision: Revision, notify: Callable[[str], None]) -> int:
    with closing(KeyIndex(revision.dataset.storage)) as index:
        index.catch_up(notify)
        return index.last_redo() + 1


def missing_up_to(revision: Revision, last: Entry) -> int:
    """How many rows a run must caption, in source order, to reach this one."""
    before = 0
    for chunk, tally in account(revision).items():
        if chunk.partition == last.chunk.partition:
            found = missing_rows(revision, {chunk: tally})
            return before + sum(int((rows <= last.record.row).sum()) for _, rows in found)
        before += tally.missing
    return before


def repeats_itself(revision: Revision) -> bool:
    """Whether the recipe's sampling leaves nothing to chance."""
    retried = [s.revises for s in revision.recipe.stages if s.settings.on_fail == "retry"]
    for stage in revision.recipe.chat_stages:
        if stage.is_judge:
            continue
        sampling = stage.settings.sampling
        if (stage.settings.best_of > 1 or stage in retried) and sampling.seed is None:
            return False
        temperature = sampling.temperature
        # The cpu engine then does as the model's own settings say, which is to be greedy for most.
        if temperature is None and engine_kind(stage.settings, revision.settings.engine) == "cpu":
            temperature = 0
        if temperature != 0 and sampling.top_k != 1 and sampling.seed is None:
            return False
    return True
