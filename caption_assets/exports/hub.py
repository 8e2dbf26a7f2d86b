"""Sharded Parquet, or the source's own shards, uploaded with a card to the Hugging Face Hub.

A file holds a fixed range of one source shard, so a change touches only its own files. The repo
keeps the ledger of what they hold: any host can resume, and an unchanged file is not even built.
"""

import hashlib
import re
import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import msgspec
import xxhash

from caption_assets.errors import UsageError
from caption_assets.exports.absences import raise_if_empty
from caption_assets.exports.card import DATA, card
from caption_assets.exports.described import nested
from caption_assets.exports.draft import KEPT
from caption_assets.exports.hub_repo import Repo
from caption_assets.exports.ledger import REMOTE_LEDGER
from caption_assets.exports.rows import ExportRows, Item
from caption_assets.exports.shards.copies import ShardCopy, shard_copies
from caption_assets.exports.tables import ParquetLayout
from caption_assets.sources.locations import HUB, HubLocation, normalise_location
from caption_assets.store.chunks import Chunk

CARD = "README.md"
FILES_IN_A_COMMIT = 100
_IS_DATA = re.compile(rf"{DATA}/[^/]+/[^/]+\.parquet")
_ROWS = 100_000
_ROWS_WITH_PICTURES = 2000


class _Uploaded(msgspec.Struct, omit_defaults=True):
    """What the ledger knows of one file."""

    hashes: list[str]
    """The file's, as LFS and as Git compute it."""
    content: str = ""
    """A hash of its rows. Empty if some were left out, so that they are tried again."""
    dataset: str = ""
    """Whose shard it is. Several datasets, such as two splits, can share a repo in that format."""


@dataclass
class _Part:
    """One Parquet file that the repo should hold."""

    content: xxhash.xxh3_128
    rows: int = 0
    chunks: dict[Chunk, None] = field(default_factory=dict)


def upload(rows: ExportRows, target: str) -> bool:
    """False if a person's file is in the way, and nothing was changed."""
    repo = Repo(_repo_name(rows, target), rows.notify)
    if rows.settings.format == "shards":
        copies = shard_copies(rows)
        update = _Update(rows, repo)
        update.send_shards(copies)
    else:
        with closing(ParquetLayout(rows, endpoints=False)) as layout:
            parts = _plan(rows, layout)
            raise_if_empty(rows)
            update = _Update(rows, repo)
            if not update.may_write():
                return False
            update.send(parts, layout)
    raise_if_empty(rows)
    update.finish()
    return True


