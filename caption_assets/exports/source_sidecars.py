"""The captions that a person keeps beside the source's pictures, which `--use-sidecars` exports."""

import hashlib
import heapq
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np

from caption_assets.digests import digest, file_sha256
from caption_assets.errors import RowError
from caption_assets.exports.notes import Notes
from caption_assets.exports.ownership import Ownership, Sidecar
from caption_assets.intake.reading import Cursor
from caption_assets.media.clips import read_through
from caption_assets.media.image import prepare
from caption_assets.media.info import PictureInfo
from caption_assets.media.video import clip_hash
from caption_assets.sources import folders, names
from caption_assets.sources.base import Clip, ClipFile, FileRef, Row
from caption_assets.sources.folders.batches import Batches
from caption_assets.sources.locations import is_url
from caption_assets.store.chunks import Chunk
from caption_assets.store.edits import EditState, failed_by_model
from caption_assets.store.records import Record, content_hash
from caption_assets.store.sidecars import mark, one_line
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

UNUSED = "Pictures have a person's sidecar that this export lacks; --use-sidecars exports those"
_ENDINGS = (*names.SIDECAR_SUFFIXES, ".TXT")


class SourceSidecars:
    """Finds a person's sidecars in a source of loose pictures. An edit outranks them."""

    def __init__(self, snapshot: Snapshot, notes: Notes, edits: EditState | None = None) -> None:
        self._snapshot = snapshot
        self._notes = notes
        self._edits = edits or EditState()
        self._root = snapshot.manifest.listing.root
        self.ownership = Ownership(snapshot, Path(self._root))
        self.in_target = ""
        """The ending of those that lie in the export's target, and so are not lacking from it."""

    def text_of(self, record: Record) -> str | None:
        """The text of the row's sidecar, if a person wrote it and has not rejected it."""
        metadata = msgspec.json.decode(record.metadata) if is_url(self._root) else {}
        text = self._text(_path(record.key, record.raw_key), metadata)
        is_rejected = text and self._edits.has_dismissed(content_hash(record.pictures), text)
        return None if is_rejected else text

    def without_trigger_words(self, record: Record, text: str) -> str:
        stem = names.stem(_path(record.key, record.raw_key))
        pictures = [mark(picture.sha256) for picture in record.pictures]
        return self.ownership.without_trigger_words(stem, ".txt", text, pictures) or text

    def version(self) -> str:
        """Changes when a person's sidecar in a local folder does."""
        listed = Batches(self._snapshot.manifest.listing, self._snapshot.dataset.blobs).paths()
        return digest([self._text(path, {}) for path in sorted(listed)])

    def count_unused(self, entry: Entry) -> None:
        text = self.text_of(entry.record) if entry.edit is None else None
        if text and self.ownership.readings(text).isdisjoint(map(one_line, entry.captions)):
            self._notes.add(UNUSED, entry.record.key)

    def count_skipped(self, chunks: Iterable[Chunk]) -> None:
        for _, row, _ in self._skipped(chunks, pictures=False):
            self._notes.add(UNUSED, row.key)

    def skipped_keys(self) -> Iterator[str]:
        return (row.key for _, row, _ in self._skipped(self._snapshot.chunks(), pictures=False))

    def laid_over(self, found: Iterable[Entry], chunks: Iterable[Chunk]) -> Iterator[Entry]:
        """`found` and the rows that were skipped for having a sidecar, each with it as its edit."""
        order = {shard.id: number for number, shard in enumerate(self._snapshot.shards)}
        return heapq.merge(
            map(self._with_sidecar, found),
            self._skipped_entries(chunks),
            key=lambda entry: (order[entry.chunk.shard.id], entry.record.row),
        )

    def _with_sidecar(self, entry: Entry) -> Entry:
        record = entry.record
        can_have_one = record.status == "captioned" or failed_by_model(record)
        if entry.edit is not None or not can_have_one or not (text := self.text_of(record)):
            return entry
        path = _path(record.key, record.raw_key)
        sha256 = record.pictures[0].sha256
        if not is_url(self._root) and file_sha256(Path(self._root, path)) != sha256:
            self._notes.add("Did not use the sidecar, as its picture has changed", record.key)
            return entry
        facts = (record, names.stem(path), ".txt", text)
        if self.ownership.was_for_another_picture(*facts, lies_beside=True):
            self._notes.add(
                "Did not use the sidecar, as its name was another picture's", record.key
            )
            return entry
        record = msgspec.structs.replace(record, status="captioned", reason=None, detail=None)
        return replace(entry, record=record, edit=self.without_trigger_words(record, text))

    def _skipped_entries(self, chunks: Iterable[Chunk]) -> Iterator[Entry]:
        for chunk, row, text in self._skipped(chunks, pictures=True):
            try:
                pictures = self._pictures(row)
            except RowError as error:
                self._notes.add(f"Left out for {error.reason}", row.key)
                continue
            record = Record(
                shard=chunk.shard.id,
                row=row.index,
                key=row.key,
                raw_key=row.raw_key,
                status="captioned",
                pictures=pictures,
                metadata=msgspec.json.encode(row.metadata).decode(),
                time=datetime.now(UTC),
                host="",
                run_id="",
            )
            yield Entry(chunk, record, self.without_trigger_words(record, text))

    def _pictures(self, row: Row) -> tuple[PictureInfo, ...]:
        if row.problem:
            raise row.problem
        if row.pictures and isinstance(clip := row.pictures[0], Clip):
            return (_clip_info(clip),)
        found = []
        for data in (picture.load() for picture in row.pictures if isinstance(picture, FileRef)):
            seen = prepare(data, self._snapshot.settings.pictures)
            sha256, width, height = hashlib.sha256(data).hexdigest(), seen.width, seen.height
            found.append(
                PictureInfo(
                    sha256=sha256, bytes=len(data), width=width, height=height, format=seen.format
                )
            )
        return tuple(found)

    def _skipped(
        self, chunks: Iterable[Chunk], *, pictures: bool
    ) -> Iterator[tuple[Chunk, Row, str]]:
        """The rows that the dataset's filter would have kept but for their sidecars."""
        where, listing = self._snapshot.settings.where or "", self._snapshot.manifest.listing
        if not re.search(r"(?i)\btxt\b", where):
            return
        if not (is_url(self._root) or os.path.isdir(self._root)):
            return
        from caption_assets.sources.where import chosen

        with closing(Cursor(self._snapshot)) as cursor:
            for chunk in chunks:
                if not chunk.skipped or chunk.shard.kind != folders.KIND:
                    continue
                others = np.concatenate([chunk.wanted(), np.array(chunk.shard.removed, int)])
                skipped = np.setdiff1d(np.arange(chunk.start, chunk.stop), others).tolist()
                rows = list(cursor.read(chunk.shard, skipped, pictures=pictures))
                bare = (replace(row, metadata=row.metadata | {"txt": None}) for row in rows)
                for row, (_, keep) in zip(rows, chosen(where, listing.columns, bare), strict=True):
                    if keep and (text := self._text(_path(row.key, row.raw_key), row.metadata)):
                        yield chunk, row, text

    def _text(self, path: str, metadata: dict[str, object]) -> str | None:
        """A remote folder's sidecars are taken from `metadata`, which costs no request."""
        text = metadata.get("txt") if is_url(self._root) else None
        for ending in () if is_url(self._root) else _ENDINGS:
            if sidecar := Sidecar.if_readable(Path(self._root, names.stem(path) + ending)):
                text = None if sidecar.problem or ending == self.in_target else sidecar.text
                break
        if isinstance(text, str) and text and not self.ownership.is_exported_text(text):
            return text
        return None


def _clip_info(clip: Clip) -> PictureInfo:
    from caption_assets.media.video.decoders import poster

    assert isinstance(clip.file, ClipFile)
    local = read_through(clip.file)
    seen, sha256 = local.run(poster, clip.span), clip_hash(local.file_sha256, clip.span)
    return PictureInfo(
        sha256=sha256, bytes=local.size, width=seen.width, height=seen.height, format=seen.format
    )


def _path(key: str, raw_key: bytes | None) -> str:
    return os.fsdecode(raw_key) if raw_key else key
