"""Tars of `key.jpg`, `key.txt` and `key.json`, and of a source tar's other members."""

import io
import tarfile
from contextlib import closing
from itertools import chain

import msgspec

from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.described import nested
from caption_assets.exports.naming import suffix_of
from caption_assets.exports.rows import Item
from caption_assets.exports.tar_members import OtherMembers

_SHARD_ROWS = 10_000
_SHARD_BYTES = 1 << 30


def write(export: Export) -> None:
    with closing(OtherMembers(export.rows, export.draft.scratch / "members")) as others:
        _write_tars(export, others)


def _write_tars(export: Export, others: OtherMembers) -> None:
    rows, names = export.rows, export.names(respell=_as_key)
    items = rows.with_pictures(rows.items())
    for number, first in enumerate(items):
        with tarfile.open(
            export.draft.path(f"shard-{number:06}.tar"), "w", encoding="utf-8"
        ) as tar:
            for count, item in enumerate(chain([first], items), 1):
                key = names.stem(item.entry, rows.notes)
                if item.clip:
                    member = tarfile.TarInfo(key + item.clip.suffix.lower())
                    member.size = item.clip.file.size
                    with item.clip.file.open() as video:
                        tar.addfile(member, video)
                for suffix, data in _members(item, others).items():
                    member = tarfile.TarInfo(key + suffix)
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
                if count == (rows.settings.shard_rows or _SHARD_ROWS) or tar.offset >= _SHARD_BYTES:
                    break


def _members(item: Item, others: OtherMembers) -> dict[str, bytes]:
    """By suffix. A source's member gives way to ours, and becomes `key.source.txt`, say."""
    members = {
        (f".{number}" if len(item.pictures) > 1 else "") + suffix_of(data): data
        for number, data in enumerate(item.pictures)
    }
    members |= {".txt": item.line.encode(), ".json": msgspec.json.encode(nested(item))}
    taken = [item.clip.suffix] if item.clip else []
    for suffix, data in others.of(item.entry):
        # Readers put suffixes in lower case, and pass over a member that has none.
        while not suffix or suffix.lower() in map(str.lower, [*members, *taken]):
            suffix = f".source{suffix}"
        members[suffix] = data
    return members


def _as_key(stem: str) -> str:
    """Readers end a key at a dot, and pass over names that start with `__` as their own."""
    key = stem.replace(".", "_")
    return f"x{key}" if key.startswith("__") else key


FORMAT = ExportFormat(
    write=write,
    folder="webdataset",
    takes=("shard_rows",),
    always_pictures=True,
    one_caption=True,
    claims=("shard-[0-9][0-9][0-9][0-9][0-9][0-9].tar",),
)
