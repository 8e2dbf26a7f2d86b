"""A video's bytes, which are read a piece at a time and never held whole."""

import hashlib
import io
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

from caption_assets.errors import RowError
from caption_assets.host import cache_folder
from caption_assets.media.video import MAX_CLIP_BYTES
from caption_assets.sources.base import ClipFile
from caption_assets.sources.formats import SourceFile, Tree
from caption_assets.sources.trees.base import FileChanged, FileTree, expect, range_file
from caption_assets.sources.trees.local import Unreadable

PIECE_BYTES = 1 << 20


def check_size(size: int) -> None:
    if size > MAX_CLIP_BYTES:
        raise RowError("too_large", f"the limit for a video is {MAX_CLIP_BYTES >> 30} GiB")


def pieces_of(stream: BinaryIO) -> Iterator[bytes]:
    with stream:
        yield from iter(lambda: stream.read(PIECE_BYTES), b"")


def sha256_of(file: ClipFile) -> str:
    """Raises RowError for the file's own fault."""
    content = hashlib.sha256()
    with as_row_errors():
        for piece in file.pieces():
            content.update(piece)
    return content.hexdigest()


def in_memory(data: bytes) -> ClipFile:
    return ClipFile(lambda: pieces_of(io.BytesIO(data)), lambda: io.BytesIO(data))


def in_tree(tree: Tree, file: SourceFile, start: int = 0, size: int | None = None) -> ClipFile:
    """A file of the source, or the `size` bytes of an archive that are one."""
    length = file.size if size is None else size

    def open_part() -> BinaryIO:
        check_size(length)
        stream = tree.open(file)
        expect(stream, [(start, length)])

        def fetch(at: int, count: int) -> bytes:
            stream.seek(start + at)
            return stream.read(count)

        return range_file(SourceFile(file.path, length, file.version), fetch, stream.close)

    return _opened_by(open_part, tree.local, (file, start))


def named_by_table(tree: FileTree, table: SourceFile, reference: str) -> ClipFile:
    """The file that a cell names. It is looked for once, so every read is of one version."""
    found: list[tuple[FileTree, SourceFile]] = []

    def open_file() -> BinaryIO:
        if not found:
            found.append(tree.named_file(table, reference, lambda place, path: place.stat(path)))
        place, file = found[0]
        check_size(file.size)
        stream = place.open(file)
        expect(stream, [(0, file.size)])
        return stream

    is_local = tree.local and (tree.picture_root is None or tree.picture_root.local)
    return replace(_opened_by(open_file, is_local, (table, reference)), reference=reference)


def _opened_by(open_file: Callable[[], BinaryIO], is_local: bool, name: Hashable) -> ClipFile:
    return ClipFile(lambda: pieces_of(open_file()), open_file if is_local else None, name)


@contextmanager
def as_row_errors() -> Iterator[None]:
    """A file that has changed or is refused fails its row. A source out of reach stops the run."""
    try:
        yield
    except FileChanged as error:
        raise RowError("file_changed", str(error), permanent=False) from error
    except Unreadable as error:
        raise RowError("file_unreadable", str(error), permanent=False) from error


class Spool:
    """A copy of a video or an archive on this machine's disk, for a reader to seek in.

    It has no name, so it goes with the last reference to it, and with a process that is killed.
    """

    def __init__(self, pieces: Iterable[bytes] = ()) -> None:
        with self._explained():
            self._data = tempfile.TemporaryFile(buffering=0, dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, self._data.close)
        self._lock = threading.Lock()
        self._size = 0
        for piece in pieces:
            self.write(piece)

    def write(self, piece: bytes) -> None:
        self.write_at(self._size, piece)

    def write_at(self, start: int, piece: bytes) -> None:
        check_size(start + len(piece))
        rest = memoryview(piece)
        with self._lock, self._explained():
            self._data.seek(start)
            while rest:
                rest = rest[self._data.write(rest) :]
            self._size = max(self._size, start + len(piece))

    def clear(self) -> None:
        self._size = self._data.truncate(0)

    def open(self) -> BinaryIO:
        """Any number of these can be read at once."""
        return range_file(SourceFile("a copy", self._size, ""), self._read)

    def as_file(self) -> ClipFile:
        return _opened_by(self.open, True, None)

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._data.seek(start)
            return self._data.read(size)

    @staticmethod
    @contextmanager
    def _explained() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            detail = (
                f"the video cannot be copied to the cache ({error.strerror}); set "
                "CAPTION_ASSETS_CACHE to a folder with room"
            )
            raise RowError("no_room", detail, permanent=False, costs_attempt=False) from error
