"""The source's side of the table of captions: each chunk's own columns, keys and pictures.

Whatever is read from the source is checked against the records. Where the source is gone or has
changed, the columns that the records hold take its place, so no caption meets another row's data.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import pyarrow as pa

from caption_assets.errors import RowError, SourceError
from caption_assets.intake.reading import Cursor
from caption_assets.logins import without_logins
from caption_assets.media.clips import LocalClip, held_hash, read_through
from caption_assets.media.video import clip_hash
from caption_assets.sources import folders, typed
from caption_assets.sources.base import Clip, ClipFile, FileRef, Row, Shard
from caption_assets.store.records import Record
from caption_assets.store.snapshot import Snapshot

Pictures = Literal["none", "embedded", "all"]
"""Which to read: none, those that are a table's columns, or those of folders and tars too."""
_NO_COLUMNS = "{}"


@dataclass
class SourcePart:
    """Some rows of one shard."""

    columns: pa.Table
    keys: dict[int, str] = field(default_factory=dict)
    """By row, for the rows that were read from the source."""
    files: dict[int, list[dict[str, Any]]] = field(default_factory=dict)
    """By row, the pictures of a folder or a tar, as `datasets` stores an Image."""


class SourceColumns:
    """Reads the source's part of each chunk, in source order, with one shard open at a time."""

    def __init__(
        self, snapshot: Snapshot, pictures: Pictures, schema: pa.Schema | None = None
    ) -> None:
        """`schema` is that of all the source's columns, once it has been found."""
        self._schema = schema
        self.problem: str | None = None
        """The first reason for which the source could not be used."""
        self._snapshot = snapshot
        self._pictures = pictures
        self._cursor = Cursor(snapshot)
        self._column_cursor = Cursor(snapshot)
        self._last_video: dict[object, LocalClip] = {}

    def declared_schema(self, shard: Shard) -> pa.Schema | None:
        """None unless the shard is a Parquet, Arrow or Lance table that can be read."""
        if typed.declares_types(shard):
            with suppress(SourceError):
                return self._declared(shard, []).schema
        return None

    def read(self, shard: Shard, rows: Sequence[int], records: Mapping[int, Record]) -> SourcePart:
        try:
            if typed.declares_types(shard):
                return self._of_typed_file(shard, rows, records)
            return self._of_other_kind(shard, rows, records)
        except SourceError as error:
            self.problem = self.problem or str(error)
            self.close()
            return SourcePart(self._inferred(shard, rows, records, {}))

    def close(self) -> None:
        self._column_cursor.close()
        self._cursor.close()

    def _of_typed_file(
        self, shard: Shard, rows: Sequence[int], records: Mapping[int, Record]
    ) -> SourcePart:
        keys = {}
        for row in self._cursor.read(shard, rows, pictures=self._pictures != "none"):
            if (record := records.get(row.index)) and _is_another_row(row, record):
                raise SourceError(f"{shard.path} has changed since it was captioned.")
            keys[row.index] = row.key
        return SourcePart(self._declared(shard, rows), keys)

    def _declared(self, shard: Shard, rows: Sequence[int]) -> pa.Table:
        if self._pictures != "none":
            return self._column_cursor.columns(typed.with_pictures_as_columns(shard), rows)
        schema = self._column_cursor.columns(shard, []).schema
        left_out = typed.picture_columns(schema)
        wanted = pa.schema(field for field in schema if field.name not in left_out)
        return self._column_cursor.columns(shard, rows, wanted)

    def _of_other_kind(
        self, shard: Shard, rows: Sequence[int], records: Mapping[int, Record]
    ) -> SourcePart:
        """A record holds such a row's columns whole, so only the other rows need the source."""
        with_files = self._pictures == "all" and shard.kind in typed.ARCHIVES_AND_FOLDERS
        unknown = [n for n in rows if n not in records or records[n].metadata == _NO_COLUMNS]
        wanted = rows if with_files else unknown
        keys, metadata, files = {}, {}, {}
        for row in self._cursor.read(shard, wanted, pictures=with_files) if wanted else ():
            keys[row.index], metadata[row.index] = row.key, row.metadata
            if with_files:
                files[row.index] = self._files(shard, row, records.get(row.index))
        return SourcePart(self._inferred(shard, rows, records, metadata), keys, files)

    def _inferred(
        self,
        shard: Shard,
        rows: Sequence[int],
        records: Mapping[int, Record],
        from_source: Mapping[int, dict[str, Any]],
    ) -> pa.Table:
        values = [
            (json.loads(records[row].metadata) if row in records else {})
            or from_source.get(row, {})
            for row in rows
        ]
        return typed.stored_columns(self._snapshot.manifest.listing, shard, values, self._schema)

    def _files(self, shard: Shard, row: Row, record: Record | None) -> list[dict[str, Any]]:
        """A local picture is given by its path, so that a large folder fits in memory."""
        try:
            if row.pictures and isinstance(clip := row.pictures[0], Clip):
                return self._clip(shard, row, clip, record)
            found = list(_bytes_of(row))
        except RowError as error:
            if not record or record.status == "captioned":
                self.problem = self.problem or f"{row.key}: {error}."
            return []
        if record and not _are_recorded(found, record):
            self.problem = self.problem or f"{row.key} has changed since it was captioned."
            return []
        path = os.path.join(self._snapshot.manifest.listing.root, row.key)
        if shard.kind == folders.KIND and len(found) == 1 and os.path.isfile(path):
            return [{"bytes": None, "path": path}]
        return [{"bytes": data, "path": None} for data in found]

    def _clip(
        self, shard: Shard, row: Row, clip: Clip, record: Record | None
    ) -> list[dict[str, Any]]:
        """A span is cut, so that it is all that its caption stands beside."""
        if not isinstance(clip.file, ClipFile):
            return []
        if (name := clip.file.name or clip.file) not in self._last_video:
            self._last_video = {name: read_through(clip.file)}
        local = replace(self._last_video[name], span=clip.span)
        recorded = [picture.sha256 for picture in record.pictures] if record else []
        if recorded not in ([], [clip_hash(local.file_sha256, clip.span)]):
            self.problem = self.problem or f"{row.key} has changed since it was captioned."
            return []
        path = os.path.join(self._snapshot.manifest.listing.root, row.key)
        if shard.kind == folders.KIND and not clip.span and os.path.isfile(path):
            return [{"bytes": None, "path": path}]
        return [{"bytes": b"".join((local.cut() if clip.span else local).pieces()), "path": None}]


def _bytes_of(row: Row) -> Iterator[bytes]:
    for picture in row.pictures:
        if isinstance(picture, bytes | FileRef):
            yield picture.load() if isinstance(picture, FileRef) else picture


def _are_recorded(pictures: Sequence[bytes], record: Record) -> bool:
    hashes = {picture.sha256 for picture in record.pictures}
    return not hashes or all(hashlib.sha256(data).hexdigest() in hashes for data in pictures)


def _is_another_row(row: Row, record: Record) -> bool:
    """A file can be replaced by one of the same size and time, so its contents are compared."""
    for name, then in json.loads(record.metadata).items():
        now = row.metadata.get(name, then)
        if isinstance(then, str | int) and now != then and without_logins(str(now)) != then:
            return True
    for clip in (picture for picture in row.pictures if isinstance(picture, Clip)):
        if record.pictures and held_hash(clip) not in (None, record.pictures[0].sha256):
            return True
    return not _are_recorded([p for p in row.pictures if isinstance(p, bytes)], record)
