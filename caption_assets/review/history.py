"""The changes that people have made to a dataset, read back from its numbered edit files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from caption_assets.review.replaced_records import replaced_record
from caption_assets.store.edits import EditBatch, EditState, PartialEdit
from caption_assets.store.records import content_hash
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import ChunkTable, Entry
from caption_assets.units import counted

Kind = Literal["captions", "left_out", "reviewed", "dismissed", "rules"]
"""The fields of an `EditBatch` that set a value for a picture, or for a rule's phrase."""
KINDS: tuple[Kind, ...] = ("captions", "left_out", "reviewed", "dismissed", "rules")


@dataclass
class Done:
    """What one change did."""

    number: int | None = None
    """By which it can be undone. None if there was nothing to change."""
    action: str = ""
    rows: int = 0
    kept: int = 0
    """Rows that it did not touch, because they have a later change."""
    note: str = ""
    """A further sentence for its message."""
    needs_reconciling: bool = False
    newly_edited: list[Entry] = field(default_factory=list)

    @property
    def message(self) -> str:
        said = f"{self.action}." if self.number else "There was nothing to change."
        kept = self.kept and f"Kept the later change of {counted(self.kept, 'row')}."
        return " ".join(one for one in (said, kept, self.note) if one)


class Change(NamedTuple):
    """One line of the dataset's history."""

    number: int
    time: datetime
    action: str
    undoes: int
    undone_by: int
    """The number of the change that has taken it back, or 0."""


class PastValue(NamedTuple):
    """A value that one picture or rule had, from one change on."""

    number: int = 0
    value: Any = None
    origin: int = 0
    """The change that first gave it this value. An undo brings an earlier origin back."""
    is_derived: bool = False


class RowEvent(NamedTuple):
    """One line of a row's history."""

    number: int
    time: datetime
    action: str
    text: str | None
    """The words that the change wrote, or that it set aside."""


def changes(edits: EditState) -> list[Change]:
    """Newest first. What runs write to keep edits with their pictures is left out."""
    found, undone_by = [], dict[int, int]()
    for number, batch in reversed(edits.batches.items()):
        if batch.undoes and number not in undone_by:
            undone_by.setdefault(batch.undoes, number)
        if action := action_of(batch):
            found.append(Change(number, batch.time, action, batch.undoes, undone_by.get(number, 0)))
    return found


def action_of(batch: EditBatch) -> str:
    """Version 0.1.0 stored no words for a change."""
    own = batch.captions.keys() - batch.inherited.keys()
    return batch.action or (f"Changed {counted(len(own), 'edit')}" if own else "")


def timelines(edits: EditState, kind: Kind) -> dict[str, list[PastValue]]:
    """Each picture's or rule's values, in order, starting with none."""
    found: dict[str, list[PastValue]] = {}
    for number, batch in edits.batches.items():
        derived = set(batch.derived)
        for name, value in getattr(batch, kind).items():
            if kind == "captions" and (earlier := batch.inherited.get(name)) in found:
                found[name] = found[earlier].copy()  # A cropped picture has its original's past.
                continue
            if kind == "captions" and name in batch.parts:
                value = PartialEdit.of(batch.parts[name])
            steps = found.setdefault(name, [PastValue()])
            undone = position_of(batch.undoes, steps) if batch.undoes else None
            origin = steps[undone - 1].origin if undone else number
            steps.append(PastValue(number, value, origin, name in derived))
    return found


def position_of(number: int, steps: list[PastValue]) -> int | None:
    return next((at for at, step in enumerate(steps) if step.number == number), None)


def row_history(snapshot: Snapshot, edits: EditState, entry: Entry) -> list[RowEvent]:
    """Newest first, with the changes to earlier versions of its picture."""
    content = content_hash(entry.record.pictures)
    found = []
    for number, batch in reversed(edits.batches.items()):
        for text in _texts(batch, content):
            action = action_of(batch) or "Carried over from an earlier version of the picture"
            found.append(RowEvent(number, batch.time, action, text))
        if batch.redo and (then := replaced_record(snapshot, batch.redo, entry)) is not None:
            [texts] = ChunkTable(entry.chunk, then, {}).stored_captions.to_pylist()
            action = f"{batch.action}. The model's caption until then"
            found.append(RowEvent(number, batch.time, action, "\n".join(texts) or None))
        content = batch.inherited.get(content, content)
    return found


def _texts(batch: EditBatch, content: str) -> Iterator[str | None]:
    if text := batch.dismissed.get(content):
        yield text
    if content in batch.captions and (batch.captions[content] or not text):
        yield batch.captions[content]
    elif not text and any(content in getattr(batch, kind) for kind in KINDS[1:4]):
        yield None
