"""Manifests' bulky parts, such as file lists and offsets, named by their content."""

import hashlib

from caption_assets.errors import StoreError
from caption_assets.store.storage import Storage


class StoredBlobs:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def put(self, data: bytes) -> str:
        name = _name(data)
        self.storage.write(name, data)
        return name

    def get(self, name: str) -> bytes:
        try:
            data = self.storage.read(name)
        except FileNotFoundError:
            data = b""
        if _name(data) != name:
            raise StoreError(
                f"{self.storage.root}/{name} is missing or damaged. Restore it from a backup, or "
                "run `caption-assets add NAME --rescan` to list the source anew; captions are kept."
            )
        return data


def _name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
