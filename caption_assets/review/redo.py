"""Making chosen rows missing, so that the model is asked about them again."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby

from caption_assets.engines import engine_kind
from caption_assets.review.current import Current
from caption_assets.review.history import Done
from caption_assets.review.replaced_records import keep_replaced
from caption_assets.store.accounting import account, missing_rows
from caption_assets.store.earlier import awaiting_redo
from caption_assets.store.edits import REPLACED_RECORDS, EditBatch, reopened
from caption_assets.store.key_index import KeyIndex
from caption_assets.store.records import Record
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry
from caption_assets.units import counted

REDO = "redo"


@dataclass
class Marked(Done):
    """The counts of the rows that a `redo` made missing, and the last of those rows."""

    edited: int = 0
    last: Entry | None = None


def mark_for_redo(now: Current, rows: Iterable[Entry], notify: Callable[[str], None]) -> Marked:
    """`rows` are in source order."""
    marked, snapshot, number = Marked(), now.snapshot, 0
    try:
        for chunk, group in groupby(rows, lambda entry: entry.chunk):
            # A row that `skip` leaves out is a stand-in, which must not replace its stored record.
            wanted = set(chunk.wanted().tolist())
            if not (chosen := [entry for entry in group if entry.record.row in wanted]):
                continue
            number = number or next_redo_number(snapshot, notify)
            keep_replaced(snapshot, number, chunk, [entry.record for entry in chosen])
            snapshot.results.commit([discarded(entry.record, number) for entry in chosen])
            marked.rows += len(chosen)
            marked.edited += sum(entry.edit is not None for entry in chosen)
            marked.last = chosen[-1]
    finally:  # What was done before a Ctrl-C can be undone too.
        if marked.rows:
            marked.action = f"Sent {counted(marked.rows, 'row')} to be captioned again"
            marked.number = now.log(EditBatch(captions={}, action=marked.action, redo=number))
    return marked


def waiting_for_redo(now: Current) -> Marked:
    """The rows that an earlier `redo` made missing, and that no run has reached since."""
    marked = Marked()
    tallies = account(now.snapshot).items()
    for table in now.tables(chunk for chunk, tally in tallies if REDO in tally.retryable):
        rows = table.where("status = 'retryable' AND reason = $redo", {"redo": REDO})
        marked.rows += len(rows)
        marked.last = next(table.entries(rows[-1:]), marked.last)
    return marked


def discarded(record: Record, number: int) -> Record:
    """The row is missing, but keeps its caption for as long as it has no other."""
    return reopened(record, REDO, redo=number, outputs=awaiting_redo(record))


def next_redo_number(snapshot: Snapshot, notify: Callable[[str], None]) -> int:
    with closing(KeyIndex(snapshot.dataset.storage)) as index:
        index.catch_up(notify)
        last = index.last_redo()
    # Rows with no output leave no trace in the index, and two redos must not share a folder.
    kept = snapshot.dataset.storage.folders(f"{REPLACED_RECORDS}/{snapshot.manifest.recipe_id}")
    return max([last, *(int(name) for name in kept if name.isdecimal())]) + 1


def missing_up_to(snapshot: Snapshot, last: Entry) -> int:
    """How many rows a run must caption, in source order, to reach this one."""
    before = 0
    for chunk, tally in account(snapshot).items():
        if chunk.partition == last.chunk.partition:
            found = missing_rows(snapshot, {chunk: tally})
            return before + sum(int((rows <= last.record.row).sum()) for _, rows in found)
        before += tally.missing
    return before


def repeats_itself(snapshot: Snapshot) -> bool:
    """Whether the recipe's sampling leaves nothing to chance."""
    retried = [s.revises for s in snapshot.recipe.stages if s.settings.on_fail == "retry"]
    for stage in snapshot.recipe.chat_stages:
        if stage.is_judge:
            continue
        sampling = stage.settings.sampling
        if (stage.settings.best_of > 1 or stage in retried) and sampling.seed is None:
            return False
        temperature = sampling.temperature
        # The cpu engine then does as the model's own settings say, which is to be greedy for most.
        if temperature is None and engine_kind(stage.settings, snapshot.settings.engine) == "cpu":
            temperature = 0
        if temperature != 0 and sampling.top_k != 1 and sampling.seed is None:
            return False
    return True
