"""Tars of `key.jpg`, `key.txt` and `key.json`."""

import io
import tarfile
from collections.abc import Iterator
from itertools import chain

import msgspec

from caption_assets.exports.base import Export, Format
from caption_assets.exports.described import nested
from caption_assets.exports.naming import Names, suffix_of
from caption_assets.exports.rows import Item

_SHARD_ROWS = 10_000
_SHARD_BYTES = 1 << 30


def write(export: Export) -> None:
    rows = export.rows
    names = Names(rows.revision, export.target, respell=_as_key)
    items = rows.with_pictures(rows.items())
    for number, first in enumerate(items):
        with tarfile.open(
            export.draft.path(f"shard-{number:06}.tar"), "w", encoding="utf-8"
        ) as tar:
            for count, item in enumerate(chain([first], items), 1):
                key = names.stem(item.entry, rows.notes)
                for suffix, data in _members(item):
                    member = tarfile.TarInfo(key + suffix)
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
                if count == (rows.settings.shard_rows or _SHARD_ROWS) or tar.offset >= _SHARD_BYTES:
                    break


def _members(item: Item) -> Iterator[tuple[str, bytes]]:
    for number, data in enumerate(item.pictures):
        yield (f".{number}" if len(item.pictures) > 1 else "") + suffix_of(data), data
    yield ".txt", item.line.encode()
    yield ".json", msgspec.json.encode(nested(item))


def _as_key(stem: str) -> str:
    """Readers end a key at a dot, and pass over names that start with `__` as their own."""
    key = stem.replace(".", "_")
    return f"x{key}" if key.startswith("__") else key


FORMAT = Format(
    write=write,
    folder="webdataset",
    takes=("shard_rows",),
    always_pictures=True,
    one_caption=True,
    claims=("shard-[0-9][0-9][0-9][0-9][0-9][0-9].tar",),
)
