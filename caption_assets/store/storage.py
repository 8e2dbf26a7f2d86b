"""The few file operations that the store needs, on a local folder or an object store."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import msgspec

from caption_assets.errors import StoreError

T = TypeVar("T")
R = TypeVar("R")


class StoredFile(NamedTuple):
    """A file in a listing."""

    name: str
    size: int
    modified: float
    """By the storage's own clock."""


class Storage(ABC):
    """A folder of the store, wherever it is kept.

    Paths are relative and use `/`. An absent file is FileNotFoundError, and other faults are
    StoreError.
    """

    commit_seconds: float
    """How often a chunk in progress commits a part."""
    poll_seconds: float
    """How often a waiting run looks at others' claims."""
    threads: int
    """How many files are worth reading at once."""

    def __init__(self, root: str) -> None:
        self.root = root

    def child(self, path: str) -> "Storage":
        return type(self)(f"{self.root}/{path}")

    def allows_several_writers(self) -> bool:
        return True

    @abstractmethod
    def files(self, folder: str, keep: Callable[[str], object] = bool) -> list[StoredFile]:
        """The files directly in a folder whose names `keep` accepts; none if it is absent."""

    @abstractmethod
    def folders(self, folder: str) -> list[str]: ...

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    def read_if_present(self, path: str) -> bytes | None:
        try:
            return self.read(path)
        except FileNotFoundError:
            return None

    def read_json(self, path: str, kind: type[T]) -> T | None:
        """None for a file that is absent or damaged."""
        try:
            return msgspec.json.decode(self.read(path), type=kind)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """`work` on each item, with as many at once as this storage is worth asking for."""
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(work, items))

    @abstractmethod
    def read_start(self, path: str, size: int) -> bytes:
        """For a file that is not of our making, and so may be of any size."""

    @abstractmethod
    def read_range(self, path: str, start: int, stop: int) -> bytes:
        """Fewer bytes where the file ends sooner."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Replace the file whole or not at all."""

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Write the file whole unless it exists. Of several who try at once with different
        bytes, one gets True."""

    @abstractmethod
    def delete(self, paths: Iterable[str]) -> None: ...

    @abstractmethod
    def delete_folder(self, folder: str) -> None: ...

    @contextmanager
    def _explained(self, verb: str, path: str, faults: type[Exception] = OSError) -> Iterator[None]:
        try:
            yield
        except faults as error:
            is_absent = verb == "read" and isinstance(error, FileNotFoundError)
            if is_absent or isinstance(error, StoreError):
                raise
            remedy = _REMEDIES.get(getattr(error, "errno", None), "Check the store")
            raise StoreError(
                f"Cannot {verb} {self.root}/{path}: {getattr(error, 'strerror', None) or error}. "
                f"{remedy}, then run the command again; nothing committed is lost."
            ) from error


_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some of your quota",
    errno.EACCES: "Make the store writable or choose another with --store",
    errno.EROFS: "Make the store writable or choose another with --store",
    errno.ESTALE: "Mount the store's file system again",
}
