"""Chunks' tallies, kept so that counting does not read their result files again.

A tally holds for as long as its chunk's key and its files' names, sizes and times do. Runs leave
theirs in the store's `index/counts/`, and each host keeps those that it has used in its cache.
"""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
import xxhash

from caption_assets.errors import StoreError
from caption_assets.host import cache_folder
from caption_assets.store.chunks import Chunk
from caption_assets.store.local_storage import LocalStorage
from caption_assets.store.result_files import ResultFile
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.storage import StoredFile
from caption_assets.store.tally import Tally

FOLDER = "index/counts"
_MOST_FILES = 16

Counts = dict[tuple[str, int], tuple[int, Tally]]
"""By a chunk's shard and first row: its `signature` when it was counted, and its tally."""
_decode = msgspec.msgpack.Decoder(Counts).decode


def signature(chunk: Chunk, files: list[ResultFile]) -> int:
    facts = (chunk.partition, chunk.total, sorted(files))
    return xxhash.xxh3_64_intdigest(msgspec.msgpack.encode(facts))


def counted(chunk: Chunk, files: list[ResultFile], tally: Tally) -> Counts:
    return {(chunk.shard.id, chunk.start): (signature(chunk, files), tally)}


class TallyCache:
    """This host's tallies."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._name = f"tallies-{snapshot.manifest.recipe_id}.msgpack"
        self._id = snapshot.manifest.dataset_id
        self._entries: Counts = {}
        with suppress(OSError, msgspec.DecodeError):
            self._entries = _decode((cache_folder(self._id) / self._name).read_bytes())

    def get(self, chunk: Chunk, files: list[ResultFile]) -> Tally | None:
        entry = self._entries.get((chunk.shard.id, chunk.start))
        return entry[1] if entry and entry[0] == signature(chunk, files) else None

    def put(self, chunk: Chunk, files: list[ResultFile], tally: Tally) -> None:
        self._entries |= counted(chunk, files, tally)

    def save(self) -> None:
        with suppress(OSError, StoreError):
            storage = LocalStorage(str(cache_folder(self._id)))
            storage.write(self._name, msgspec.msgpack.encode(self._entries))


class SharedCounts:
    """The store's tallies. A file is named by its checksum, so writers never collide, and a tally
    that is lost only has to be counted again."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._storage = snapshot.dataset.storage
        self._folder = f"{FOLDER}/{snapshot.manifest.recipe_id}"

    def by_signature(self) -> Mapping[int, Tally]:
        found: dict[int, Tally] = {}
        read: set[str] = set()
        # The second listing finds the file into which others were merged during the first.
        while new := [file.name for file in self._listed() if file.name not in read]:
            read.update(new)
            loaded = list(map(self._load, new))
            found.update(entry for counts in loaded for entry in counts.values())
            if all(loaded):
                break
        return found

    def add(self, counts: Counts) -> None:
        """A store that cannot be written can still be counted."""
        with suppress(StoreError):
            if counts:
                self._write(counts)
                if len(files := self._listed()) > _MOST_FILES:
                    self._merge(files)

    def _merge(self, files: list[StoredFile]) -> None:
        """The largest file is left alone until the others together outweigh it."""
        largest = max(files, key=lambda file: file.size)
        if 2 * largest.size > sum(file.size for file in files):
            files.remove(largest)
        merged: Counts = {}
        for file in sorted(files, key=lambda file: file.modified):
            merged |= self._load(file.name)
        name = self._write(merged) if merged else None
        self._storage.delete(f"{self._folder}/{file.name}" for file in files if file.name != name)

    def _listed(self) -> list[StoredFile]:
        return self._storage.files(self._folder, str.isalnum)

    def _write(self, counts: Counts) -> str:
        data = msgspec.msgpack.encode(counts)
        name = xxhash.xxh3_64_hexdigest(data)
        self._storage.write(f"{self._folder}/{name}", data)
        return name

    def _load(self, name: str) -> Counts:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            data = self._storage.read(f"{self._folder}/{name}")
            if xxhash.xxh3_64_hexdigest(data) == name:
                return _decode(data)
        return {}
