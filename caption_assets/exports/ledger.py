"""The ledger of the files that exports wrote to a target, which tells them from a person's.

It covers tables, tars and copied pictures. Sidecars have theirs in `store/sidecars.py`. Ledgers are
kept in the store, beside the datasets: the target gains no file, and a deleted cache loses nothing.
Losing one is safe, since every file that differs then counts as a person's.
"""

import gzip
import io
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from caption_assets.digests import digest
from caption_assets.errors import StoreError
from caption_assets.sources import names
from caption_assets.store.datasets import Dataset, Store
from caption_assets.store.sidecars import Note, mark, whole_file_mark

FOLDER = ".exports"
PICTURES = "pictures"
"""The kind of ledger for the pictures that are copied beside sidecars."""
REMOTE_LEDGER = ".caption-assets.json"
"""A target on the Hub or in a bucket keeps its own ledger, under this name."""
_FIRST_RELEASE = "sidecars-"
_ENDING = ".jsonl.gz"
_HASHED = "/"
"""Starts the hash that stands in for a name. No real name starts so, as names are relative."""


class Written(NamedTuple):
    """One file of an export."""

    name: str
    hash: str
    dataset: str
    version: str = ""
    """Stands for all that it was made from, where a format can tell that before writing it."""

    @property
    def is_nameless(self) -> bool:
        return self.name.startswith(_HASHED)

    def nameless(self) -> "Written":
        return self._replace(name=_hashed(self.name))


class FileLedger:
    """One target's files. While one is being replaced, it has both its old entry and its new."""

    def __init__(self, store: Store, kind: str, target: Path) -> None:
        self._store = store
        self._kind = kind
        self._paths = [f"{FOLDER}/{kind}-{id}{_ENDING}" for id in target_ids(store, target)]
        # An unnamed database spills to disk, so memory does not grow with the number of files.
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE files (name, hash, entry, own, PRIMARY KEY (name, hash))")
        self._is_new = not any(self._load(path, own=True) for path in self._paths)

    def close(self) -> None:
        self._db.close()

    def about(self, name: str) -> list[Written]:
        """A target that has no ledger may be one that was moved, so the others are asked.

        They are not asked about a picture: a person's own has the same bytes as our copy of it.
        """
        is_picture = names.is_row(name, "all")
        if self._is_new and not is_picture:
            self._is_new = False
            for path in _ledgers(self._store, f"{self._kind}-"):
                self._load(path, own=False)
        query = "SELECT entry FROM files WHERE name = ? AND (own OR NOT ?)"
        found = self._db.execute(query, [_hashed(name), is_picture])
        return [Written(*json.loads(entry)) for (entry,) in found]

    def owners(self, name: str, hash: str) -> set[str]:
        """The datasets that wrote this very file."""
        return {written.dataset for written in self.about(name) if written.hash == hash}

    def __iter__(self) -> Iterator[Written]:
        for (entry,) in self._db.execute("SELECT entry FROM files WHERE own"):
            yield Written(*json.loads(entry))

    def add(self, written: Written, *, own: bool = True) -> None:
        self._db.execute(
            f"INSERT OR {'REPLACE' if own else 'IGNORE'} INTO files VALUES (?, ?, ?, ?)",
            (_hashed(written.name), written.hash, json.dumps(written), own),
        )

    def forget(self, name: str, *, but: str = "") -> None:
        self._db.execute("DELETE FROM files WHERE name = ? AND hash <> ?", (_hashed(name), but))

    def save(self) -> None:
        _write(self._store, self._paths[0], self)
        self._store.storage.delete(self._paths[1:])

    def _load(self, path: str, *, own: bool) -> bool:
        found = False
        for entry in _read(self._store, path):
            self.add(Written(*entry[:4]), own=own)
            found = True
        return found or (own and path in _ledgers(self._store, self._kind))


def target_ids(store: Store, target: Path) -> list[str]:
    """What stands for a target in ledgers: the id to write, then any other to recognise.

    A target in the folder that holds the store goes by its path from there, so that the two can
    be moved or copied together. Version 0.1.0 knew every target by its absolute path.
    """
    real = Path(os.path.realpath(target))
    project = Path(os.path.realpath(store.location)).parent
    if "://" in store.location or not real.is_relative_to(project):
        return [digest(str(real))]
    return [digest(real.relative_to(project).as_posix()), digest(str(real))]


def rewrite_entries(dataset: Dataset, change: Callable[[Written], Written | None]) -> None:
    """Change each entry of one dataset, in every target's ledger. None deletes the entry."""
    store = dataset.store
    for path in _ledgers(store):
        before = [Written(*entry[:4]) for entry in _read(store, path)]
        after = [change(one) if one.dataset == dataset.name else one for one in before]
        if not any(after):
            store.storage.delete([path])
        elif after != before:
            _write(store, path, filter(None, after))


def migrate_sidecar_entries(store: Store) -> None:
    """Move the sidecars that version 0.1.0 listed here into their datasets' own ledgers.

    Each step can be repeated, so an interruption loses nothing. A read-only store stays as it is.
    """
    for path in _ledgers(store, _FIRST_RELEASE):
        target = path.removeprefix(f"{FOLDER}/{_FIRST_RELEASE}").removesuffix(_ENDING)
        pictures: list[Written] = []
        notes: dict[str, list[Note]] = {}
        for name, hash, dataset, prefix, suffix in _read(store, path):
            if names.is_picture(name):
                pictures.append(Written(name, hash, dataset))
                continue
            stem = names.stem(name)
            note = Note(target, mark(stem), name[len(stem) :], whole_file_mark(hash))
            notes.setdefault(dataset, []).append(note._replace(prefix=prefix, suffix=suffix))
        with suppress(StoreError):
            for dataset in filter(store.has, notes):
                store.dataset(dataset).sidecars.add(notes[dataset])
            if pictures:
                _write(store, f"{FOLDER}/{PICTURES}-{target}{_ENDING}", pictures)
            store.storage.delete([path])


def _ledgers(store: Store, start: str = "") -> list[str]:
    found = store.storage.files(FOLDER, lambda n: n.startswith(start) and n.endswith(_ENDING))
    return [f"{FOLDER}/{file.name}" for file in found]


def _read(store: Store, path: str) -> Iterator[list[str]]:
    with (
        suppress(FileNotFoundError, gzip.BadGzipFile, zlib.error, EOFError, ValueError),
        gzip.open(io.BytesIO(store.storage.read(path))) as file,
    ):
        yield from map(json.loads, file)


def _write(store: Store, path: str, entries: Iterable[Written]) -> None:
    buffer = io.BytesIO()
    with gzip.open(buffer, "wt", compresslevel=1, encoding="ascii") as file:
        file.writelines(f"{json.dumps(entry)}\n" for entry in entries)
    store.storage.write(path, buffer.getvalue())


def _hashed(name: str) -> str:
    return name if name.startswith(_HASHED) else _HASHED + bytes_hash(os.fsencode(name))


def bytes_hash(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def file_hash(path: Path) -> str:
    hash = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            hash.update(block)
    return hash.hexdigest()
