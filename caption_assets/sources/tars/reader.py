"""Reads samples by the offsets that the survey stored."""

from collections.abc import Iterator, Sequence

from caption_assets.errors import RowError
from caption_assets.media.image import MAX_PICTURE_BYTES
from caption_assets.sources import names
from caption_assets.sources.base import Clip, ClipFile, Row, Shard
from caption_assets.sources.byte_ranges import BATCH_BYTES, REMOTE_GAP, read_spans
from caption_assets.sources.clips.files import PIECE_BYTES, Spool, in_tree
from caption_assets.sources.formats import Context, SourceFile
from caption_assets.sources.tars import samples
from caption_assets.sources.tars.samples import Member, Sample
from caption_assets.sources.tars.stream import TarStream, reporting_damage
from caption_assets.sources.trees.base import check_size


class TarReader:
    """A ShardReader that fetches neighbouring samples together."""

    def __init__(self, context: Context, file: SourceFile, shard: Shard) -> None:
        assert shard.index
        self._path, self._file, self._tree, self._media = file.path, file, context.tree, shard.media
        self._samples = samples.unpack(context.blobs.get(shard.index))
        compressed = shard.details["compressed"]
        self._compressed, self._size = compressed, file.size
        self._gap = 0 if context.tree.local or compressed else REMOTE_GAP
        with reporting_damage(self._path):
            buffer_size = BATCH_BYTES if compressed else 0
            self._stream = TarStream(lambda: context.tree.open(file), buffer_size)

    def read(self, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        self._announce(rows, pictures)
        batch: list[int] = []
        members: list[Member] = []
        size = 0
        for index in rows:
            sample = self._samples[index]
            wanted = self._wanted(sample, pictures)
            batch.append(index)
            members += wanted
            size += 1024 + sum(member.size for member in wanted)
            # A video in a compressed tar can be reached only now, as the reader passes it.
            to_copy = self._compressed and pictures and self._clip_of(sample)
            if size >= BATCH_BYTES or index == rows[-1] or to_copy:
                with reporting_damage(self._path):
                    data, copy = self._read(members, to_copy or None)
                yield from (self._row(index, data, pictures, copy) for index in batch)
                batch, members, size = [], [], 0

    def close(self) -> None:
        self._stream.close()

    def _read(
        self, members: list[Member], video: Member | None
    ) -> tuple[dict[int, bytes], ClipFile | RowError | None]:
        """The members' bytes by offset, and a copy of the video. It only goes forwards."""
        spans = [(member.offset, member.size) for member in members]
        if video is None:
            return read_spans(self._stream.read_at, spans, self._gap), None
        read_at, end = self._stream.read_at, video.offset + video.size
        data = read_spans(read_at, [span for span in spans if span[0] < end], self._gap)
        copy: ClipFile | RowError
        try:
            starts = range(video.offset, end, PIECE_BYTES)
            copy = Spool(read_at(at, min(PIECE_BYTES, end - at)) for at in starts).as_file()
        except RowError as error:
            copy = error
        return data | read_spans(read_at, [s for s in spans if s[0] >= end], self._gap), copy

    def _clip_of(self, sample: Sample) -> Member | None:
        if self._media == "images" or sample.problem:
            return None
        return next(
            (m for m in sample.pictures if names.is_clip(f".{m.suffix}", self._media)), None
        )

    def _wanted(self, sample: Sample, pictures: bool) -> list[Member]:
        texts = [member for member in sample.texts if member.data is None]
        if not pictures or sample.problem or self._clip_of(sample):
            return texts
        return texts + [member for member in sample.pictures if member.size <= MAX_PICTURE_BYTES]

    def _announce(self, rows: Sequence[int], pictures: bool) -> None:
        members = (m for index in rows for m in self._wanted(self._samples[index], pictures))
        if not self._compressed:
            self._stream.expect((member.offset, member.size) for member in members)
        elif pictures and rows:
            self._stream.expect_the_rest(self._size, self._size * len(rows) // len(self._samples))

    def _row(
        self, index: int, data: dict[int, bytes], pictures: bool, copy: ClipFile | RowError | None
    ) -> Row:
        sample = self._samples[index]
        key, raw_key = names.as_text(sample.key.decode(errors="surrogateescape"))
        texts = [(m, data[m.offset] if m.data is None else m.data) for m in sample.texts]
        metadata, flags = samples.metadata(texts)
        row = Row(index, key, metadata=metadata, raw_key=raw_key, flags=flags)
        if sample.problem:
            row.problem = RowError(*sample.problem)
            return row
        if video := self._clip_of(sample):
            if isinstance(copy, RowError):
                row.problem = copy
            elif pictures:
                file = copy or in_tree(self._tree, self._file, video.offset, video.size)
                row.set_pictures([Clip(file)] * len(sample.pictures))
            return row
        try:
            check_size(key, max(member.size for member in sample.pictures))
        except RowError as error:
            row.problem = error
        else:
            row.pictures = [data[member.offset] for member in sample.pictures if pictures]
        return row
