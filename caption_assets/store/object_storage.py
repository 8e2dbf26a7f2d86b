"""The store's files on S3, or on any other object store that fsspec can open."""

import copy
import threading
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from caption_assets.digests import digest
from caption_assets.errors import StoreError, UsageError
from caption_assets.extras import install_line
from caption_assets.store.exclusive import ExclusiveCreate
from caption_assets.store.outages import Outages
from caption_assets.store.storage import Storage, StoredFile

_PROBE = ".conditional-write-probe"
_ANNOUNCEMENTS = ".writers"
_ANNOUNCEMENT_SECONDS = 300
"""An older one was left by a writer that died. It outlasts the wait for a store's outage."""
_EXPORT_RECORDS = (".exports/", "sidecars/", "receipts/")
"""What `export` notes in the store. It needs no exclusive create, so exports work without one."""


class ObjectStorage(Storage):
    """A prefix of an fsspec URL. Back ends have exception types of their own: all are caught."""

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
        self._announcing = threading.Lock()
        probe = f"{self._base}/{_PROBE}"
        self._exclusive = ExclusiveCreate(
            root,
            type(self._fs).protocol,
            create_probe=lambda: self._outages.call(self._create, probe, b""),
            delete_probe=lambda: self._outages.call(self._fs.rm_file, probe),
        )

    def allows_several_writers(self) -> bool:
        with self._explained("write", "", Exception):
            return self._exclusive.is_available()

    def _probe_before_changing(self, path: str) -> None:
        if not path.startswith(_EXPORT_RECORDS):
            self.allows_several_writers()

    def child(self, path: str) -> Storage:
        child = copy.copy(self)
        child.root, child._base = f"{self.root}/{path}", f"{self._base}/{path}"
        return child

    def files(self, folder: str, keep: Callable[[str], object] = bool) -> list[StoredFile]:
        return [
            StoredFile(name, info["size"], _modified(info))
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

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        with self._explained("read", path, Exception):
            full_path = f"{self._base}/{path}"
            return bytes(self._outages.call(self._fs.cat_file, full_path, start=start, end=stop))

    def write(self, path: str, data: bytes) -> None:
        self._probe_before_changing(path)
        with self._explained("write", path, Exception):
            self._outages.call(self._fs.pipe_file, f"{self._base}/{path}", data)

    def create(self, path: str, data: bytes) -> bool:
        if not self.allows_several_writers():
            return self._create_as_only_writer(path, data)
        with self._explained("write", path, Exception):
            if self._outages.call(self._create, f"{self._base}/{path}", data):
                return True
        # A write whose reply was lost is sent again, and then loses to itself.
        with suppress(FileNotFoundError):
            return self.read(path) == data
        return False

    def _create_as_only_writer(self, path: str, data: bytes) -> bool:
        """Announce the write, look for others' announcements, and only then look and write.

        Of two writers who overlap, at least one sees the other and stops, so none is overwritten.
        """
        prefix = digest(path)
        name = f"{prefix}-{uuid.uuid4().hex}"
        with self._announcing:
            self.write(f"{_ANNOUNCEMENTS}/{name}", b"")
            try:
                listed = self.files(_ANNOUNCEMENTS, lambda other: other.startswith(prefix))
                now = max((entry.modified for entry in listed), default=0)
                if any(e.name != name and now - e.modified < _ANNOUNCEMENT_SECONDS for e in listed):
                    raise StoreError(
                        f"Another process is writing {self.root}/{path}, and this store takes one "
                        "writer at a time. Run the command again when it has finished. If it was "
                        f"killed, first delete {self.root}/{_ANNOUNCEMENTS}."
                    )
                with suppress(FileNotFoundError):
                    return self.read(path) == data
                self.write(path, data)
                return True
            finally:
                self.delete([f"{_ANNOUNCEMENTS}/{name}"])

    def _create(self, full_path: str, data: bytes) -> bool:
        try:
            self._fs.pipe_file(full_path, data, mode="create")
        except OSError as error:
            if _lost_the_race(error):
                return False
            raise
        return True

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._probe_before_changing(path)
            with self._explained("delete", path, Exception), suppress(FileNotFoundError):
                self._outages.call(self._fs.rm_file, f"{self._base}/{path}")

    def delete_folder(self, folder: str) -> None:
        self._probe_before_changing(folder)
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
