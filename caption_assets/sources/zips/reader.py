"""Reads a zip's rows by the offsets that the survey stored."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import msgspec

from caption_assets.errors import RowError
from caption_assets.media.video import MAX_CLIP_BYTES
from caption_assets.sources import names
from caption_assets.sources.base import Clip, Row, Shard
from caption_assets.sources.byte_ranges import BATCH_BYTES, REMOTE_GAP, read_spans
from caption_assets.sources.clips.spans import as_span
from caption_assets.sources.folders import sidecars
from caption_assets.sources.formats import Context, SourceFile
from caption_assets.sources.trees.base import check_size, expect
from caption_assets.sources.zips import index
from caption_assets.sources.zips.index import ZipRow
from caption_assets.sources.zips.members import ZipMember


class ZipReader:
    """A ShardReader that fetches neighbouring rows together, and unpacks them one at a time."""

    def __init__(self, context: Context, file: SourceFile, shard: Shard) -> None:
        assert shard.index
        self._rows = index.unpack(context.blobs.get(shard.index))
        self._name = zip_name(shard)
        self._gap = 0 if context.tree.local else REMOTE_GAP
        self._tree, self._file, self._media = context.tree, file, shard.media
        self._stream = context.tree.open(file)

    def read(self, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        members = (m for number in rows for m in self._wanted(self._rows[number], pictures))
        expect(self._stream, ((member.offset, member.span) for member in members))
        batch: list[int] = []
        spans: list[tuple[int, int]] = []
        size = 0
        for number in rows:
            wanted = self._wanted(self._rows[number], pictures)
            batch.append(number)
            spans += [(member.offset, member.span) for member in wanted]
            size += 1024 + sum(member.span for member in wanted)
            if size >= BATCH_BYTES or number == rows[-1]:
                data = read_spans(self._read_at, spans, self._gap)
                yield from (self._row(number, data, pictures) for number in batch)
                batch, spans, size = [], [], 0

    def close(self) -> None:
        self._stream.close()

    def _read_at(self, offset: int, size: int) -> bytes:
        self._stream.seek(offset)
        return self._stream.read(size)

    def _row(self, number: int, data: dict[int, bytes], pictures: bool) -> Row:
        stored = self._rows[number]
        row = Row(number, stored.pictures[0].path, zip_name=self._name)
        row.problem = self._problem(stored)
        texts = []
        for member in stored.sidecars:
            try:
                if fault := member.fault(sidecars.MAX_JSON_BYTES):
                    raise fault
                texts.append((member.path, member.unpack(data[member.offset])))
            except RowError:
                row.flags = [sidecars.UNREADABLE]
        own, flags = sidecars.columns(texts)
        row.flags += flags
        row.metadata = {"txt": None} | own | msgspec.json.decode(stored.metadata)
        if pictures and not row.problem and self._is_clip(stored):
            row.set_pictures([Clip(one.as_clip(self._tree, self._file)) for one in stored.pictures])
        elif pictures and not row.problem:
            try:
                row.pictures = [member.unpack(data[member.offset]) for member in stored.pictures]
            except RowError as error:
                row.problem = error
        return as_span(row, stored.span) if stored.span else row

    def _is_clip(self, row: ZipRow) -> bool:
        return any(names.is_clip(member.path, self._media) for member in row.pictures)

    def _problem(self, row: ZipRow) -> RowError | None:
        if row.problem:
            return RowError(*row.problem)
        if self._is_clip(row):
            return row.pictures[0].fault(MAX_CLIP_BYTES)
        try:
            # They are held in memory together, and a metadata file can name any number of them.
            check_size(row.pictures[0].path, sum(member.size for member in row.pictures))
        except RowError as error:
            return error
        return next(filter(None, (member.fault() for member in row.pictures)), None)

    def _wanted(self, row: ZipRow, pictures: bool) -> list[ZipMember]:
        texts = [member for member in row.sidecars if not member.fault(sidecars.MAX_JSON_BYTES)]
        is_read_now = pictures and not (self._is_clip(row) or self._problem(row))
        return texts + row.pictures if is_read_now else texts


def zip_name(shard: Shard) -> str:
    """The folder that a prompt or a template names for the pictures at the top of the zip."""
    return PurePosixPath(shard.path).stem
