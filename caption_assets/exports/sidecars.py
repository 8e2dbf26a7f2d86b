"""A caption in a file beside each picture: the format, and finding those a person has changed."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from caption_assets.errors import UsageError
from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.ledger import PICTURES
from caption_assets.exports.naming import Names
from caption_assets.exports.ownership import NO_CAPTION, Ownership, Sidecar
from caption_assets.exports.pairing import PictureFolder, files_under
from caption_assets.exports.rows import Item
from caption_assets.exports.sidecar_writer import SidecarWriter
from caption_assets.sources import names
from caption_assets.store.edits import Edits, PartialEdit
from caption_assets.store.records import content_hash
from caption_assets.store.sidecars import mark, one_line
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry, entries

_FILE_TIME_SECONDS = 2
"""Some disks round a file's time down by this much."""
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


class _ChangeFinder:
    """One pass over the rows, which pairs each with its sidecar in one folder."""

    def __init__(self, snapshot: Snapshot, folder: Path, ending: str) -> None:
        self.folder = PictureFolder(folder, snapshot.manifest.listing.media)
        self.passed_over: dict[str, str] = {}
        self._snapshot = snapshot
        self._ending = ending
        self._ownership = Ownership(snapshot, folder)
        self._spellings = [Names(snapshot, folder, portable=one) for one in (False, True)]
        self._paired: set[str] = set()
        self._edits = Edits(snapshot.dataset.storage).state()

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
        """Exported sidecars that a person has changed, and whose picture has since gone."""
        ownership, ending = self._ownership, self._ending
        for name in files_under(self.folder.path, but=""):
            stem = name.removesuffix(ending)
            if stem == name or stem in self._paired or self.folder.beside(stem):
                continue
            if any(note.current for note in ownership.ledger.at(stem, ending, ownership.targets)):
                sidecar = Sidecar.if_readable(self.folder.path / name)
                if sidecar and not ownership.ours(stem, ending, sidecar.text, ()):
                    yield name

    def _change(self, entry: Entry, stem: str) -> Iterator[tuple[Entry, str]]:
        name = stem + self._ending
        self._paired.add(stem)
        self.passed_over.pop(name, None)
        if (sidecar := self._persons(stem, entry)) is None:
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
                yield from self._unless_edited_since(entry, name, change)
        else:
            yield from self._unless_edited_since(entry, name, text)

    def _unless_edited_since(
        self, entry: Entry, name: str, text: str
    ) -> Iterator[tuple[Entry, str]]:
        """Of a person's changes to the file and to the row's caption, the later one stands."""
        edits, content = self._edits, content_hash(entry.record.pictures)
        is_rival = edits.is_rewritten(content) and content not in edits.to_review
        if is_rival and not isinstance(entry.edit, PartialEdit):
            written = (self.folder.path / name).stat().st_mtime
            if written + _FILE_TIME_SECONDS < edits.times[content].timestamp():
                edit = self._snapshot.dataset.command("edit", entry.record.key, text)
                self.passed_over[name] = (
                    "the row has a newer edit. To export that, delete this file. "
                    f"To use the file's text: {edit}"
                )
                return
        yield entry, text

    def _change_in_frame(self, entry: Entry, stem: str, sidecar: Sidecar) -> str | None:
        """What a template added, or a line that was left alone, must not become an edit."""
        changed = self._ownership.changed_in_frame(*self._facts(stem, entry, sidecar))
        has_lines = "\n" in sidecar.text.strip() and len(entry.captions) > 1
        if not changed or max(changed) >= max(len(entry.captions), 1):
            edit = self._snapshot.dataset.command("edit", entry.record.key, "TEXT")
            self.passed_over[stem + self._ending] = (
                "it was exported with --template or --lines, and more than its captions has "
                f"changed. Exports keep the file as it is. To store a caption: {edit}"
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
