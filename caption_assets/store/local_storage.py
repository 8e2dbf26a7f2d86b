"""The store's files on a local disk or a shared file system such as NFS."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from caption_assets.host import replace_file
from caption_assets.store.storage import Storage, StoredFile

T = TypeVar("T")

_STALE_PAUSES = (0, 0.01, 0.1)
"""Seconds before each further try of a file that NFS calls stale."""


class LocalStorage(Storage):
    """A folder on a local disk or a shared file system."""

    commit_seconds = 2
    poll_seconds = 0.5
    threads = 2

    def files(self, folder: str, keep: Callable[[str], object] = bool) -> list[StoredFile]:
        found = []
        with self._explained("list", folder):
            for item in self._scan(folder):
                if keep(item.name):
                    with suppress(FileNotFoundError):
                        if self._retried_if_stale(item.is_file):
                            stat = self._retried_if_stale(item.stat)
                            found.append(StoredFile(item.name, stat.st_size, stat.st_mtime))
        return found

    def folders(self, folder: str) -> list[str]:
        found = []
        with self._explained("list", folder):
            for item in self._scan(folder):
                with suppress(FileNotFoundError):
                    if self._retried_if_stale(item.is_dir):
                        found.append(item.name)
        return found

    def _scan(self, folder: str) -> list[os.DirEntry[str]]:
        def scan() -> list[os.DirEntry[str]]:
            with os.scandir(f"{self.root}/{folder}") as items:
                return [item for item in items if not item.name.startswith(".")]

        with suppress(FileNotFoundError):
            return self._retried_if_stale(scan)
        return []

    def read(self, path: str) -> bytes:
        def read() -> bytes:
            # A buffer would only add system calls, and a first `status` reads thousands of files.
            with Path(self.root, path).open("rb", buffering=0) as file:
                return file.readall()

        with self._explained("read", path):
            return self._retried_if_stale(read)

    def read_start(self, path: str, size: int) -> bytes:
        return self.read_range(path, 0, size)

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        def read() -> bytes:
            with Path(self.root, path).open("rb") as file:
                file.seek(start)
                return file.read(stop - start)

        with self._explained("read", path):
            return self._retried_if_stale(read)

    def _retried_if_stale(self, operation: Callable[[], T]) -> T:
        """NFS gives ESTALE for a file that another host has replaced or deleted. A new try looks
        the name up again, and a name that stays stale is taken as absent."""
        for pause in (*_STALE_PAUSES, None):
            try:
                return operation()
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
            if pause:
                time.sleep(pause)
        # This raises if the whole mount is stale, which must not pass for an empty store.
        os.stat(self.root)
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))

    def write(self, path: str, data: bytes) -> None:
        with self._staged(path, data) as (draft, target):
            replace_file(draft, target)
            _sync_folder(target.parent)

    def create(self, path: str, data: bytes) -> bool:
        with self._staged(path, data) as (draft, target):
            try:
                os.link(draft, target)
            except FileExistsError:
                # NFS sends a link again if its reply is lost, and then reports our own file.
                if draft.stat().st_nlink == 1:
                    return False
            except OSError:
                if not _create_without_links(draft, target):
                    return False
            _sync_folder(target.parent)
            return True

    @contextmanager
    def _staged(self, path: str, data: bytes) -> Iterator[tuple[Path, Path]]:
        target = Path(self.root, path)
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        with self._explained("write", path):
            _make_folder(target.parent)
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    # Parts are deleted once their sealed file exists, so it must be on the disk.
                    os.fsync(file.fileno())
                yield draft, target
            finally:
                draft.unlink(missing_ok=True)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with self._explained("delete", path), suppress(FileNotFoundError):
                self._retried_if_stale(Path(self.root, path).unlink)

    def delete_folder(self, folder: str) -> None:
        with self._explained("delete", folder), suppress(FileNotFoundError):
            self._retried_if_stale(lambda: shutil.rmtree(Path(self.root, folder)))


def _make_folder(folder: Path) -> None:
    """Make the folder and its missing parents, and put each new name on the disk."""
    new = list(takewhile(lambda one: not one.is_dir(), [folder, *folder.parents]))
    if new:
        folder.mkdir(parents=True, exist_ok=True)
    for one in new:
        _sync_folder(one.parent)


def _sync_folder(folder: Path) -> None:
    """Put the folder's names on the disk. Until then, a power cut can lose a file that is whole."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Other errors come from Windows and some network shares, which cannot sync a folder.
        if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
            raise


def _create_without_links(draft: Path, target: Path) -> bool:
    """exFAT drives and some network shares have no hard links."""
    from filelock import FileLock

    with FileLock(target.with_name(".lock")):
        if target.exists():
            return False
        replace_file(draft, target)
        return True
