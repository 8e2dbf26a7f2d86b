"""Reading the sidecars that a folder already holds, and telling whose they are."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from caption_assets.exports.frames import changed_captions
from caption_assets.exports.ledger import migrate_sidecar_entries, target_ids
from caption_assets.exports.shaping import without_affixes
from caption_assets.sources.folders.sidecars import MAX_BYTES, decode
from caption_assets.store.datasets import Dataset
from caption_assets.store.edits import load_edits
from caption_assets.store.records import Record, content_hash
from caption_assets.store.sidecars import Affixes, Note, WrittenSidecars, mark, one_line
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import entries

NO_CAPTION = "it holds no caption; write one, or delete the file for `export` to write it again"


class Sidecar(NamedTuple):
    """A file that is there already, read once."""

    data: bytes

    @classmethod
    def read(cls, path: Path) -> "Sidecar":
        with path.open("rb") as file:
            return cls(file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES + 1)))

    @classmethod
    def if_readable(cls, path: Path) -> "Sidecar | None":
        try:
            return cls.read(path)
        except OSError:
            return None

    @property
    def text(self) -> str:
        """As a prompt would get it."""
        return decode(self.data[:MAX_BYTES])[0]

    @property
    def problem(self) -> str | None:
        """Why it cannot be a caption."""
        if len(self.data) > MAX_BYTES:
            return f"it is over {MAX_BYTES >> 20} MiB"
        if decode(self.data)[1]:
            return "it is not UTF-8; save it as UTF-8"
        return None if one_line(self.text) else NO_CAPTION


class Ownership:
    """Asks the ledgers about the sidecars of one folder."""

    def __init__(self, snapshot: Snapshot, folder: Path) -> None:
        dataset = snapshot.dataset
        migrate_sidecar_entries(dataset.store)
        self._snapshot = snapshot
        self.targets = target_ids(dataset.store, folder)
        self.ledger = WrittenSidecars(dataset.storage)
        self.is_source = folder.resolve() == Path(snapshot.manifest.listing.root).resolve()

    def ours(self, stem: str, ending: str, text: str, pictures: Iterable[int]) -> Note | None:
        """The note on a file that this dataset exported. `pictures` lie beside the file."""
        return self.ledger.recognise(self.targets, stem, ending, text, pictures)

    def another_datasets(
        self, stem: str, ending: str, text: str, pictures: list[int]
    ) -> Note | None:
        """The note on a model's caption that another dataset exported. An edit is a person's."""
        for other in self._others:
            note = other.ledger.recognise(self.targets, stem, ending, text, pictures)
            if note and not other.is_an_edit(note, text):
                return note
        return None

    def was_for_another_picture(
        self, record: Record, stem: str, ending: str, text: str, *, lies_beside: bool
    ) -> bool:
        """Pictures can be renamed without their sidecars. A cropped one keeps its sidecar.

        `lies_beside` says whether the row's picture is in the folder, beside that sidecar.
        """
        picture = mark(content_hash(record.pictures))
        notes = self.ledger.at(stem, ending, self.targets)
        earlier = {note.picture for note in notes if note.current and note.picture}
        if not earlier or picture in earlier or self.ledger.was_found_beside(picture, text):
            return False
        return not lies_beside or not earlier.isdisjoint(self._pictures)

    def is_exported_text(self, text: str) -> bool:
        return self.ledger.is_ours(text) or any(o.ledger.is_ours(text) for o in self._others)

    def notes_on(self, stem: str, ending: str, pictures: Iterable[int]) -> list[Note]:
        """Those on a file of this folder, under its name or the one that it had before."""
        renamed = (self.ledger.last_beside(one, ending, self.targets) for one in pictures)
        return self.ledger.at(stem, ending, self.targets) or next(filter(None, renamed), [])

    def frames(self, stem: str, ending: str, text: str, pictures: Iterable[int]) -> list[str]:
        """Those that the file was last written with, here or before it was renamed or moved."""
        # An export to another folder says nothing of a person's own file in the source.
        notes = self.notes_on(stem, ending, pictures) or [
            note
            for note in self.ledger.at(stem, ending)
            if note.frame
            and (note.in_source or not self.is_source or changed_captions(note.frame, text))
        ]
        return [note.frame for note in notes if note.current and note.frame]

    def changed_in_frame(
        self, stem: str, ending: str, text: str, pictures: Iterable[int]
    ) -> dict[int, str] | None:
        """The captions that a person changed, by line, if the rest is as an export wrote it."""
        found = (changed_captions(one, text) for one in self.frames(stem, ending, text, pictures))
        return next(filter(None, found), None)

    def without_trigger_words(
        self, stem: str, ending: str, text: str, pictures: Iterable[int]
    ) -> str:
        """Takes off what exports put on this file, or else on its name or its folder."""
        is_one_line, pictures = "\n" not in text.strip(), list(pictures)
        if is_one_line and (changed := self.changed_in_frame(stem, ending, text, pictures)):
            return changed[0]
        notes = self.notes_on(stem, ending, pictures) or self.ledger.at(stem, ending)
        affixes = {(note.prefix, note.suffix) for note in notes} or self._affixes_here
        bare = (without_affixes(text, *one) for one in sorted(affixes))
        return min(bare, key=len, default=text).strip()

    def readings(self, text: str, *more: Affixes) -> set[str]:
        """The captions that a file may stand for, with any of the dataset's trigger words."""
        affixes = (("", ""), *self._affixes, *more)
        return {one_line(without_affixes(text, *one)) for one in affixes}

    @cached_property
    def _affixes(self) -> set[Affixes]:
        return self.ledger.affixes()

    @cached_property
    def _affixes_here(self) -> set[Affixes]:
        """A filtered export's word may be a plain one in the captions of other rows."""
        here = self.ledger.affixes(self.targets, unfiltered=True)
        return here or self.ledger.affixes(unfiltered=True)

    @cached_property
    def _pictures(self) -> set[int]:
        return {mark(content_hash(entry.record.pictures)) for entry in entries(self._snapshot)}

    @cached_property
    def _others(self) -> list["_OtherDataset"]:
        store, own = self._snapshot.dataset.store, self._snapshot.name
        return [_OtherDataset(store.dataset(name)) for name in store.names() if name != own]


class _OtherDataset:
    """Another dataset of the store, which may have exported to the same folder."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.ledger = dataset.sidecars

    def is_an_edit(self, note: Note, text: str) -> bool:
        edit = self._edits.get(note.picture)
        return note.adopted or (edit is not None and edit in one_line(text))

    @cached_property
    def _edits(self) -> dict[int, str]:
        edits = load_edits(self._dataset.storage)
        return {mark(content): one_line(text) for content, text in edits.items()}