class _Update:
    """The changes that one export makes to a repo."""

    def __init__(self, rows: ExportRows, repo: Repo) -> None:
        repo.open(public=rows.settings.public)
        self._rows = rows
        self._repo = repo
        self._wanted: set[str] = set()
        try:
            self._ledger = msgspec.json.decode(repo.read(REMOTE_LEDGER), type=dict[str, _Uploaded])
        except msgspec.DecodeError:
            self._ledger = {}

    def may_write(self) -> bool:
        """Every file that the card's pattern would load counts, whether or not it is replaced."""
        return not [
            path for path in filter(_IS_DATA.fullmatch, self._repo.files) if self._keeps(path)
        ]

    def send(self, parts: dict[str, _Part], layout: ParquetLayout) -> None:
        rows = self._rows
        contents = {path: part.content.hexdigest() for path, part in parts.items()}
        self._wanted = {path for path in parts if self._is_current(path, contents[path])}
        stale = {path: part for path, part in parts.items() if path not in self._wanted}
        rows.notify(f"{len(stale):,} of {len(parts):,} files are new or changed.")
        chunks = dict.fromkeys(chunk for part in stale.values() for chunk in part.chunks)
        again = ExportRows(rows.snapshot, rows.settings, rows.notify).items(chunks)
        items = (item for item in again if _path(rows, item) in stale)
        found = rows.with_pictures(items) if rows.settings.pictures else items
        with tempfile.TemporaryDirectory(prefix="caption-assets-") as scratch:
            for path, group in groupby(found, lambda item: _path(rows, item)):
                file = Path(scratch, "part.parquet")
                is_whole = layout.write(file, group) == stale[path].rows
                self._add(path, file, contents[path] if is_whole else "")

    def send_shards(self, copies: Iterable[ShardCopy]) -> None:
        rows = self._rows
        with tempfile.TemporaryDirectory(prefix="caption-assets-") as scratch:
            for copy in copies:
                self._wanted.add(path := copy.name)
                if self._keeps(path):
                    rows.delivered -= copy.rows
                elif not self._is_current(path, copy.version):
                    is_whole = copy.write(file := Path(scratch, "shard"))
                    self._add(path, file, copy.version if is_whole else "", rows.snapshot.name)

    def finish(self) -> None:
        takes_over = self._rows.settings.format != "shards"
        for path in self._repo.files:
            is_earlier = path != CARD and self._is_ours(path)
            if path not in self._wanted and (
                is_earlier or (takes_over and _IS_DATA.fullmatch(path))
            ):
                self._make_room()
                self._ledger.pop(path, None)
                self._repo.delete(path)
        if not self._keeps(CARD):
            self._add(CARD, card(self._rows, self._repo.name, self._rows.delivered).encode())
        self._commit()

    def _add(self, path: str, data: Path | bytes, content: str = "", dataset: str = "") -> None:
        self._make_room()
        self._wanted.add(path)
        self._ledger[path] = _Uploaded(_hashes(data), content, dataset)
        if not self._is_ours(path):
            self._repo.add(path, data)

    def _make_room(self) -> None:
        """The Hub gives a commit 60 s, and checks each addition and deletion in that time."""
        if self._repo.pending >= FILES_IN_A_COMMIT:
            self._commit()

    def _commit(self) -> None:
        ledger = msgspec.json.encode(self._ledger, order="sorted")
        if self._repo.files.get(REMOTE_LEDGER) not in _hashes(ledger):
            self._repo.add(REMOTE_LEDGER, ledger)
        self._repo.commit(f"Update the captions of {self._rows.snapshot.name}")

    def _is_ours(self, path: str) -> bool:
        known = self._ledger.get(path)
        if known is None or known.dataset not in ("", self._rows.snapshot.name):
            return False
        return self._repo.files.get(path) in known.hashes

    def _is_current(self, path: str, content: str) -> bool:
        return self._is_ours(path) and self._ledger[path].content == content

    def _keeps(self, path: str) -> bool:
        if path not in self._repo.files or self._is_ours(path) or self._rows.settings.overwrite:
            return False
        self._rows.notes.add(KEPT, path)
        return True


def _plan(rows: ExportRows, layout: ParquetLayout) -> dict[str, _Part]:
    parts = {}
    for path, items in groupby(rows.items(), lambda item: _path(rows, item)):
        part = parts[path] = _Part(xxhash.xxh3_128(layout.schema.serialize()))
        for item in items:
            # The shard's id stands for those of the source's columns that no record holds.
            part.content.update(msgspec.json.encode([item.entry.chunk.shard.id, nested(item)]))
            part.rows += 1
            part.chunks[item.entry.chunk] = None
    return parts


def _path(rows: ExportRows, item: Item) -> str:
    """A folder for each asset keeps a large dataset under the Hub's limit on files in a folder."""
    size = rows.settings.shard_rows or (_ROWS_WITH_PICTURES if rows.settings.pictures else _ROWS)
    place = item.entry.chunk.place
    return f"{DATA}/{place.asset}/{place.name}-{item.entry.record.row // size:05}.parquet"


def _hashes(data: Path | bytes) -> list[str]:
    if isinstance(data, bytes):
        blob = b"blob %d\0%b" % (len(data), data)
        return [hashlib.sha256(data).hexdigest(), hashlib.sha1(blob).hexdigest()]
    lfs, git = hashlib.sha256(), hashlib.sha1(b"blob %d\0" % data.stat().st_size)
    with data.open("rb") as file:
        while block := file.read(1 << 20):
            lfs.update(block)
            git.update(block)
    return [lfs.hexdigest(), git.hexdigest()]


def _repo_name(rows: ExportRows, target: str) -> str:
    place = HubLocation.parse(normalise_location(target))
    if place.path or place.revision:
        raise UsageError(f"An export fills a whole dataset on its main branch: {HUB}{place.repo}.")
    if rows.settings.format not in (None, "parquet", "shards"):
        raise UsageError("The Hub gets Parquet, or --format shards. Leave out this --format.")
    source = rows.snapshot.settings.source.location
    if source.startswith(HUB) and HubLocation.parse(source).repo.lower() == place.repo.lower():
        raise UsageError(f"{place.repo} is the source, which an export never changes.")
    return place.repo
