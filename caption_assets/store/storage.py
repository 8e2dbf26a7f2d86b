"""The few file operations that the store needs, on a local folder or an object store."""

import copy
import errno
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from caption_assets.errors import StoreError, UsageError
from caption_assets.extras import install_line
from caption_assets.store.outages import Outages


class Entry(NamedTuple):
    name: str
    size: int
    modified: float
    """By the storage's own clock."""


class Storage(ABC):
    """Paths are relative and use `/`. An absent file is FileNotFoundError; other faults are
    StoreError."""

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

    @abstractmethod
    def files(self, folder: str, keep: Callable[[str], object] = bool) -> list[Entry]:
        """The files directly in a folder whose names `keep` accepts; none if it is absent."""

    @abstractmethod
    def folders(self, folder: str) -> list[str]: ...

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def read_start(self, path: str, size: int) -> bytes:
        """For a file that is not of our making, and so may be of any size."""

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
            if verb == "read" and isinstance(error, FileNotFoundError):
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
    errno.ENOSYS: "Choose a store that supports conditional writes (If-None-Match) with --store",
}


class LocalStorage(Storage):
    commit_seconds = 2
    poll_seconds = 0.5
    threads = 2

    def files(self, folder: str, keep: Callable[[str], object] = bool) -> list[Entry]:
        found = []
        for item in self._scan(folder):
            if keep(item.name) and item.is_file():
                with suppress(FileNotFoundError):
                    stat = item.stat()
                    found.append(Entry(item.name, stat.st_size, stat.st_mtime))
        return found

    def folders(self, folder: str) -> list[str]:
        return [item.name for item in self._scan(folder) if item.is_dir()]

    def _scan(self, folder: str) -> list[os.DirEntry[str]]:
        with (
            self._explained("list", folder),
            suppress(FileNotFoundError),
            os.scandir(f"{self.root}/{folder}") as items,
        ):
            return [item for item in items if not item.name.startswith(".")]
        return []

    def read(self, path: str) -> bytes:
        with self._explained("read", path):
            return Path(self.root, path).read_bytes()

    def read_start(self, path: str, size: int) -> bytes:
        with self._explained("read", path), Path(self.root, path).open("rb") as file:
            return file.read(size)

    def write(self, path: str, data: bytes) -> None:
        with self._staged(path, data) as (draft, target):
            draft.replace(target)
            _sync_folder(target.parent)

    def create(self, path: str, data: bytes) -> bool:
        with self._staged(path, data) as (draft, target):
            try:
                os.link(draft, target)
            except FileExistsError:
                return False
            except OSError:
                return _create_without_links(draft, target)
            return True

    @contextmanager
    def _staged(self, path: str, data: bytes) -> Iterator[tuple[Path, Path]]:
        target = Path(self.root, path)
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        with self._explained("write", path):
            target.parent.mkdir(parents=True, exist_ok=True)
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
            with self._explained("delete", path):
                Path(self.root, path).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        with self._explained("delete", folder), suppress(FileNotFoundError):
            shutil.rmtree(Path(self.root, folder))


def _sync_folder(folder: Path) -> None:
    """Or a power cut could keep the deletion of parts, and lose the name of their sealed file."""
    with suppress(OSError):  # Windows and some network shares cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _create_without_links(draft: Path, target: Path) -> bool:
    """exFAT drives and some network shares have no hard links."""
    from filelock import FileLock

    with FileLock(target.with_name(".lock")):
        if target.exists():
            return False
        draft.replace(target)
        return True


class ObjectStorage(Storage):
    """Any fsspec URL. Each back end has its own exception types, hence the wide nets."""

    commit_seconds = 30
    poll_seconds = 3
    threads = 16

    def __init__(self, root: str) -> None:
        import fsspec

        super().__init__(root)
        try:
            self._fs, self._base = fsspec.core.url_to_fs(root, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            extra = f" Run: {install_line('s3')}" if root.startswith("s3") else ""
            raise UsageError(f"Cannot open the store {root}: {error}.{extra}") from error
        self._outages = Outages(root)

    def child(self, path: str) -> Storage:
        child = copy.copy(self)
        child.root, child._base = f"{self.root}/{path}", f"{self._base}/{path}"
        return child

    def files(self, folder: str, keep: Callable[[str], object] = bool) -> list[Entry]:
        return [
            Entry(name, info["size"], _modified(info))
            for name, info in self._scan(folder)
            if info["type"] == "file" and keep(name)
        ]

    def folders(self, folder: str) -> list[str]:
        return [name for name, info in self._scan(folder) if info["type"] == "directory"]

    def _scan(self, folder: str) -> list[tuple[str, dict[str, Any]]]:
        base = f"{self._base}/{folder}".rstrip("/")
        with self._explained("list", folder, Exception), suppress(FileNotFoundError):
            listed = self._outages.call(self._fs.ls, base, detail=True)
            named = ((info["name"][len(base) :].strip("/"), info) for info in listed)
            return [(name, info) for name, info in named if name and not name.startswith(".")]
        return []

    def read(self, path: str) -> bytes:
        with self._explained("read", path, Exception):
            return bytes(self._outages.call(self._fs.cat_file, f"{self._base}/{path}"))

    def read_start(self, path: str, size: int) -> bytes:
        with self._explained("read", path, Exception):
            return bytes(self._outages.call(self._fs.head, f"{self._base}/{path}", size))

    def write(self, path: str, data: bytes) -> None:
        with self._explained("write", path, Exception):
            self._outages.call(self._fs.pipe_file, f"{self._base}/{path}", data)

    def create(self, path: str, data: bytes) -> bool:
        with self._explained("write", path, Exception):
            if self._outages.call(self._create, path, data):
                return True
        # A write whose reply was lost is sent again, and then loses to itself.
        with suppress(FileNotFoundError):
            return self.read(path) == data
        return False

    def _create(self, path: str, data: bytes) -> bool:
        try:
            self._fs.pipe_file(f"{self._base}/{path}", data, mode="create")
        except OSError as error:
            if _lost_the_race(error):
                return False
            raise
        return True

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with self._explained("delete", path, Exception), suppress(FileNotFoundError):
                self._outages.call(self._fs.rm_file, f"{self._base}/{path}")

    def delete_folder(self, folder: str) -> None:
        with self._explained("delete", folder, Exception), suppress(FileNotFoundError):
            self._outages.call(self._fs.rm, f"{self._base}/{folder}", recursive=True)


def _lost_the_race(error: OSError) -> bool:
    """s3fs raises FileExistsError only for AWS's own wording of a 412, and never for the 409 that
    AWS gives while another's write is under way."""
    reply = getattr(error.__cause__, "response", None)
    code = reply.get("Error", {}).get("Code") if isinstance(reply, dict) else None
    conflict = code in ("PreconditionFailed", "ConditionalRequestConflict")
    return conflict or isinstance(error, FileExistsError)


def _modified(info: dict[str, Any]) -> float:
    spellings = ("LastModified", "last_modified", "mtime", "created")
    moment: Any = next(filter(None, map(info.get, spellings)), 0)
    return float(moment if isinstance(moment, int | float) else moment.timestamp())


def open_storage(location: str | os.PathLike[str]) -> Storage:
    text = os.fspath(location).removeprefix("file://")
    if "://" not in text:
        return LocalStorage(os.path.abspath(os.path.expanduser(text)))
    if urlsplit(text).password or urlsplit(text).query:
        raise UsageError(
            "The store's URL holds credentials, which would reach logs. Remove them, and put "
            "them in the environment (for S3: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)."
        )
    return ObjectStorage(text.rstrip("/"))
