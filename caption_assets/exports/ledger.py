"""What exports have written to a target, so that a file of ours can be told from a person's.

Ledgers are kept in the store, beside the datasets: the target gains no file, and a deleted cache
loses nothing. Losing one is safe, since every file that differs then counts as a person's.
"""

import gzip
import io
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from caption_assets.digests import digest
from caption_assets.store.datasets import Store

FOLDER = ".exports"


class Written(NamedTuple):
    name: str
    hash: str
    dataset: str
    prefix: str
    suffix: str


class Ledger:
    """While files are being replaced, a name has both its old entry and its new one."""

    def __init__(self, store: Store, kind: str, target: Path) -> None:
        self._storage = store.storage
        self._kind = kind
        self._path = f"{FOLDER}/{kind}-{digest(os.path.realpath(target))}.jsonl.gz"
        # An unnamed database spills to disk, so memory does not grow with the number of files.
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE files (name, hash, entry, own, PRIMARY KEY (name, hash))")
        self._is_new = not self._load(self._path, own=True)

    def close(self) -> None:
        self._db.close()

    def about(self, name: str) -> list[Written]:
        """A target that has no ledger may be one that was moved, so the others are asked."""
        if self._is_new:
            self._is_new = False
            for other in self._storage.files(FOLDER, lambda n: n.startswith(f"{self._kind}-")):
                self._load(f"{FOLDER}/{other.name}", own=False)
        found = self._db.execute("SELECT entry FROM files WHERE name = ?", [os.fsencode(name)])
        return [Written(*json.loads(entry)) for (entry,) in found]

    def holds(self, name: str, hash: str) -> bool:
        return any(written.hash == hash for written in self.about(name))

    def __iter__(self) -> Iterator[Written]:
        for (entry,) in self._db.execute("SELECT entry FROM files WHERE own"):
            yield Written(*json.loads(entry))

    def add(self, written: Written, *, own: bool = True) -> None:
        self._db.execute(
            f"INSERT OR {'REPLACE' if own else 'IGNORE'} INTO files VALUES (?, ?, ?, ?)",
            (os.fsencode(written.name), written.hash, json.dumps(written), own),
        )

    def forget(self, name: str, *, but: str = "") -> None:
        self._db.execute("DELETE FROM files WHERE name = ? AND hash <> ?", (os.fsencode(name), but))

    def save(self) -> None:
        buffer = io.BytesIO()
        with gzip.open(buffer, "wt", compresslevel=1, encoding="ascii") as file:
            found = self._db.execute("SELECT entry FROM files WHERE own")
            file.writelines(f"{entry}\n" for (entry,) in found)
        self._storage.write(self._path, buffer.getvalue())

    def _load(self, path: str, *, own: bool) -> bool:
        with suppress(FileNotFoundError, gzip.BadGzipFile, zlib.error, EOFError, ValueError):
            with gzip.open(io.BytesIO(self._storage.read(path))) as file:
                for line in file:
                    self.add(Written(*json.loads(line)), own=own)
            return True
        return False


def bytes_hash(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def file_hash(path: Path) -> str:
    hash = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            hash.update(block)
    return hash.hexdigest()
