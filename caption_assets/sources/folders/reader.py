"""Reads the rows of one batch of loose pictures."""

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from caption_assets.errors import RowError
from caption_assets.sources import names
from caption_assets.sources.base import Blobs, Clip, FileRef, Picture, Row, Shard
from caption_assets.sources.clips.files import as_row_errors, in_tree
from caption_assets.sources.clips.spans import as_scene, as_span
from caption_assets.sources.downloads import Downloads
from caption_assets.sources.folders import batches, sidecars
from caption_assets.sources.trees.base import FileTree, check_size

_THREADS = 64
_ROWS_AHEAD = 256
_PICTURES_LISTED_FOR_A_ROW = 50
"""Listing this many names costs about as much as asking for the sidecars of one row."""


class FolderReader:
    """A ShardReader that reads each row's sidecar at once, and its pictures on demand."""

    def __init__(
        self,
        tree: FileTree,
        shard: Shard,
        blobs: Blobs,
        downloads: Downloads | None = None,
        source_rows: int = 0,
    ) -> None:
        """With `downloads`, a small enough source is listed, to learn which sidecars it has."""
        self._tree, self._downloads, self._source_rows = tree, downloads, source_rows
        self._entries = batches.load(shard, blobs)
        usual = (*names.SIDECAR_SUFFIXES, ".TXT") if tree.local else names.SIDECAR_SUFFIXES
        self._suffixes = shard.details.get("sidecars", usual)
        self._whole_names = shard.details.get("whole_names", False)
        self._media = shard.media

    def read(self, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        asks = bool(self._suffixes) and not self._tree.local
        listed = self._listed_sidecars(len(rows)) if asks else None
        row = functools.partial(self._row, with_pictures=pictures, listed=listed)
        if not asks or listed == frozenset():
            yield from map(row, rows)
            return
        with ThreadPoolExecutor(_THREADS) as pool:
            for start in range(0, len(rows), _ROWS_AHEAD):
                yield from pool.map(row, rows[start : start + _ROWS_AHEAD])

    def close(self) -> None:
        self._entries = []

    def _listed_sidecars(self, rows: int) -> frozenset[str] | None:
        is_cheaper = self._source_rows <= rows * _PICTURES_LISTED_FOR_A_ROW
        may_list = is_cheaper and self._tree.can_list and not self._tree.pinned
        return self._downloads.sidecars(self._tree, may_list=may_list) if self._downloads else None

    def _row(self, index: int, with_pictures: bool, listed: frozenset[str] | None) -> Row:
        entry = self._entries[index]
        first = entry.pictures[0]
        metadata = msgspec.json.decode(entry.metadata)
        text, flags = sidecars.read_text(
            self._tree, entry.pictures, self._suffixes, self._whole_names, listed
        )
        metadata["txt"] = metadata.get("txt") if text is None else text
        row = Row(index, first.path, metadata=metadata, raw_key=first.raw, flags=flags)
        if entry.problem:
            row.problem = RowError(*entry.problem)
        elif with_pictures:
            row.set_pictures([self._picture(picture) for picture in entry.pictures])
        if not entry.span:
            return row
        return (
            as_scene(row, entry.span, entry.scenes == 1)
            if entry.scenes
            else as_span(row, entry.span)
        )

    def _picture(self, picture: batches.ListedFile) -> Picture:
        if names.is_clip(picture.path, self._media):
            return Clip(in_tree(self._tree, picture.file))
        return FileRef(functools.partial(_load, self._tree, picture), picture.size)


def _load(tree: FileTree, picture: batches.ListedFile) -> bytes:
    check_size(picture.path, picture.size)
    with as_row_errors():
        return tree.read(picture.file)
