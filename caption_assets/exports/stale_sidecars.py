"""Removes the sidecars of ours that a trainer should not read. A person's are never removed."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property

from caption_assets.exports.base import Export
from caption_assets.exports.guard import saved_exports
from caption_assets.exports.ownership import Ownership, Sidecar
from caption_assets.exports.pairing import PictureFolder, files_under
from caption_assets.exports.row_states import RowStates
from caption_assets.sources import names
from caption_assets.store.sidecars import Note, mark
from caption_assets.store.table import most_pictures

_OTHER_PICTURE = "Removed, as it described an earlier picture of that name"
_GONE = "Removed, as its row was deleted, filtered out or found to be a placeholder"
_LEFT_OUT = "Removed, as you left its row out"
_STILL_THERE = (
    "Left out, but still in the target, where a trainer will find them; move them away, or "
    "export to another folder with --pictures"
)
_MOVED = "Removed, as its row has another name"
_OTHER_FILTER = "Left from an export with another --where; --exclusive removes it"
_UNCAPTIONED = "Pictures in the target have no caption"


class StaleSidecars:
    """Judges the dataset's earlier sidecars in a target, once an export has chosen its rows."""

    def __init__(
        self,
        export: Export,
        folder: PictureFolder,
        ownership: Ownership,
        states: Callable[[], RowStates],
    ) -> None:
        self._export = export
        self._folder = folder
        self._ownership = ownership
        self._states = states
        self.selected: set[int] = set()
        """The pictures of the rows that the export chose, whether or not it could write them."""
        self.pictures_replaced: set[str] = set()
        self._written: set[int] = set()
        self._delivered: set[int] = set()

    def add_written(self, stem: str, picture: int) -> None:
        self._written.add(mark(self._folder.spelling(stem)))
        self._delivered.add(picture)

    def is_written(self, stem: str) -> bool:
        return mark(self._folder.spelling(stem)) in self._written

    def marks_beside(self, stem: str, key: str = "") -> Iterator[int]:
        return (mark(self._folder.sha256(name)) for name in self._folder.beside(stem, key))

    def remove(self, ending: str, *, copies: bool) -> list[tuple[str, list[Note]]]:
        """Have the draft remove them. Gives each one's name, and the notes that it outdates."""
        rows, draft, ownership = self._export.rows, self._export.draft, self._ownership
        removed, staying = [], set()
        for stem, its_ending in self._sidecars(ending):
            name = stem + its_ending
            if not (present := Sidecar.if_readable(self._folder.path / name)):
                continue
            note = ownership.ours(stem, its_ending, present.text, self.marks_beside(stem))
            if note is None:
                # A person's words keep the picture that they are about.
                staying.add(stem)
                continue
            beside = list(self.marks_beside(stem))
            reason = self._why_stale(stem, note, present.text, beside, its_ending == ending)
            # An export of no rows, as after a mistyped --where, must not empty the folder.
            is_certain = reason in (_OTHER_PICTURE, _LEFT_OUT)
            if is_certain or (reason in (_GONE, _MOVED) and rows.delivered):
                draft.drop_sidecar(name, present.data)
                notes = ownership.ledger.at(stem, its_ending, ownership.targets)
                removed.append((name, [note for note in notes if note.current]))
            else:
                staying.add(stem)
                reason = reason if reason == _OTHER_FILTER else None
            if reason:
                rows.notes.add(reason, name)
        if copies and (rows.delivered or (removed and rows.unwanted_rows)):
            draft.drop_earlier(rows.snapshot.name, lambda name: self._stays(name, staying))
        return removed

    def count_uncaptioned_pictures(self, ending: str) -> None:
        rows = self._export.rows
        # Only the first of a row's several pictures has a sidecar.
        if most_pictures(rows.snapshot) > 1:
            return
        for name in self._files():
            if names.is_row(name, rows.snapshot.manifest.listing.media) and not names.is_mask(name):
                stem = names.stem(name)
                if self.is_written(stem):
                    continue
                if rows.unwanted.marks and rows.unwanted.covers(self._folder.sha256(name), name):
                    rows.notes.add(_STILL_THERE, name)
                elif not os.path.isfile(self._folder.path / (stem + ending)):
                    rows.notes.add(_UNCAPTIONED, name)

    def _stays(self, picture: str, stems: set[str]) -> bool:
        """Whether a picture that we copied earlier has a sidecar that stays."""
        stem = names.stem(picture)
        has_one = stem in stems or stem.rpartition("~")[0] in stems
        return has_one and picture not in self.pictures_replaced and not self.is_written(stem)

    def _sidecars(self, ending: str) -> Iterator[tuple[str, str]]:
        """The stem and ending of each file that may be ours, and that is not being written."""
        endings = sorted(self._ownership.ledger.endings() | {ending}, key=len, reverse=True)
        for name in self._files():
            if found := next((one for one in endings if name.endswith(one)), None):
                stem = name.removesuffix(found)
                if not (found == ending and self.is_written(stem)):
                    yield stem, found

    def _files(self) -> Iterator[str]:
        store = os.path.realpath(self._export.rows.snapshot.dataset.store.location)
        return files_under(self._folder.path, but=store)

    def _why_stale(
        self, stem: str, note: Note, text: str, beside: list[int], same_ending: bool
    ) -> str | None:
        if not note.picture:
            return None
        if not self.pictures_replaced.isdisjoint(self._folder.beside(stem)):
            return _OTHER_PICTURE
        states, ledger = self._states(), self._ownership.ledger
        is_a_persons = note.in_source and (note.adopted or note.picture in states.edits)
        for file in beside:
            if is_a_persons and file not in states.pictures:
                return None  # It may be a crop, which the next run gives the same words.
            known_as = (file, states.picture_of_file.get(file, file))
            if file != mark("") and not any(ledger.describes(text, one) for one in known_as):
                return _OTHER_PICTURE
        if not beside and states.picture_of_key.get(note.key, note.picture) != note.picture:
            return _OTHER_PICTURE
        if not note.adopted and self._is_left_out(stem, note):
            return _LEFT_OUT
        # A file that was a person's stays, and so does one that another export's folder holds.
        if note.adopted or note.stem != mark(stem):
            return None
        if note.picture not in states.pictures:
            is_gone = note.picture in states.unwanted or not states.may_be_waiting(note.key)
            return _GONE if is_gone and note.picture not in self.selected else None
        if not same_ending:
            return None
        if note.picture in self.selected:
            copies = self._export.rows.settings.pictures and not note.in_source
            ledger_of_copies = self._export.draft.ledger
            all_go = all(copies and ledger_of_copies.about(n) for n in self._folder.beside(stem))
            return _MOVED if note.picture in self._delivered and all_go else None
        if note.picture not in states.captioned or note.condition in self._shared_conditions:
            return None
        settings = self._export.rows.settings
        is_same_export = note.condition in (0, mark(settings.where or ""))
        return _GONE if is_same_export or settings.exclusive else _OTHER_FILTER

    def _is_left_out(self, stem: str, note: Note) -> bool:
        """A sidecar that was renamed along with its picture goes by the name that it has now."""
        keys = {note.key, *map(mark, self._folder.beside(stem))}
        return any(self._states().is_left_out(note.picture, key) for key in keys)

    @cached_property
    def _shared_conditions(self) -> set[int]:
        """Each `where` of dataset.yaml's other exports to this folder, whose sidecars stay."""
        snapshot, settings = self._export.rows.snapshot, self._export.rows.settings
        saved, store = saved_exports(snapshot), snapshot.dataset.store.location
        if settings not in saved or settings.exclusive:
            return set()
        return {
            mark(other.where) if other.where else 0
            for other in saved
            if other.where != settings.where and other.target(store) == settings.target(store)
        }
