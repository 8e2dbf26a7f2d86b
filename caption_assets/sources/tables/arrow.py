"""Arrow files, as `datasets.save_to_disk` writes them, in the stream or the file layout.

A stream has no footer, and pyarrow counts its rows only by reading every picture. So the survey
steps from one message's header to the next, and keeps where each batch is.
"""

import struct
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import msgspec
import pyarrow as pa

from caption_assets.sources.base import Shard, ShardReader
from caption_assets.sources.formats import Context, ShardFormat, SourceFile, Survey
from caption_assets.sources.tables.columnar import (
    GroupReader,
    Wanted,
    reporting_damage,
    survey_table,
    values_of,
)
from caption_assets.sources.tables.columns import SAMPLE_VALUES, Choice, filled
from caption_assets.sources.tables.rows import RowMaker

_FILE_MAGIC = b"ARROW1"
_CONTINUATION = b"\xff\xff\xff\xff"
_RECORD_BATCH = 3


class _StreamMessage(NamedTuple):
    """Where one message of Arrow's stream lies in the file."""

    offset: int
    size: int
    rows: int | None
    """None for the schema and for dictionaries, which every later batch needs."""


def _survey(context: Context, file: SourceFile, _count: bool) -> Survey:
    with context.tree.open(file) as stream, reporting_damage(file.path):
        messages = list(_messages(stream, file.size))
        index = context.blobs.put(msgspec.msgpack.encode(messages))
        return survey_table(context, file, _RecordBatches(stream, messages), index)


def _reader(context: Context, file: SourceFile, shard: Shard) -> ShardReader:
    assert shard.index is not None
    messages = msgspec.msgpack.decode(context.blobs.get(shard.index), type=list[_StreamMessage])
    maker = RowMaker(context, file, Choice.stored_in(shard.details))
    stream = context.tree.open(file)
    return GroupReader(shard, stream, _RecordBatches(stream, messages), maker)


class _RecordBatches:
    """The record batches of one file. Each is a group, and is read whole."""

    def __init__(self, stream: BinaryIO, messages: list[_StreamMessage]) -> None:
        self._stream = stream
        self._shared = [message for message in messages if message.rows is None]
        self._batches = [message for message in messages if message.rows]
        self.starts = list(accumulate((batch.rows or 0 for batch in self._batches), initial=0))
        self._kept: dict[_StreamMessage, bytes] = {}
        """The shared messages, so that a batch costs no request besides its own."""
        self._first: pa.RecordBatch = None

    def schema(self) -> pa.Schema:
        return self._open(self._shared[:1]).schema

    def sample(self, name: str) -> list[Any]:
        if self._first is None:
            self._first = next(self.batches(0, "pictures"))
        column = self._first.column(self._first.schema.names.index(name))
        return filled(values_of(column.slice(0, SAMPLE_VALUES)))

    def batches(self, group: int, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        message = self._batches[group]
        earlier = [shared for shared in self._shared if shared.offset < message.offset]
        for batch in self._open([*earlier, message]):
            # Unlike Parquet's, these offsets are used as they are: bad ones would crash Python.
            batch.validate(full=True)
            yield batch

    def spans(self, group: int, wanted: Wanted) -> list[tuple[int, int]]:
        return [(self._batches[group].offset, self._batches[group].size)]

    def _open(self, messages: list[_StreamMessage]) -> pa.ipc.RecordBatchStreamReader:
        return pa.ipc.open_stream(b"".join(map(self._bytes_of, messages)))

    def _bytes_of(self, message: _StreamMessage) -> bytes:
        data = self._kept.get(message) or _read_at(self._stream, message.offset, message.size)
        if message.rows is None:
            self._kept[message] = data
        return data


def _messages(stream: BinaryIO, size: int) -> Iterator[_StreamMessage]:
    head = stream.read(72)
    offset = head.find(_CONTINUATION) if head.startswith(_FILE_MAGIC) else 0
    while True:
        prefix = _read_at(stream, max(offset, 0), 8)
        length = int.from_bytes(prefix[4:], "little")
        if prefix[:4] != _CONTINUATION or offset + 8 + length > size:
            raise pa.ArrowInvalid(f"there is no Arrow message at byte {offset:,}")
        if not length:
            return
        body, rows = _sizes(_read_at(stream, offset + 8, length))
        yield _StreamMessage(offset, 8 + length + body, rows)
        offset += 8 + length + body


def _sizes(header: bytes) -> tuple[int, int | None]:
    """The body's length and a batch's rows, from a FlatBuffer of Arrow's Message.fbs."""

    def number(code: str, at: int | None) -> int:
        return 0 if at is None else int(struct.unpack_from(f"<{code}", header, at)[0])

    def field(table: int, slot: int) -> int | None:
        slots = table - number("i", table)
        entry = 4 + 2 * slot
        distance = number("H", slots + entry) if entry < number("H", slots) else 0
        return table + distance if distance else None

    try:
        message = number("I", 0)
        body = number("Q", field(message, 3))
        batch = field(message, 2)
        if number("B", field(message, 1)) != _RECORD_BATCH or batch is None:
            return body, None
        return body, number("I", field(batch + number("I", batch), 0))
    except struct.error:
        raise pa.ArrowInvalid("a message's header is garbled") from None


def _read_at(stream: BinaryIO, offset: int, size: int) -> bytes:
    stream.seek(min(offset, 1 << 62))
    return stream.read(size)


ARROW = ShardFormat("arrow", (".arrow",), _survey, _reader)
