"""Append-only shards of loose pictures: a row, once numbered, never names another file."""

import hashlib
import secrets
import zlib
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.media.video import Span
from caption_assets.settings.source import Media
from caption_assets.sources.base import Blobs, Listing, Shard
from caption_assets.sources.formats import SourceFile

KIND = "files"
MAX_ROWS = 10_000


class ListedFile(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One picture's file, as a batch's file list stores it."""

    path: str
    size: int
    version: str
    raw: bytes | None

    @classmethod
    def of(cls, file: SourceFile) -> "ListedFile":
        return cls(file.path, file.size, file.version, file.raw)

    @property
    def file(self) -> SourceFile:
        return SourceFile(self.path, self.size, self.version, self.raw)


class ListedRow(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One row. Any difference in its `identity` makes it another row."""

    pictures: tuple[ListedFile, ...]
    metadata: str = "{}"
    """As JSON."""
    problem: tuple[str, str] | None = None
    """The reason and the detail, for a row that lacks one of its pictures."""
    json_version: str = ""
    """Stands for the picture's JSON file as it was read, so that it need not be read again."""
    span: Span | None = None
    scenes: int = 0
    """How many scenes its video was split into, of which `span` is one."""

    @property
    def identity(self) -> tuple[object, ...]:
        usual = self.pictures, self.metadata, self.problem
        return (*usual, self.span, self.scenes) if self.span else usual

    @property
    def part(self) -> Span | None:
        """The span, unless the row is all of its file."""
        return None if self.scenes == 1 else self.span


def load(shard: Shard, blobs: Blobs) -> list[ListedRow]:
    assert shard.index
    return msgspec.json.decode(zlib.decompress(blobs.get(shard.index)), type=list[ListedRow])


def save(entries: list[ListedRow], blobs: Blobs) -> str:
    return blobs.put(zlib.compress(msgspec.json.encode(entries)))


def live_pictures(shard: Shard, blobs: Blobs) -> Iterator[ListedFile]:
    removed = set(shard.removed)
    for row, entry in enumerate(load(shard, blobs)):
        if row not in removed:
            yield from entry.pictures


def without_removed_names(shard: Shard, blobs: Blobs) -> Shard:
    """A batch's file list keeps the names and metadata of removed pictures, until a prune."""
    if shard.kind != KIND or not shard.removed:
        return shard
    entries = load(shard, blobs)
    for row in shard.removed:
        entries[row] = ListedRow(())
    return replace(shard, index=save(entries, blobs))


class Batches:
    """The batches of one listing, from which the next listing's are made."""

    def __init__(self, listing: Listing, blobs: Blobs) -> None:
        self._blobs = blobs
        self._loaded = [(s, load(s, blobs)) for s in listing.shards if s.kind == KIND]
        self.made = listing.batches

    def live(self) -> Iterator[ListedRow]:
        for shard, entries in self._loaded:
            removed = set(shard.removed)
            yield from (entry for row, entry in enumerate(entries) if row not in removed)

    def paths(self) -> set[str]:
        return {picture.path for entry in self.live() for picture in entry.pictures}

    def update(self, wanted: list[ListedRow], media: Media | None = None) -> list[Shard]:
        """Shards whose live rows are exactly `wanted`."""
        unplaced = {entry.identity: entry for entry in wanted}
        shards, last = [], []
        for shard, entries in self._loaded:
            dead = set(shard.removed)
            found = [
                None if row in dead else unplaced.pop(entry.identity, None)
                for row, entry in enumerate(entries)
            ]
            removed = tuple(row for row, entry in enumerate(found) if entry is None)
            if len(removed) < len(entries):
                last = [now or then for now, then in zip(found, entries, strict=True)]
                index = shard.index if last == entries else save(last, self._blobs)
                shards.append(replace(shard, removed=removed, index=index))
        new = list(unplaced.values())
        if new and shards and shards[-1].details.get("grows") and len(last) < MAX_ROWS:
            room = MAX_ROWS - len(last)
            grown, new = last + new[:room], new[room:]
            shards[-1] = replace(shards[-1], rows=len(grown), index=save(grown, self._blobs))
        grows = self.made > 0
        for start in range(0, len(new), MAX_ROWS):
            shards.append(self._new(new[start : start + MAX_ROWS], grows, media))
        return shards

    def _new(self, entries: list[ListedRow], grows: bool, media: Media | None) -> Shard:
        """The id of a first listing's shard hashes every row that it will ever have.

        Later shards grow, so that a trickle of files does not make a shard each. Their future rows
        cannot be hashed, so chance keeps them apart from any other shard that began the same way.
        """
        path = f"files-{self.made:05}"
        self.made += 1
        content = hashlib.sha256(msgspec.json.encode([e.identity for e in entries])).hexdigest()
        details: dict[str, Any] = {"grows": True} if grows else {}
        if media in ("video", "all"):  # A GIF is one row as a picture, and another as a clip.
            details["media"], content = media, f"{content} {media}"
        return Shard(
            id=digest(path, content, secrets.token_hex() if grows else None),
            kind=KIND,
            path=path,
            rows=len(entries),
            index=save(entries, self._blobs),
            details=details,
        )
