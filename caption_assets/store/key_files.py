"""One key file: the sorted keys of some result files, each pointing at a row, behind a filter.

Its head says which result files it covers, and is read whole. Its entries follow in pages, which
are read only for keys that pass the filter. Its name holds the head's size and checksum, and the
head holds each page's.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from caption_assets.store.keys import link_marks, output_marks

NAME = re.compile(r"(\d+)_([0-9a-f]{16})\.keys")
ENTRY = np.dtype([("key", "<u8"), ("variant", "<u4"), ("file", "<u4"), ("position", "<u4")])
_PAGE_ENTRIES = 1024
_PAGE_BYTES = _PAGE_ENTRIES * ENTRY.itemsize
_KEYS_PER_WORD = 4
"""Of the Bloom filter, which then lets through about one absent key in 250."""

Entries = NDArray[np.void]
ReadRange = Callable[[int, int], bytes]


class Unusable(Exception):
    """A key file has been damaged or deleted."""


class Covered(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A result file, all of whose keys a key file holds."""

    path: str
    redo: int
    """The highest in it."""
    newest: int
    """The time of its latest record, in milliseconds."""
    has_links: bool


class Keys(NamedTuple):
    """Entries in any order, and the result files that their `file` counts among."""

    files: list[Covered]
    entries: Entries

    @classmethod
    def of_result_file(cls, path: str, table: pa.Table) -> Self:
        links = link_marks(table)
        marks = output_marks(table) | links
        entries = np.array([(*mark, 0, position) for mark, position in marks.items()], ENTRY)
        redo, newest = (pc.max(table[name].cast(pa.int64())).as_py() for name in ("redo", "time"))
        return cls([Covered(path, redo or 0, newest or 0, bool(links))], entries)


class _Head(msgspec.Struct, frozen=True):
    files: list[Covered]
    entries: int
    first_keys: list[int]
    checksums: list[int]
    """Of each page, as `first_keys` are."""
    filter: bytes


class KeyPage(NamedTuple):
    keys: Sequence[int]
    entries: Entries

    def under(self, key: int) -> list[tuple[int, int, int, int]]:
        start = bisect_left(self.keys, key)
        found: list[Any] = self.entries[start : bisect_right(self.keys, key, start)].tolist()
        return found


class KeyFile:
    """Its methods that read raise Unusable."""

    def __init__(self, name: str, size: int, read_range: ReadRange) -> None:
        match = NAME.fullmatch(name)
        assert match
        self.name = name
        self.read_range = read_range
        self._head_size = int(match[1])
        # An object store would answer a read past the end with an error of its own.
        if size < self._head_size:
            raise Unusable(name)
        data = self._checked(0, self._head_size, int(match[2], 16))
        self._head = head = msgspec.msgpack.decode(data, type=_Head)
        self.files, self.count = head.files, head.entries
        if size != self._head_size + self.count * ENTRY.itemsize:
            raise Unusable(name)
        self.filter = _integers(np.frombuffer(head.filter, "<u8"))

    def may_hold(self, key: int, bits: int) -> bool:
        """`bits` are the key's `filter_bits`."""
        return self.filter[key % len(self.filter)] & bits == bits

    def pages_with(self, key: int) -> range:
        firsts = self._head.first_keys
        return range(max(bisect_left(firsts, key) - 1, 0), bisect_right(firsts, key))

    def page(self, number: int) -> KeyPage:
        start = self._head_size + number * _PAGE_BYTES
        stop = min(start + _PAGE_BYTES, self._head_size + self.count * ENTRY.itemsize)
        entries = np.frombuffer(self._checked(start, stop, self._head.checksums[number]), ENTRY)
        return KeyPage(_integers(entries["key"]), entries)

    def whole(self) -> Keys:
        start = self._head_size
        data = self._read(start, start + self.count * ENTRY.itemsize) if self.count else b""
        if _checksums(data) != self._head.checksums:
            raise Unusable(self.name)
        return Keys(self.files, np.frombuffer(data, ENTRY))

    def _checked(self, start: int, stop: int, checksum: int) -> bytes:
        if xxhash.xxh3_64_intdigest(data := self._read(start, stop)) != checksum:
            raise Unusable(self.name)
        return data

    def _read(self, start: int, stop: int) -> bytes:
        try:
            return self.read_range(start, stop)
        except FileNotFoundError:
            raise Unusable(self.name) from None


def filter_bits(key: Any) -> Any:
    """The six bits that a key sets in its word of a filter. It takes an array of keys too."""
    return (
        1 << (key >> 57 & 63)
        | 1 << (key >> 51 & 63)
        | 1 << (key >> 45 & 63)
        | 1 << (key >> 39 & 63)
        | 1 << (key >> 33 & 63)
        | 1 << (key >> 27 & 63)
    )


def joined(parts: Sequence[Keys], is_wanted: Callable[[str], bool]) -> Keys:
    """The keys of each wanted result file, once."""
    files: dict[str, Covered] = {}
    kept = []
    for part in parts:
        numbers = np.full(len(part.files), -1, np.int32)
        for number, file in enumerate(part.files):
            if file.path not in files and is_wanted(file.path):
                numbers[number], files[file.path] = len(files), file
        entries = part.entries[numbers[part.entries["file"]] >= 0]
        entries["file"] = numbers[entries["file"]]
        kept.append(entries)
    return Keys(list(files.values()), np.concatenate(kept))


def encode(keys: Keys) -> tuple[str, bytes]:
    """A key file's name and bytes. Two writers of the same keys make the same file."""
    entries = keys.entries.take(np.argsort(keys.entries["key"], kind="stable"))
    words = np.zeros(len(entries) // _KEYS_PER_WORD | 1, "<u8")
    np.bitwise_or.at(words, entries["key"] % len(words), filter_bits(entries["key"]))
    body = entries.view(np.uint8).data
    first_keys = entries["key"][::_PAGE_ENTRIES].tolist()
    head = msgspec.msgpack.encode(
        _Head(keys.files, len(entries), first_keys, _checksums(body), words.tobytes())
    )
    return f"{len(head)}_{xxhash.xxh3_64_hexdigest(head)}.keys", head + body


def _checksums(body: bytes | memoryview) -> list[int]:
    view, starts = memoryview(body), range(0, len(body), _PAGE_BYTES)
    return [xxhash.xxh3_64_intdigest(view[start : start + _PAGE_BYTES]) for start in starts]


def _integers(array: NDArray[Any]) -> Sequence[int]:
    """A view that gives Python's own integers, far more quickly than an array does."""
    return np.ascontiguousarray(array, np.uint64).data.cast("B").cast("Q")
