"""Writes each row's sidecar, and only beside the picture that it describes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from caption_assets.errors import StoreError, UsageError
from caption_assets.exports.base import Export
from caption_assets.exports.draft import KEPT
from caption_assets.exports.frames import frame_of
from caption_assets.exports.ledger import file_hash
from caption_assets.exports.naming import is_loose, picture_names
from caption_assets.exports.originals import originals
from caption_assets.exports.ownership import Ownership, Sidecar
from caption_assets.exports.pairing import PictureFolder, differs
from caption_assets.exports.row_states import RowStates
from caption_assets.exports.rows import Item
from caption_assets.exports.stale_sidecars import StaleSidecars
from caption_assets.exports.trainers import warn_if_misread
from caption_assets.sources.names import SIDECAR_SUFFIXES
from caption_assets.store.records import content_hash
from caption_assets.store.sidecars import Note, mark, one_line, text_mark
from caption_assets.store.table import most_pictures


class SidecarWriter:
    """One export of sidecars, with or without copies of the pictures."""

    def __init__(self, export: Export, ending: str) -> None:
        self._export = export
        self._rows, self._draft, self._settings = export.rows, export.draft, export.rows.settings
        self._ending = ending
        snapshot = export.rows.snapshot
        root = Path(snapshot.manifest.listing.root)
        self._in_source = is_loose(snapshot) and export.target == root.resolve()
        listing, copies = snapshot.manifest.listing, self._settings.pictures
        # A span has no file for its sidecar to lie beside, until one is cut.
        self._copies = (listing.has_spans if copies is None else copies) and not self._in_source
        self._folder = PictureFolder(export.target, listing.media)
        self._ownership = Ownership(snapshot, export.target)
        self._stale = StaleSidecars(export, self._folder, self._ownership, lambda: self._states)
        self._notes: list[Note] = []
        self._replaced: list[tuple[str, list[Note]]] = []

    @cached_property
    def _states(self) -> RowStates:
        return RowStates(self._rows.snapshot)

    def write(self, inspect: Callable[[Item], None]) -> None:
        rows, draft = self._rows, self._draft
        if self._in_source and self._settings.use_sidecars and self._ending == ".txt":
            edit = rows.snapshot.dataset.command("edit", "--from-sidecars", str(self._folder.path))
            raise UsageError(
                "Your sidecars are in this folder already, so leave out --use-sidecars. "
                f"For exports to shape them too, take them in: {edit}"
            )
        if self._in_source and rows.snapshot.manifest.listing.has_spans:
            raise UsageError(
                "This dataset has spans, which are exported as cut files with their sidecars. "
                "Choose a --to outside the source."
            )
        if self._in_source:
            rows.source_sidecars.in_target = self._ending
        for item, stem in self._copied() if self._copies else self._paired():
            inspect(item)
            self._write_one(item, stem)
        self._replaced += self._stale.remove(self._ending, copies=self._copies)
        draft.before_publishing = self._note_new_files
        draft.after_publishing = self._note_replaced_files

    def _selected(self) -> Iterator[Item]:
        for item in self._rows.items():
            self._stale.selected.add(_picture(item))
            yield item

    def _paired(self) -> Iterator[tuple[Item, str]]:
        """Each row with the stem of its picture in the target, or its own stem if it has none."""
        rows, folder = self._rows, self._folder
        names, items = self._export.names(portable=False), self._selected()
        if self._in_source and most_pictures(rows.snapshot) > 1:
            items = (replace(item, pictures=[]) for item in rows.with_pictures(items))
        displaced, claimed = [], []
        for item in items:
            stem = names.stem(item.entry, rows.notes)
            beside = folder.beside(stem, item.key)
            if beside and all(self._is_its_picture(item, name) for name in beside):
                yield item, stem
            elif beside and all(self._may_be_its_copy(item, name) for name in beside):
                claimed.append((item, stem))
            elif beside or self._in_source or folder.stems_of(item.entry.record.pictures[0], stem):
                displaced.append((item, stem))
            else:
                yield item, stem
        yield from self._resembling(claimed)
        # These wait until every row whose picture has the right name has taken its sidecar.
        for item, stem in displaced:
            others = folder.stems_of(item.entry.record.pictures[0], stem)
            beside = folder.beside(stem, item.key)
            if free := next((one for one in others if not self._stale.is_written(one)), None):
                rows.notes.add("Written beside its picture, which has another name", free)
                yield item, free
            elif not beside and not self._in_source:
                yield item, stem
            else:
                self._leave_out(item, beside)

    def _is_its_picture(self, item: Item, name: str) -> bool:
        found = self._folder.sha256(name)
        if any(found == picture.sha256 for picture in item.entry.record.pictures):
            return True
        return _picture(item) in self._ownership.ledger.originals_of(mark(found))

    def _may_be_its_copy(self, item: Item, name: str) -> bool:
        if not (self._settings.match_names and self._folder.sha256(name)):
            return False
        return self._is_its_picture(item, name) or not self._is_no_copy(name)

    def _resembling(self, claimed: list[tuple[Item, str]]) -> Iterator[tuple[Item, str]]:
        """Those that --match-names pairs, less any whose picture is seen to show something else."""
        rows, folder = self._rows, self._folder
        if not claimed:
            return
        found = originals(rows.snapshot, (item.entry for item, _ in claimed), rows.notify)
        for original, (item, stem) in zip(found, claimed, strict=True):
            copies = (folder.path / name for name in folder.beside(stem, item.key))
            if any(differs(copy, original.pictures) for copy in copies):
                remark = "Left out, as the picture of that name in the target shows something else"
                rows.leave_out(item, "other_picture", remark)
            else:
                yield item, stem

    def _is_no_copy(self, name: str) -> bool:
        """A row's own picture, or a still among clips, is no person's copy of another row's."""
        if self._folder.is_still_among_clips(name):
            return True
        file = mark(self._folder.sha256(name))
        if not self._states.pictures.isdisjoint({file, *self._ownership.ledger.originals_of(file)}):
            return True
        return bool(self._copied_by(name))

    def _copied_by(self, name: str) -> set[str]:
        with suppress(OSError):
            return self._draft.ledger.owners(name, file_hash(self._folder.path / name))
        return set()

    def _leave_out(self, item: Item, beside: list[str]) -> None:
        own = item.entry.record.pictures[0].sha256
        if self._in_source and own not in map(self._folder.sha256, beside):
            self._rows.leave_out(item, "picture_changed")
            return
        if all(self._copied_by(name) == {self._rows.snapshot.name} for name in beside):
            remedy = "--pictures replaces our earlier copies"
        elif self._copies or any(map(self._is_no_copy, beside)):
            remedy = "rename that picture, or choose another --to"
        else:
            remedy = "if it is your resized or converted copy, pass --match-names"
        remark = f"Left out, as another picture has that name in the target; {remedy}"
        self._rows.leave_out(item, "other_picture", remark)

    def _copied(self) -> Iterator[tuple[Item, str]]:
        """Copy each row's pictures, unless that would part a file that is there from its own."""
        rows, names = self._rows, self._export.names()
        for item in rows.with_pictures(self._selected()):
            stem = names.stem(item.entry, rows.notes)
            files = picture_names(stem, item)
            own = _copys_hash(item)
            others = [n for n in self._folder.beside(stem) if self._folder.sha256(n) != own]
            if not all(self._may_replace(name, files[0]) for name in others):
                if others == files[:1]:
                    rows.leave_out(item, "other_picture", KEPT, files[0])
                else:
                    self._leave_out(item, others)
            elif others and (persons := self._unsaved_sidecar(stem)):
                rows.leave_out(item, "other_picture", KEPT, persons)
            else:
                self._stale.pictures_replaced.update(others)
                self._export.write_files(item, files)
                warn_if_misread(rows.notes, item)
                yield item, stem

    def _may_replace(self, name: str, new_name: str) -> bool:
        """The draft refuses to replace another dataset's picture, with a message of its own."""
        owners = self._copied_by(name)
        if name == new_name:
            return bool(owners) or self._settings.overwrite
        return owners == {self._rows.snapshot.name}

    def _unsaved_sidecar(self, stem: str) -> str | None:
        """A person's file of that stem, which must not end up beside another picture."""
        endings = () if self._settings.overwrite else (self._ending, *SIDECAR_SUFFIXES)
        return next((stem + one for one in endings if self._holds_unsaved_words(stem, one)), None)

    def _holds_unsaved_words(self, stem: str, ending: str) -> bool:
        present = Sidecar.if_readable(self._folder.path / (stem + ending))
        if present is None or not present.data:
            return False
        beside = list(self._stale.marks_beside(stem))
        facts = (stem, ending, present.text, beside)
        if self._ownership.ours(*facts) or self._ownership.another_datasets(*facts):
            return False
        return not self._is_an_edit(present, beside)

    def _is_an_edit(self, present: Sidecar, beside: list[int]) -> bool:
        """Whether `edit` has taken the file in for a picture beside it, whichever row that is."""
        if present.problem or not beside:
            return False
        readings = set(map(text_mark, self._ownership.readings(present.text)))
        return any(self._states.edits.get(picture) in readings for picture in beside)

    def _write_one(self, item: Item, stem: str) -> None:
        name, ownership = stem + self._ending, self._ownership
        here = ownership.ledger.at(stem, self._ending, ownership.targets)
        here = [note for note in here if note.current]
        note, spare = self._note(item, stem), None
        if present := Sidecar.if_readable(self._folder.path / name):
            note, may_replace = self._judged(item, stem, present, note, here)
            spare = present.data if may_replace else None
            is_same = one_line(present.text) == one_line(self._text(item))
            was_anothers = any(other.picture not in (0, note.picture) for other in here)
            # A file that is kept gets a note too, which tells `edit` the trigger words to take
            # off. But no note may make that file ours, or hide whose name it had.
            is_kept = not (may_replace or self._settings.overwrite)
            if is_kept:
                # The file has the frame of the export that wrote it, if any did.
                frames = [other.frame for other in here if other[:5] == note[:5]]
                if not here:
                    frames = ownership.frames(stem, self._ending, present.text, [note.beside])
                edit = here[0].edit if here else 0
                note = note._replace(frame=next(iter(frames), ""), edit=edit)
            if (is_same and not may_replace) or (is_kept and was_anothers):
                here = [note]
        if note not in here:
            self._notes.append(note)
        if earlier := [other for other in here if other[:5] != note[:5]]:
            self._replaced.append((name, earlier))
        self._stale.add_written(stem, note.picture)
        self._draft.sidecar_path(name, replaces=spare).write_bytes(self._text(item).encode())

    def _lines(self, item: Item) -> list[str]:
        return list(map(one_line, item.captions)) if self._settings.lines else [item.line]

    def _text(self, item: Item) -> str:
        return "\n".join(self._lines(item))

    def _note(self, item: Item, stem: str) -> Note:
        record, settings = item.entry.record, self._settings
        files = [record.pictures[0].sha256, _copys_hash(item)]
        if not self._copies:
            files += map(self._folder.sha256, self._folder.beside(stem, item.key))
        persons, text, lines = None, self._text(item), self._lines(item)
        # A template can give a person's text too, through {column:txt}.
        if (item.entry.edit is not None or settings.template) and is_loose(self._rows.snapshot):
            persons = self._rows.source_sidecars.text_of(record)
        return Note(
            self._ownership.targets[0],
            mark(stem),
            self._ending,
            text_mark(text),
            _picture(item),
            key=mark(item.key),
            beside=mark(next((one for one in files if one != files[0]), files[0])),
            condition=mark(settings.where) if settings.where else 0,
            prefix=settings.prefix,
            suffix=settings.suffix,
            in_source=self._in_source,
            quoted=persons is not None and one_line(persons) == one_line(text),
            frame=frame_of(lines, item.bare) if settings.template or len(lines) > 1 else "",
            edit=text_mark(item.entry.edit) if item.entry.edit else 0,
        )

    def _judged(
        self, item: Item, stem: str, present: Sidecar, note: Note, here: list[Note]
    ) -> tuple[Note, bool]:
        """The note, given the file that is there, and whether replacing that file loses nothing."""
        if not present.data:
            # A file that was empty before we came is a placeholder. One of ours was emptied.
            return note, not here
        ownership, entry, text = self._ownership, item.entry, present.text
        is_edited, is_same = entry.edit is not None, one_line(text) == one_line(self._text(item))
        beside = list(self._stale.marks_beside(stem, item.key))
        facts = (stem, self._ending, text, beside or [note.beside])
        note = note._replace(replaced=ownership.ledger.before_us(item.key, text))
        if earlier := ownership.ours(*facts):
            quoted = note.quoted or (earlier.quoted and is_same)
            return note._replace(adopted=earlier.adopted and is_edited, quoted=quoted), True
        if other := ownership.another_datasets(*facts):
            return note._replace(replaced=other.replaced), bool(
                beside or other.picture == note.picture
            )
        readings = ownership.readings(text, (note.prefix, note.suffix))
        content, replaced = content_hash(entry.record.pictures), self._rows.edits.replaced
        stored = set(map(one_line, entry.captions))
        is_a_caption = not present.problem and any(
            one in stored or (content, one) in replaced for one in readings
        )
        if not present.problem and (changed := ownership.changed_in_frame(*facts)):
            is_a_caption |= all(
                one in stored or (content, one) in replaced for one in changed.values()
            )
        if is_edited and self._settings.use_sidecars:
            # Its text may be this row's caption for this export alone, and stored nowhere.
            is_a_caption = False
        is_rejected = self._rows.edits.has_dismissed(content, text)
        if is_a_caption or is_rejected or (self._copies and self._is_an_edit(present, beside)):
            return note._replace(adopted=is_edited, quoted=is_same and is_edited), True
        return note, False

    def _note_new_files(self) -> None:
        """After a crash from here on, the old sidecars and the new are both known as ours."""
        with suppress(StoreError):  # The draft has said that the store cannot be written.
            self._ownership.ledger.add(self._notes)

    def _note_replaced_files(self) -> None:
        gone = (notes for name, notes in self._replaced if not self._draft.has_kept(name))
        with suppress(StoreError):
            self._ownership.ledger.add(n._replace(current=False) for notes in gone for n in notes)
        self._stale.count_uncaptioned_pictures(self._ending)


def _copys_hash(item: Item) -> str:
    return item.clip.file.file_sha256 if item.clip else item.entry.record.pictures[0].sha256


def _picture(item: Item) -> int:
    return mark(content_hash(item.entry.record.pictures))
