"""The store's folder of datasets, and each dataset's settings and manifests."""

import difflib
import os
import re
from collections.abc import Callable
from typing import Any

import msgspec

from caption_assets.errors import UsageError
from caption_assets.settings.source import SourceSettings
from caption_assets.sources import open_shard
from caption_assets.sources.base import Listing, Shard, ShardReader
from caption_assets.store.blobs import StoredBlobs
from caption_assets.store.manifest import Manifest, decode_manifest
from caption_assets.store.sidecars import WithoutOurSidecars, WrittenSidecars
from caption_assets.store.storage import Storage, open_storage

STORE_VARIABLE = "CAPTION_ASSETS_STORE"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
_MANIFEST = re.compile(r"\d+\.json")


class Dataset:
    """One folder of the store. It exists once it has a manifest."""

    def __init__(self, store: "Store", name: str) -> None:
        self.store = store
        self.name = name
        self.storage: Storage = store.storage.child(name)
        self.blobs = StoredBlobs(self.storage.child("manifests/blobs"))
        self.sidecars = WrittenSidecars(self.storage)

    @property
    def settings_path(self) -> str:
        return f"{self.storage.root}/dataset.yaml"

    def saved_settings(self) -> dict[str, Any] | None:
        from caption_assets.settings.reading import read_yaml

        try:
            return read_yaml(self.storage.read("dataset.yaml"), self.settings_path)
        except FileNotFoundError:
            return None

    def save_settings(self, values: dict[str, Any]) -> None:
        # Dumping loses a person's comments and layout, so their version is kept beside it.
        saved = self.saved_settings()
        if saved and (present := self.storage.read("dataset.yaml")) != _as_yaml(saved):
            self.storage.write("dataset.yaml.old", present)
        self.storage.write("dataset.yaml", _as_yaml(values))

    def open_shard(
        self, source: SourceSettings, listing: Listing, shard: Shard, *, txt_matters: bool
    ) -> ShardReader:
        """`txt_matters` where a prompt or the filter reads sidecars."""
        reader = open_shard(source, listing, shard, self.blobs)
        return WithoutOurSidecars(reader, self.sidecars) if txt_matters else reader

    def manifest_numbers(self) -> list[int]:
        entries = self.storage.files("manifests", _MANIFEST.fullmatch)
        return sorted(int(entry.name.removesuffix(".json")) for entry in entries)

    def manifest(self, number: int) -> Manifest:
        path = _manifest_path(number)
        return decode_manifest(self.storage.read(path), f"{self.storage.root}/{path}")

    def latest_manifest(self) -> Manifest | None:
        numbers = self.manifest_numbers()
        return self.manifest(numbers[-1]) if numbers else None

    def commit(self, build: Callable[[Manifest | None], Manifest]) -> Manifest:
        """Put `build(latest)` in force, unless it is the same. A loser of a race builds again."""
        while True:
            latest = self.latest_manifest()
            draft = build(latest)
            if latest and msgspec.structs.replace(draft, number=latest.number) == latest:
                return latest
            draft = msgspec.structs.replace(draft, number=latest.number + 1 if latest else 1)
            if self.storage.create(_manifest_path(draft.number), msgspec.json.encode(draft)):
                return draft

    def forget_manifests_before(self, number: int) -> None:
        self.storage.delete(_manifest_path(n) for n in self.manifest_numbers() if n < number)


class Store:
    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        self.storage = open_storage(location or os.environ.get(STORE_VARIABLE) or "captions")
        self.location = self.storage.root

    def names(self) -> list[str]:
        return sorted(name for name in self.storage.folders("") if self.has(name))

    def has(self, name: str) -> bool:
        return bool(NAME.fullmatch(name) and Dataset(self, name).manifest_numbers())

    def close_to(self, text: str) -> str | None:
        """The dataset whose name this may be a misspelling of."""
        close = difflib.get_close_matches(text, self.names(), 1) if NAME.fullmatch(text) else []
        return close[0] if close else None

    def dataset(self, name: str) -> Dataset:
        """An existing dataset."""
        if self.has(name):
            return Dataset(self, name)
        if close := self.close_to(name):
            hint = f"Did you mean '{close}'?"
        elif names := self.names():
            hint = f"It has: {', '.join(names)}."
        else:
            hint = "Start one with `caption-assets run SOURCE`, or name a store with --store."
        raise UsageError(f"The store {self.location} has no dataset '{name}'. {hint}")


def _manifest_path(number: int) -> str:
    return f"manifests/{number:06}.json"


def _as_yaml(values: dict[str, Any]) -> bytes:
    import yaml

    heading = (
        "# Edit freely; the next `caption-assets run` or `add` puts it in force.\n"
        "# A flag that changes a setting rewrites this file, and keeps yours as dataset.yaml.old.\n"
    )
    text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=100)
    return (heading + text).encode()
