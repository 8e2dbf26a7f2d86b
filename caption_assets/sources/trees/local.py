"""A folder on this machine."""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from caption_assets.errors import RowError, SourceError
from caption_assets.host import is_windows
from caption_assets.sources import names
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.trees.base import (
    FileChanged,
    FileTree,
    OutsideFolder,
    T,
    Walk,
    range_file,
    system_path,
)


class Unreadable(SourceError):
    """The system refused one file or folder."""


class LocalTree(FileTree):
    """Files under a local folder. Links are followed."""

    local = True

    def __init__(self, root: str) -> None:
        super().__init__(os.path.abspath(os.path.expanduser(root)))

    def walk(self, folder: str, walk: Walk) -> Iterator[SourceFile]:
        start = os.path.realpath(os.path.join(self.root, folder))
        ignored = {os.path.realpath(path) for path in walk.ignore} - {start}
        # A link to a folder above the source is a loop too.
        seen = {str(parent) for parent in Path(start).parents}
        waiting = deque([(folder, start)])
        while waiting:
            folder, real = waiting.popleft()
            if real in seen or real in ignored:
                continue
            seen.add(real)
            for entry in self._entries(folder, real):
                path = f"{folder}/{entry.name}" if folder else entry.name
                if (status := self._status(entry, path, walk)) is None:
                    continue
                if stat.S_ISREG(status.st_mode) and entry.path not in ignored:
                    yield _file(path, status)
                elif (
                    stat.S_ISDIR(status.st_mode) and walk.enter(path) and not walk.hides(f"{path}/")
                ):
                    # Links wait until last, so that a folder goes by its real name if it has one.
                    queue = waiting.append if entry.is_symlink() else waiting.appendleft
                    queue((path, os.path.realpath(entry.path)))

    def _entries(self, folder: str, real: str) -> list[os.DirEntry[str]]:
        with self._reading(folder), os.scandir(real) as entries:
            shown = [entry for entry in entries if not names.is_hidden(entry.name)]
        return sorted(shown, key=lambda entry: entry.name)

    def _status(self, entry: os.DirEntry[str], path: str, walk: Walk) -> os.stat_result | None:
        try:
            # A Windows folder's own record of a file can be out of date, and has no inode.
            return os.stat(entry.path) if is_windows() else entry.stat()
        except OSError as error:
            if entry.is_symlink():
                walk.broken_links.append(names.as_text(path)[0])
            elif not isinstance(error, FileNotFoundError):
                raise self._unreadable(path, error) from error
            return None

    def stat(self, path: str) -> SourceFile | None:
        full = os.path.join(self.root, path)
        if not os.path.isfile(full):
            return None
        with self._reading(path):
            return _file(path, os.stat(full))

    def open(self, file: SourceFile) -> BinaryIO:
        with self._reading(file.path):
            handle = open(os.path.join(self.root, system_path(file)), "rb")  # noqa: SIM115

        def fetch(start: int, size: int) -> bytes:
            with self._reading(file.path):
                handle.seek(start)
                data = handle.read(size)
                # Checked after the read, so that bytes written in mid-read are never returned.
                if _version(os.fstat(handle.fileno())) != file.version:
                    raise FileChanged(file.path)
            return data

        stream = range_file(file, fetch, handle.close)
        try:
            fetch(0, 0)
        except SourceError:
            stream.close()
            raise
        return stream

    def fetch(self, path: str, limit: int) -> bytes | None:
        full = os.path.join(self.root, path)
        if not os.path.isfile(full):
            return None
        with self._reading(path), open(full, "rb") as stream:
            return stream.read(min(limit, os.fstat(stream.fileno()).st_size))

    def look_inside(self, folder: str, reference: str, look: Callable[[str], T | None]) -> T | None:
        self._check_root()
        if "\0" in reference:
            return None
        given = os.path.join(self.root, folder)
        base = Path(os.path.realpath(given))
        path = Path(os.path.abspath(base / reference.removeprefix("file://")))
        # Resolving a path on another drive would already contact a Windows share.
        if path.drive not in (base.drive, Path(given).drive):
            raise OutsideFolder
        # A dataset can ship links too, so what counts is where the path really leads.
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(base):
            raise OutsideFolder
        try:
            return look(str(real))
        except Unreadable as error:
            raise RowError("file_unreadable", str(error), permanent=False) from error

    def _check_root(self) -> None:
        if not os.path.isdir(self.root):
            raise SourceError(f"There is no folder {self.root}. Check the path, or mount its disk.")

    def _unreadable(self, path: str, error: OSError) -> Unreadable:
        shown = names.as_text(os.path.normpath(os.path.join(self.root, path)))[0]
        return Unreadable(f"Cannot read {shown}: {error.strerror}. Allow it, or move it away.")

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            self._check_root()
            raise FileChanged(names.as_text(path)[0]) from error
        except OSError as error:
            raise self._unreadable(path, error) from error


def _version(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}"


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_ctime_ns}"


def _file(path: str, status: os.stat_result) -> SourceFile:
    text, raw = names.as_text(path)
    version, stamp = _version(status), stamp_of(status)
    return SourceFile(text, status.st_size, version, raw, status.st_mtime, stamp)
