"""What one run's reads of a remote source share: a way to cancel them, and what they fetched."""

import shutil
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import BinaryIO

from caption_assets.errors import RowError
from caption_assets.host import cache_folder
from caption_assets.sources import names
from caption_assets.sources.base import ClipFile, FileRef
from caption_assets.sources.clips.files import Spool, in_tree
from caption_assets.sources.formats import SourceFile, Tree
from caption_assets.sources.trees.base import FileTree

MOST_COPIED_BYTES = 2 << 30
"""A larger archive is fetched to be counted, and again for its rows."""
_MOST_COPIES = 4


class Downloads:
    """Counting an archive's rows takes all of it, so a copy is kept until its rows are read.

    The copies are temporary files with no name, which even a killed run does not leave behind.
    """

    def __init__(self, sidecars: Sequence[SourceFile] | None = None) -> None:
        """`sidecars` are all that the source has, if it has just been listed."""
        self.cancelled: Future[None] = Future()
        self._copies: dict[SourceFile, _Copy] = {}
        self._sidecars = None if sidecars is None else frozenset(file.path for file in sidecars)
        self._copies_lock, self._sidecars_lock = threading.Lock(), threading.Lock()

    def copy(self, tree: FileTree, file: SourceFile) -> Tree:
        """Fetch the file, and return a tree that reads the copy. With no room, return `tree`."""
        try:
            if file.size > min(MOST_COPIED_BYTES, shutil.disk_usage(cache_folder()).free // 8):
                return tree
            copy = _Copy(tree, Spool(in_tree(tree, file).pieces()))
        except (OSError, RowError):
            return tree
        with self._copies_lock:
            self._copies[file] = copy
            if len(self._copies) > _MOST_COPIES:  # Another run has taken the oldest one's rows.
                del self._copies[next(iter(self._copies))]
        return copy

    def take_copy(self, file: SourceFile) -> Tree | None:
        """The copy is deleted when the caller lets go of it."""
        with self._copies_lock:
            return self._copies.pop(file, None)

    def sidecars(self, tree: FileTree, *, may_list: bool) -> frozenset[str] | None:
        """The paths of the tree's text sidecars, if they are known. It is listed at most once."""
        with self._sidecars_lock:
            if self._sidecars is None and may_list:
                self._sidecars = tree.paths_ending(names.SIDECAR_SUFFIXES)
            return self._sidecars

    def close(self) -> None:
        self.cancelled.set_result(None)
        with self._copies_lock:
            self._copies.clear()


class _Copy:
    """A tree of one file, which is on this machine's disk. Several threads may read it."""

    local = True

    def __init__(self, tree: FileTree, data: Spool) -> None:
        self._tree, self._data = tree, data

    def open(self, file: SourceFile) -> BinaryIO:
        return self._data.open()

    def picture(self, table: SourceFile, reference: str) -> FileRef:
        return self._tree.picture(table, reference)

    def clip(self, table: SourceFile, reference: str) -> ClipFile:
        return self._tree.clip(table, reference)
