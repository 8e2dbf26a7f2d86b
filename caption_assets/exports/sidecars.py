"""A caption in a file beside each picture: the format, and finding those a person has changed."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from caption_assets.errors import UsageError
from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.edit_order import EditOrder
from caption_assets.exports.ledger import PICTURES
from caption_assets.exports.naming import Names
from caption_assets.exports.ownership import NO_CAPTION, Ownership, Sidecar
from caption_assets.exports.pairing import PictureFolder, files_under
from caption_assets.exports.rows import Item
from caption_assets.exports.sidecar_writer import SidecarWriter
from caption_assets.sources import names
from caption_assets.store.edits import Edits, PartialEdit
from caption_assets.store.records import content_hash
from caption_assets.store.sidecars import mark, one_line, text_mark
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry, entries

_LEFT_BEHIND = (
    "you have changed it, but no picture has its name. "
    "If you renamed the picture, rename this file to match, and give this command again."
)


def sidecar_format(
    extension: str, inspect: Callable[[Export, Item], None] = lambda *_: None
) -> ExportFormat:
    def write(export: Export) -> None:
        ending = _ending(export.rows.settings.extension or extension)
        SidecarWriter(export, ending).write(lambda item: inspect(export, item))

    takes = ("extension", "pictures", "match_names", "exclusive", "lines")
    return ExportFormat(write=write, folder=PICTURES, takes=takes, one_caption=True, whole=False)


def changed_by_hand(
    snapshot: Snapshot,
    folder: str | Path,
    extension: str = ".txt",
    notify: Callable[[str], None] = lambda _: None,
) -> Iterator[tuple[Entry, str]]:
    """Rows whose sidecar is neither as an export wrote it nor the row's caption, with its text.

    A row's sidecar is the one beside its picture, whatever that is called in `folder`. Exports'
    prefixes and suffixes are taken off. `notify` is told of each file that is passed over.
    """
    finder = _ChangeFinder(snapshot, Path(folder).expanduser().absolute(), _ending(extension))
    yield from finder.changes()
    for name, reason in finder.passed_over.items():
        notify(f"Passed over {finder.folder.path / name}: {reason}")
    for key in finder.over_edits:
        notify(f"The sidecar of {key} is newer than the row's edit, which it did not have.")


class _ChangeFinder:
    """One pass over the rows, which pairs each with its sidecar in one folder."""

    def __init__(self, snapshot: Snapshot, folder: Path, ending: str) -> None:
        self.folder = PictureFolder(folder, snapshot.manifest.listing.media)
        self.passed_over: dict[str, str] = {}
        self.over_edits: list[str] = []
        self._snapshot = snapshot
        self._ending = ending
        self._ownership = Ownership(snapshot, folder)
        self._spellings = [Names(snapshot, folder, portable=one) for one in (False, True)]
        self._paired: set[str] = set()
        self._edits = Edits(snapshot.dataset.storage).state()
        self._order = EditOrder(snapshot.dataset, self._edits)

    def changes(self) -> Iterator[tuple[Entry, str]]:
        elsewhere: dict[str, Entry] = {}
        for entry in entries(self._snapshot):
            stems = list(dict.fromkeys(spelling.stem(entry) for spelling in self._spellings))
            stem = next(filter(self._has_sidecar, stems), None)
            if stem is not None and self._pairs(entry, stem):
                yield from self._change(entry, stem)
            elif stem is not None and self._persons(stem, entry):
                self.passed_over[stem + self._ending] = self._why_not_paired(entry)
            for picture in entry.record.pictures[:1]:
                others = self.folder.stems_of(picture, stems[0])
                if others and others != [stem] and others[0] not in elsewhere:
                    elsewhere |= dict.fromkeys(others, entry)
        # A row takes a sidecar of another name only if that name's own row has not.
        for stem, entry in elsewhere.items():
            if stem not in self._paired and self._has_sidecar(stem):
                yield from self._change(entry, stem)
        self.passed_over |= dict.fromkeys(self._left_behind(), _LEFT_BEHIND)

    def _left_behind(self) -> Iterator[str]:
        """Exported sidecars with a person's change that is not stored, whose picture has gone."""
        ownership, ending = self._ownership, self._ending
        stored = set(map(one_line, self._edits.captions.values()))
        for name in files_under(self.folder.path, but=""):
            stem = name.removesuffix(ending)
            if stem == name or stem in self._paired or self.folder.beside(stem):
                continue
            if any(note.current for note in ownership.ledger.at(stem, ending, ownership.targets)):
                sidecar = Sidecar.if_readable(self.folder.path / name)
                if sidecar is None or ownership.ours(*(facts := (stem, ending, sidecar.text, ()))):
                    continue
                if one_line(ownership.without_trigger_words(*facts)) not in stored:
                    yield name

    def _change(self, entry: Entry, stem: str) -> Iterator[tuple[Entry, str]]:
        name = stem + self._ending
        self._paired.add(stem)
        self.passed_over.pop(name, None)
        if (sidecar := self._persons(stem, entry)) is None:
            self._name_if_put_back(entry, stem)
            return
        facts = self._facts(stem, entry, sidecar)
        text = self._ownership.without_trigger_words(*facts)
        if problem := sidecar.problem or (not text and NO_CAPTION):
            self.passed_over[name] = f"{problem}."
        elif not self._ownership.readings(sidecar.text).isdisjoint(map(one_line, entry.captions)):
            return
        elif self._was_for_another_picture(entry, stem, sidecar.text):
            edit = self._snapshot.dataset.command("edit", entry.record.key, text)
            self.passed_over[name] = (
                "at the last export, that name belonged to another picture. "
                f"If the text describes {entry.record.key}: {edit}"
            )
        elif self._ownership.frames(*facts):
            if change := self._change_in_frame(entry, stem, sidecar):
                yield from self._unless_edited_since(entry, stem, change)
        else:
            yield from self._unless_edited_since(entry, stem, text)

    def _unless_edited_since(
        self, entry: Entry, stem: str, text: str
    ) -> Iterator[tuple[Entry, str]]:
        """Of a person's changes to the file and to the row's caption, the later one stands."""
        name, key = stem + self._ending, entry.record.key
        content, command = content_hash(entry.record.pictures), self._snapshot.dataset.command
        edits = self._edits
        # `save_many` declines these whatever their time, and says why.
        is_given_up = (content, one_line(text)) in edits.replaced
        is_given_up |= edits.has_dismissed(content, text)
        if is_given_up or content not in edits.set_here or self._had_the_edit(entry, stem):
            yield entry, text
        elif (later := self._order.later(self.folder.path / name, content)) == "sidecar":
            self.over_edits.append(key)
            yield entry, text
        else:
            cause = "the row has a newer edit. To export that"
            if later == "unknown":
                cause = "the row was edited too, and a copy has lost the order. To export the edit"
            self.passed_over[name] = (
                f"{cause}, delete this file. To use the file's text: {command('edit', key, text)}"
            )

    def _had_the_edit(self, entry: Entry, stem: str) -> bool:
        """Whether the file was last exported with the row's present edit."""
        beside = self.folder.beside(stem, entry.record.key)
        pictures = (mark(self.folder.sha256(name)) for name in beside)
        notes = self._ownership.notes_on(stem, self._ending, pictures)
        return any(note.current and note.edit == text_mark(entry.edit or "") for note in notes)

    def _name_if_put_back(self, entry: Entry, stem: str) -> None:
        """An exported file that is newer than the edit which it lacks. A tool may have saved it."""
        name, content = stem + self._ending, content_hash(entry.record.pictures)
        if entry.edit is None or name in self.passed_over or content in self._edits.to_review:
            return
        notes = self._ownership.ledger.at(stem, self._ending, self._ownership.targets)
        exported = {note.edit for note in notes if note.current} - {None}
        is_behind = exported and text_mark(entry.edit) not in exported
        if is_behind and self._order.is_after(self.folder.path / name, content):
            command, key = self._snapshot.dataset.command, entry.record.key
            back = command("edit", key, "--withdraw") if exported == {0} else command("undo")
            self.passed_over[name] = (
                "it is as it was exported, and the next export will put the row's edit in it. "
                f"To give that edit up: {back}"
            )

    def _change_in_frame(self, entry: Entry, stem: str, sidecar: Sidecar) -> str | None:
        """What a template added, or a line that was left alone, must not become an edit."""
        changed = self._ownership.changed_in_frame(*self._facts(stem, entry, sidecar))
        has_lines = "\n" in sidecar.text.strip() and len(entry.captions) > 1
        if not changed or max(changed) >= max(len(entry.captions), 1):
            edit = self._snapshot.dataset.command("edit", entry.record.key, "TEXT")
            self.passed_over[stem + self._ending] = (
                "it was exported with --template or --lines, and more than its captions has "
                "changed. Exports keep the file as it is. To have your words in every export, "
                f"delete the file, and store them without the template's: {edit}"
            )
            return None
        if all(entry.captions[at : at + 1] == [one] for at, one in changed.items()):
            return None
        if has_lines:
            earlier = entry.edit.parts if isinstance(entry.edit, PartialEdit) else {}
            return PartialEdit.of(earlier | changed)
        return changed[0]

    def _persons(self, stem: str, entry: Entry) -> Sidecar | None:
        """The sidecar, unless an export wrote it."""
        try:
            sidecar = Sidecar.read(self.folder.path / (stem + self._ending))
        except OSError as error:
            self.passed_over[stem + self._ending] = f"{error.strerror}."
            return None
        facts = self._facts(stem, entry, sidecar)
        is_ours = self._ownership.ours(*facts) or self._ownership.another_datasets(*facts)
        return None if is_ours else sidecar

    def _facts(self, stem: str, entry: Entry, sidecar: Sidecar) -> tuple[str, str, str, list[int]]:
        """What the ledger knows a file by: its name, its text, and the pictures beside it."""
        beside = self.folder.beside(stem, entry.record.key)
        return stem, self._ending, sidecar.text, [mark(self.folder.sha256(n)) for n in beside]

    def _pairs(self, entry: Entry, stem: str) -> bool:
        """Whether no picture lies beside that sidecar but the row's, or a known copy of it."""
        own = {picture.sha256 for picture in entry.record.pictures}
        picture = mark(content_hash(entry.record.pictures))
        found = map(self.folder.sha256, self.folder.beside(stem, entry.record.key))
        originals_of = self._ownership.ledger.originals_of
        return all(one in own or picture in originals_of(mark(one)) for one in found)

    def _was_for_another_picture(self, entry: Entry, stem: str, text: str) -> bool:
        lies_beside = bool(self.folder.beside(stem, entry.record.key))
        return self._ownership.was_for_another_picture(
            entry.record, stem, self._ending, text, lies_beside=lies_beside
        )

    def _why_not_paired(self, entry: Entry) -> str:
        snapshot, folder = self._snapshot, self.folder.path
        said = f"the picture beside it is not the {entry.record.key} that was captioned."
        if self._ownership.is_source:
            return f"{said} Bring the dataset up to date first: {snapshot.dataset.command('run')}"
        words = ["--format", "txt", "--to", str(folder), "--extension", self._ending]
        export = snapshot.dataset.command("export", *words, "--match-names")
        return f"{said} If it is a resized or converted copy, pair them first: {export}"

    def _has_sidecar(self, stem: str) -> bool:
        try:
            return (self.folder.path / (stem + self._ending)).is_file()
        except OSError:
            return False


def _ending(extension: str) -> str:
    ending = "." + extension.strip().removeprefix("*").removeprefix(".")
    if not re.fullmatch(r"(\.[\w-]{1,20}){1,2}", ending) or names.is_row(f"x{ending}", "all"):
        raise UsageError(f"'{extension}' cannot be a caption file's extension. Try txt or caption.")
    return ending
