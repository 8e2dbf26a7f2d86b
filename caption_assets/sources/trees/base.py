"""What all trees share."""

import io
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, TypeVar, cast

from caption_assets.errors import RowError, SourceError
from caption_assets.media.image import MAX_PICTURE_BYTES
from caption_assets.sources import clutter, names
from caption_assets.sources.base import ClipFile, FileRef
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.trees.prefetch import ByteRange, Prefetcher

T = TypeVar("T")

THREADS = 16
CANNOT_LIST_WEB = (
    "A web server's folders cannot be listed. "
    "Name a file, or several with braces, such as shard-{000..009}.tar."
)
_TYPICAL_PICTURE_BYTES = 500_000


class FileChanged(SourceError):
    """The source is within reach, but this file is gone or is no longer the listed one."""

    def __init__(self, path: str, advice: str = "") -> None:
        super().__init__(
            f"{path} has changed or gone since the source was listed. "
            f"Run again to bring the dataset up to date. {advice}".rstrip()
        )


class OutsideFolder(Exception):
    """A table's cell names a file that the table has no right to."""


@dataclass
class Walk:
    """The bounds of one listing, and what it could not follow."""

    ignore: Sequence[str] = ()
    enter: Callable[[str], bool] = lambda folder: True
    enters_bins: bool = False
    broken_links: list[str] = field(default_factory=list)
    bins: set[str] = field(default_factory=set)
    """The recycle bins and the like that were passed over."""

    def hides(self, path: str) -> bool:
        """Whether to pass over a file. The path of a folder ends in a slash."""
        if names.is_hidden(path):
            return True
        if self.enters_bins or not clutter.is_in_bin(path):
            return False
        self.bins.add(names.as_text(next(filter(clutter.is_bin, path.split("/"))))[0])
        return True


class FileTree(ABC):
    """Lists and reads the files under one root. Each kind of location has a subclass."""

    local = False
    pinned = False
    """Whether the files under this root can never change."""
    can_list = True
    picture_root: "FileTree | None" = None

    def __init__(self, root: str) -> None:
        self.root = root
        self.cancelled: Future[None] = Future()
        """Once it has a result, reads of open remote files stop waiting and raise SourceError."""

    @abstractmethod
    def walk(self, folder: str, walk: Walk) -> Iterator[SourceFile]:
        """Every file under `folder` that is not hidden, in any order."""

    def paths_ending(self, suffixes: tuple[str, ...]) -> frozenset[str]:
        """The paths of all such files, in recycle bins too."""
        paths = (file.path for file in self.walk("", Walk(enters_bins=True)))
        return frozenset(path for path in paths if path.endswith(suffixes))

    @abstractmethod
    def stat(self, path: str) -> SourceFile | None:
        """None for a folder, or for nothing."""

    @abstractmethod
    def open(self, file: SourceFile) -> BinaryIO: ...

    @abstractmethod
    def fetch(self, path: str, limit: int) -> bytes | None:
        """Up to `limit` bytes of whatever file is at `path` now, or None if there is none."""

    def read(self, file: SourceFile, limit: int = -1) -> bytes:
        with self.open(file) as stream:
            return stream.read(limit)

    def look_inside(self, folder: str, reference: str, look: Callable[[str], T | None]) -> T | None:
        """Call `look` with the path that a dataset wrote, which must stay inside `folder`."""
        relative = reference.removeprefix(f"{self.root}/")
        path = posixpath.normpath(posixpath.join(folder if relative == reference else "", relative))
        if "://" in relative or path.startswith(("/", "../")) or path == "..":
            raise OutsideFolder
        if folder and not path.startswith(f"{folder}/"):
            raise OutsideFolder
        return look(path)

    def picture(self, table: SourceFile, reference: str) -> FileRef:
        return FileRef(lambda: self._load(table, reference), _TYPICAL_PICTURE_BYTES, reference)

    def clip(self, table: SourceFile, reference: str) -> ClipFile:
        from caption_assets.sources.clips.files import named_by_table

        return named_by_table(self, table, reference)

    def _places(self, table: SourceFile) -> list[tuple["FileTree", str]]:
        places: list[tuple[FileTree, str]] = [(self, posixpath.dirname(system_path(table)))]
        if self.picture_root:
            places.insert(0, (self.picture_root, ""))
        return places

    def _load(self, table: SourceFile, reference: str) -> bytes:
        _, data = self.named_file(
            table, reference, lambda tree, path: tree.fetch(path, MAX_PICTURE_BYTES + 1)
        )
        check_size(reference, len(data))
        return data

    def named_file(
        self, table: SourceFile, reference: str, look: "Callable[[FileTree, str], T | None]"
    ) -> "tuple[FileTree, T]":
        """What `look` finds at the first place that a table's cell may mean, and in which tree."""
        allowed = False
        for tree, folder in self._places(table):
            for spelling in dict.fromkeys([reference, reference.strip().replace("\\", "/")]):
                try:
                    found = tree.look_inside(folder, spelling, partial(look, tree))
                except OutsideFolder:
                    continue
                allowed = True
                if found is not None:
                    return tree, found
        if allowed:
            raise RowError("file_not_found", f"{table.path} names {reference}, which is not there")
        raise RowError(
            "path_not_allowed",
            f"{reference} is outside the folder of {table.path}; "
            "set source.picture_root to the folder that holds the pictures",
        )


