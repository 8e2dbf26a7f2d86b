"""The rows that a person has left out of exports, found by their pictures' content."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from caption_assets.store.edits import Exclusion
from caption_assets.store.records import Record, content_hash, content_hashes
from caption_assets.store.snapshot import Snapshot


class Copies:
    """Finds all the rows that show given pictures. Any thread may ask.

    The first search reads every row's hash. It keeps four bytes of each, so that later searches
    read only the chunks that have changed or that may hold such a row.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._known: dict[str, tuple[int, NDArray[np.uint32]]] = {}

    def keys_of(self, contents: Collection[str]) -> dict[str, list[str]]:
        """The keys of each picture's rows, in source order."""
        found: dict[str, list[str]] = {content: [] for content in contents}
        for content, key in self._candidates(np.sort(_short(contents))) if contents else ():
            if content in found:
                found[content].append(key)
        return found

    def _candidates(self, wanted: NDArray[np.uint32]) -> Iterator[tuple[str | None, str]]:
        for chunk, files in self._snapshot.stored():
            version = hash(tuple(file.path for file in files))
            if (known := self._known.get(chunk.partition)) and known[0] == version:
                nearest = wanted.take(np.searchsorted(wanted, known[1]), mode="clip")
                if not (nearest == known[1]).any():
                    continue
            records = self._snapshot.results.table(chunk, ("key", "pictures"), files)
            contents = content_hashes(records["pictures"])
            self._known[chunk.partition] = version, _short(contents)
            yield from zip(contents, records["key"].to_pylist(), strict=True)


def _short(contents: Collection[str | None]) -> NDArray[np.uint32]:
    return np.fromiter(map(hash, contents), np.int64, len(contents)).astype(np.uint32)


class LeftOut:
    """Says which rows are left out. A picture stays out under any name, but for copies kept."""

    def __init__(self, marks: Mapping[str, Exclusion], copies: Copies) -> None:
        self.marks = marks
        self._copies = copies

    def has(self, record: Record) -> bool:
        return bool(self.marks) and self.covers(content_hash(record.pictures), record.key)

    def covers(self, content: str | None, key: str) -> bool:
        mark = self.marks.get(content or "")
        if mark is None or key in mark.kept:
            return False
        return not mark.kept or key in mark.keys or (content, key) not in self._renamed_kept

    @cached_property
    def _renamed_kept(self) -> set[tuple[str, str]]:
        """For each kept copy whose name is gone, a copy with a new name is kept in its place."""
        partly = {content: mark for content, mark in self.marks.items() if mark.kept}
        found = set()
        for content, keys in self._copies.keys_of(partly).items():
            mark = partly[content]
            new = [key for key in keys if key not in (*mark.keys, *mark.kept)]
            found |= {(content, key) for key in new[: len(set(mark.kept).difference(keys))]}
        return found
