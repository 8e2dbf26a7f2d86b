"""Manifests' bulky parts, such as file lists and offsets, named by their content."""

import hashlib
from collections.abc import Callable

from caption_assets.errors import StoreError
from caption_assets.store.storage import Storage


class StoredBlobs:
    """One dataset's blobs. `rescan_command` gives the command that makes them anew."""

    def __init__(self, storage: Storage, rescan_command: Callable[[], str]) -> None:
        self.storage = storage
        self._rescan_command = rescan_command
        self._unsaved: dict[str, bytes] | None = None

    def keep_in_memory(self) -> None:
        """From now on write nothing, for a look at a source that must leave the store as it is."""
        self._unsaved = {}

    def put(self, data: bytes) -> str:
        name = _name(data)
        if self._unsaved is None:
            self.storage.write(name, data)
        else:
            self._unsaved[name] = data
        return name

    def get(self, name: str) -> bytes:
        if self._unsaved and name in self._unsaved:
            return self._unsaved[name]
        data = self.storage.read_if_present(name) or b""
        if _name(data) != name:
            raise StoreError(
                f"{self.storage.root}/{name} is missing or damaged. Restore it from a backup, or "
                f"run `{self._rescan_command()}` to list the source anew; captions are kept."
            )
        return data


def _name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