def system_path(file: SourceFile) -> str:
    """The path as the system spells it, which need not be valid text."""
    return file.raw.decode(errors="surrogateescape") if file.raw else file.path


def check_size(name: str, size: int) -> None:
    if size > MAX_PICTURE_BYTES:
        raise RowError("too_large", f"{name} is over the limit of {MAX_PICTURE_BYTES:,} bytes")


class _RangeFile(io.RawIOBase):
    """A seekable file over a function that fetches a range of bytes."""

    def __init__(
        self, file: SourceFile, fetch: Callable[[int, int], bytes], close: Callable[[], None]
    ) -> None:
        self._file, self._fetch, self._close = file, fetch, close
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._file.size)[whence] + offset
        if position < 0:
            raise OSError(f"{self._file.path} is too short")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self._file.size - self._position
        size = left if size is None or size < 0 else min(size, left)
        if size <= 0:
            return b""
        data = self._fetch(self._position, size)
        if len(data) != size:
            raise FileChanged(self._file.path)
        self._position += size
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if not self.closed:
            self._close()
        super().close()


class _RemoteFile(_RangeFile):
    """A file whose reads can be announced, and are then fetched ahead."""

    def __init__(self, file: SourceFile, prefetcher: Prefetcher, close: Callable[[], None]) -> None:
        super().__init__(file, prefetcher.read, close)
        self.prefetcher, self.size = prefetcher, file.size

    def close(self) -> None:
        self.prefetcher.close()
        super().close()


def remote_file(
    file: SourceFile,
    fetch: Callable[[int, int], bytes],
    cancelled: Future[None],
    close: Callable[[], None] = lambda: None,
) -> BinaryIO:
    """Like `range_file`, but it heeds `expect`, and so calls `fetch` from several threads."""
    return cast(BinaryIO, _RemoteFile(file, Prefetcher(fetch, cancelled), close))


def expect(stream: object, spans: Iterable[ByteRange], needed: int | None = None) -> None:
    """Tell a remote file what will be read from it: see `Prefetcher`. Others need no telling."""
    if isinstance(stream, _RemoteFile):
        # A damaged file can point anywhere. The read itself reports that.
        inside = ((at, size) for at, size in spans if 0 <= at <= at + size <= stream.size)
        stream.prefetcher.expect(inside, needed)


def skip_to(stream: object, offset: int) -> None:
    """Tell a remote file that nothing before `offset` is expected any longer."""
    if isinstance(stream, _RemoteFile):
        stream.prefetcher.skip_to(offset)


def range_file(
    file: SourceFile, fetch: Callable[[int, int], bytes], close: Callable[[], None] = lambda: None
) -> BinaryIO:
    """A file with no buffer, on which each read is one call of `fetch(start, size)`."""
    return cast(BinaryIO, _RangeFile(file, fetch, close))
