"""A caption in a file beside each picture: writing them, and finding those a person has changed."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from caption_assets.errors import UsageError
from caption_assets.exports.base import Export, Format
from caption_assets.exports.ledger import Ledger, Written, file_hash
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


def sidecar_format(
    extension: str, inspect: Callable[[Export, Item], None] = lambda *_: None
) -> Format:
    def write(export: Export) -> None:
        ending = _ending(export.rows.settings.extension or extension)
        written = export.draft.sidecars
        for item, stem in _stems(export, ending):
            inspect(export, item)
            name, record = stem + ending, item.entry.record
            if (present := _present(export.target / name)) != item.line:
                written.add(item.line, content_hash(record.pictures), record.key, present)
            taken_in = _is_in_the_store(export, name, item.entry) or _moved_here(
                export.draft.ledger, written, name, item.entry, present
            )
            export.draft.path(name, may_replace=taken_in).write_bytes(item.line.encode())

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
        affixes = {(w.prefix, w.suffix) for w in ledger if w.dataset == revision.name}
        for entry in entries(revision):
            candidates = (spelling.stem(entry) + ending for spelling in spellings)
            name = next((name for name in candidates if (folder / name).is_file()), None)
            if name is None:
                continue
            try:
                if ledger.holds(name, file_hash(folder / name)):
                    continue
                present = _present(folder / name)
                if _moved_here(ledger, revision.dataset.sidecars, name, entry, present):
                    continue
                text = _text(folder / name, _affixes(ledger.about(name)) or affixes)
            except (OSError, ValueError) as error:
                notify(f"Passed over {folder / name}: {getattr(error, 'strerror', None) or error}.")
                continue
            if one_line(text) not in map(one_line, entry.captions):
                yield entry, text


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
    path = export.target / name
    text = _present(path)
    if not text or export.draft.sidecars.was_written_for(content_hash(entry.record.pictures), text):
        return
    if export.draft.ledger.holds(name, file_hash(path)):
        export.draft.drop(name)
        export.rows.notes.add("Removed, as it described an earlier picture of that name", name)


def _present(path: Path) -> str | None:
    """The file's text, as a prompt would get it."""
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES))[0]
    except OSError:
        return None


def _moved_here(
    ledger: Ledger, written: WrittenSidecars, name: str, entry: Entry, text: str | None
) -> bool:
    """Whether it is a sidecar of ours that was renamed along with its picture."""
    if not text or ledger.about(name):
        return False
    return written.was_written_for(content_hash(entry.record.pictures), text)


def _is_in_the_store(export: Export, name: str, entry: Entry) -> bool:
    """Replacing a sidecar loses nothing once `edit` has taken it in, or if it was only resaved."""
    try:
        text = _text(export.target / name, _affixes(export.draft.ledger.about(name)))
    except (OSError, ValueError):
        return False
    return one_line(text) in map(one_line, entry.captions)


def _affixes(written: list[Written]) -> set[tuple[str, str]]:
    return {(one.prefix, one.suffix) for one in written}


def _text(path: Path, affixes: set[tuple[str, str]]) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
    try:
        text = path.read_text("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8; save it as UTF-8") from None
    text = min((without_affixes(text, *pair) for pair in affixes), key=len, default=text).strip()
    if not text:
        raise ValueError("it holds no caption")
    return text


def _ending(extension: str) -> str:
    ending = "." + extension.strip().removeprefix("*").removeprefix(".")
    if not re.fullmatch(r"(\.[\w-]{1,20}){1,2}", ending) or names.is_picture(f"x{ending}"):
        raise UsageError(f"'{extension}' cannot be a caption file's extension. Try txt or caption.")
    return ending
