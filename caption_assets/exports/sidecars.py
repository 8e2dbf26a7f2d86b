"""A caption in a file beside each picture: writing them, and finding those a person has changed."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from caption_assets.errors import UsageError
from caption_assets.exports.base import Export, Format
from caption_assets.exports.draft import Draft
from caption_assets.exports.ledger import Ledger, Written, bytes_hash
from caption_assets.exports.naming import Names, is_loose
from caption_assets.exports.rows import Item
from caption_assets.exports.shaping import one_line, without_affixes
from caption_assets.sources import names
from caption_assets.sources.folders.sidecars import MAX_BYTES, decode
from caption_assets.store.entries import Entry, entries
from caption_assets.store.records import content_hash
from caption_assets.store.revision import Revision
from caption_assets.store.sidecars import WrittenSidecars

_LEDGER = "sidecars"


class _Sidecar(NamedTuple):
    """A file that is there already, read once."""

    data: bytes

    @classmethod
    def at(cls, path: Path) -> "_Sidecar":
        with path.open("rb") as file:
            return cls(file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES + 1)))

    @property
    def text(self) -> str:
        """As a prompt would get it."""
        return decode(self.data[:MAX_BYTES])[0]

    def caption(self, written: Iterable[Written]) -> str:
        """Less the prefix and suffix of those exports. Raises ValueError if it holds none."""
        text, flags = decode(self.data)
        if len(self.data) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
        if flags:
            raise ValueError("it is not UTF-8; save it as UTF-8")
        bare = (without_affixes(text, one.prefix, one.suffix) for one in written)
        if not (text := min(bare, key=len, default=text).strip()):
            raise ValueError("it holds no caption")
        return text


def sidecar_format(
    extension: str, inspect: Callable[[Export, Item], None] = lambda *_: None
) -> Format:
    def write(export: Export) -> None:
        ending = _ending(export.rows.settings.extension or extension)
        for item, stem in _stems(export, ending):
            inspect(export, item)
            _write_one(export, item, stem + ending)

    return Format(
        write=write, folder=_LEDGER, takes=("extension", "pictures"), one_caption=True, whole=False
    )


def changed_by_hand(
    revision: Revision,
    folder: str | Path,
    extension: str = ".txt",
    notify: Callable[[str], None] = lambda _: None,
) -> Iterator[tuple[Entry, str]]:
    """Rows whose sidecar is neither as an export wrote it nor the row's caption, with its text.

    The export's prefix and suffix are taken off. An empty or unreadable file is passed over, and
    `notify` is told of it.
    """
    folder, ending = Path(folder).expanduser().absolute(), _ending(extension)
    spellings = [Names(revision, folder, portable=portable) for portable in (False, True)]
    with closing(Ledger(revision.dataset.store, _LEDGER, folder)) as ledger:
        styles = {(w.prefix, w.suffix): w for w in ledger if w.dataset == revision.name}
        for entry in entries(revision):
            candidates = (spelling.stem(entry) + ending for spelling in spellings)
            name = next((name for name in candidates if (folder / name).is_file()), None)
            if name is None:
                continue
            try:
                present, written = _Sidecar.at(folder / name), ledger.about(name)
                if _is_ours(present, written, revision.dataset.sidecars, entry):
                    continue
                text = present.caption(written or styles.values())
            except (OSError, ValueError) as error:
                notify(f"Passed over {folder / name}: {getattr(error, 'strerror', None) or error}.")
                continue
            if not _is_a_caption_of(entry, text):
                yield entry, text


def _write_one(export: Export, item: Item, name: str) -> None:
    draft, entry = export.draft, item.entry
    present = _if_readable(export.target / name)
    if (before := present.text if present else None) != item.line:
        draft.sidecars.add(item.line, content_hash(entry.record.pictures), item.key, before)
    spare = present.data if present and _loses_nothing(draft, name, present, entry) else None
    draft.path(name, replaces=spare).write_bytes(item.line.encode())


def _loses_nothing(draft: Draft, name: str, present: _Sidecar, entry: Entry) -> bool:
    """Whether it is ours, or `edit` has taken it in, or it was only saved again."""
    written = draft.ledger.about(name)
    try:
        is_ours = _is_ours(present, written, draft.sidecars, entry)
        return is_ours or _is_a_caption_of(entry, present.caption(written))
    except ValueError:
        return False


def _is_ours(
    present: _Sidecar, written: list[Written], by_text: WrittenSidecars, entry: Entry
) -> bool:
    """Under a name that we never wrote, it may have been renamed along with its picture."""
    if written:
        return bytes_hash(present.data) in (one.hash for one in written)
    return by_text.was_written_for(content_hash(entry.record.pictures), present.text)


def _is_a_caption_of(entry: Entry, text: str) -> bool:
    return one_line(text) in map(one_line, entry.captions)


def _stems(export: Export, ending: str) -> Iterator[tuple[Item, str]]:
    rows, revision = export.rows, export.rows.revision
    in_place = (
        is_loose(revision) and export.target == Path(revision.manifest.listing.root).resolve()
    )
    if rows.settings.pictures and not in_place:
        for item, stem, _ in export.copied(Names(revision, export.target)):
            yield item, stem
        export.draft.drop_earlier(revision.name)
        return
    spelling = Names(revision, export.target, portable=False)
    for item in rows.with_pictures(rows.items()) if in_place else rows.items():
        stem = spelling.stem(item.entry, rows.notes)
        if stem != (shared := spelling.plain_stem(item.entry)):
            export.draft.drop(shared + ending)
        yield item, stem
    if rows.statuses.total() > rows.statuses["captioned"]:
        for entry in entries(revision):
            if not entry.captions and entry.record.pictures:
                _drop_if_stale(export, spelling.stem(entry) + ending, entry)


def _drop_if_stale(export: Export, name: str, entry: Entry) -> None:
    """A row with no caption must not keep the one we wrote for another picture of its name."""
    draft, picture = export.draft, content_hash(entry.record.pictures)
    present = _if_readable(export.target / name)
    is_ours = present and draft.ledger.holds(name, bytes_hash(present.data))
    if present and is_ours and not draft.sidecars.was_written_for(picture, present.text):
        draft.drop(name)
        export.rows.notes.add("Removed, as it described an earlier picture of that name", name)


def _if_readable(path: Path) -> _Sidecar | None:
    try:
        return _Sidecar.at(path)
    except OSError:
        return None


def _ending(extension: str) -> str:
    ending = "." + extension.strip().removeprefix("*").removeprefix(".")
    if not re.fullmatch(r"(\.[\w-]{1,20}){1,2}", ending) or names.is_picture(f"x{ending}"):
        raise UsageError(f"'{extension}' cannot be a caption file's extension. Try txt or caption.")
    return ending
