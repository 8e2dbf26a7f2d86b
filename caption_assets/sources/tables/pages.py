"""One column of bytes in a Parquet row group, read in bounded memory whatever its pages weigh.

pyarrow writes 1,024 values to a page, so a page of photographs can hold a gigabyte, and it needs
several times a page's size to read one. Here each page is unpacked to a temporary file. That is
slower, so only a column that has a page of over `LARGE_PAGE_BYTES` is read this way.
"""

import io
import itertools
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any, BinaryIO

import numpy as np
import pyarrow.parquet as pq

from caption_assets.media.image import MAX_PICTURE_BYTES
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.tables.unpacking import CODECS, exactly, unpacked
from caption_assets.sources.trees.base import range_file

LARGE_PAGE_BYTES = 16 << 20
"""Up to this size, pyarrow's peak memory is close to ours. docs/scale.md has the figures."""
_REMOTE_HEADERS = 32
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _RLE, _BY_INDEX = 0, 3, (2, 8)
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}

_Fields = dict[int, Any]
"""A struct of parquet.thrift, by the numbers of its fields."""


def is_needed(
    stream: BinaryIO, facts: pq.ColumnChunkMetaData, column: pq.ColumnSchema, local: bool
) -> bool:
    """Whether the column has a page too large for pyarrow, and is of a kind that is read here.

    Each header costs a request to a remote file, so only its first ones are seen. If the rest
    could still hide a large page, the column is read here.
    """
    if not (
        facts.physical_type == "BYTE_ARRAY"
        and facts.compression in CODECS
        and _ENCODINGS.issuperset(facts.encodings)
        and column.max_repetition_level <= 1
    ):
        return False
    at, left = start_of(facts), facts.total_uncompressed_size
    end = at + facts.total_compressed_size
    with suppress(LookupError, TypeError, ValueError, RecursionError):  # pyarrow reports damage.
        for seen in itertools.count():
            if left <= LARGE_PAGE_BYTES or at >= end:
                break
            page = _part(stream, at, end - at, io.DEFAULT_BUFFER_SIZE)
            header = _struct(page)
            if header[2] > LARGE_PAGE_BYTES or (seen == _REMOTE_HEADERS and not local):
                return True
            at, left = at + page.tell() + max(header[3], 0), left - header[2]
    return False


def start_of(facts: pq.ColumnChunkMetaData) -> int:
    return int(min(filter(None, (facts.dictionary_page_offset, facts.data_page_offset)), default=0))


def values_by_row(
    stream: BinaryIO, facts: pq.ColumnChunkMetaData, column: pq.ColumnSchema
) -> Generator[list[bytes | None], None, None]:
    """Each row's values: one, unless the column is a list. An empty list gives one None.

    Damage raises ValueError, or one of Arrow's errors.
    """
    row: list[bytes | None] = []
    try:
        for repeats, value in _values(stream, facts, column):
            if row and not repeats:
                yield row
                row = []
            row.append(value)
    except (LookupError, TypeError, RecursionError) as error:
        raise ValueError("a page contradicts its header") from error
    if row:
        yield row


def _values(
    stream: BinaryIO, facts: pq.ColumnChunkMetaData, column: pq.ColumnSchema
) -> Iterator[tuple[int, bytes | None]]:
    pages = _part(stream, start_of(facts), facts.total_compressed_size, 1 << 20)
    dictionary = _Dictionary(io.BytesIO(), 0)
    left = facts.num_values
    with ExitStack() as kept:
        while left:
            header = _struct(pages)
            if header[1] == _DICTIONARY:
                page = kept.enter_context(_body(pages, header, facts.compression))
                dictionary = _Dictionary(page, header[7][1])
                continue
            count = header[{_DATA: 5, _DATA_V2: 8}[header[1]]][1]
            if not 0 <= count <= left:
                raise ValueError("a page has more values than its column")
            left -= count
            with _body(pages, header, facts.compression) as page:
                yield from _page_values(page, header, column, dictionary)


def _part(stream: BinaryIO, start: int, size: int, buffer_size: int) -> IO[bytes]:
    """A range of a stream that others read too."""

    def fetch(at: int, count: int) -> bytes:
        stream.seek(start + at)
        return exactly(stream, count)

    raw: Any = range_file(SourceFile("a column", size, ""), fetch)
    return io.BufferedReader(raw, buffer_size)


def _body(pages: IO[bytes], header: _Fields, codec: str) -> IO[bytes]:
    size, stored, checksum, v2 = header[2], header[3], header.get(4), header.get(8, {})
    # A page of the second version keeps its levels uncompressed, and perhaps its values too.
    plain = v2.get(5, 0) + v2.get(6, 0)
    codec = codec if v2.get(7, True) and size > plain else "UNCOMPRESSED"
    return unpacked(pages, stored, size, codec, plain, checksum)


class _Dictionary:
    """A dictionary page's values, each read from the page when it is asked for."""

    def __init__(self, page: IO[bytes], count: int) -> None:
        self._page = page
        self._starts = []
        for _ in range(count):
            self._starts.append(page.tell())
            page.seek(_length(page), io.SEEK_CUR)

    def __getitem__(self, index: int) -> bytes:
        self._page.seek(self._starts[index])
        return _value(self._page)


def _page_values(
    page: IO[bytes], header: _Fields, column: pq.ColumnSchema, dictionary: _Dictionary
) -> Iterator[tuple[int, bytes | None]]:
    is_v2 = header[1] == _DATA_V2
    facts = header[8 if is_v2 else 5]
    count, encoding = facts[1], facts[4 if is_v2 else 2]

    def levels(highest: int, v1_encoding: int, v2_length: int) -> list[int]:
        if highest and not is_v2 and facts[v1_encoding] != _RLE:
            raise ValueError("its levels are in an encoding that Parquet has withdrawn")
        data = exactly(page, facts[v2_length] if is_v2 else _length(page) if highest else 0)
        return _runs(io.BytesIO(data), highest.bit_length(), count) if highest else [0] * count

    repeats = levels(column.max_repetition_level, 4, 6)
    present = [n == column.max_definition_level for n in levels(column.max_definition_level, 3, 5)]
    if encoding in _BY_INDEX and any(present):
        indices = _runs(page, exactly(page, 1)[0], sum(present))
        values = (dictionary[index] for index in indices)
    elif encoding == _PLAIN or not any(present):
        values = (_value(page) for _ in present)
    else:
        raise ValueError("a page's encoding is not among its column's")
    for repeat, is_present in zip(repeats, present, strict=True):
        yield repeat, next(values) if is_present else None


def _length(page: IO[bytes]) -> int:
    return int.from_bytes(exactly(page, 4), "little")


def _value(page: IO[bytes]) -> bytes:
    length = _length(page)
    # One byte past the limit is enough for it to be refused.
    value = exactly(page, min(length, MAX_PICTURE_BYTES + 1))
    page.seek(length - len(value), io.SEEK_CUR)
    return value


def _runs(data: IO[bytes], width: int, count: int) -> list[int]:
    """`count` numbers of `width` bits, in Parquet's mix of repeated and bit-packed runs."""
    numbers: list[int] = []
    while left := count - len(numbers):
        length, is_packed = divmod(_varint(data), 2)
        if is_packed:
            taken = min(8 * length, left)
            packed = np.frombuffer(exactly(data, -(-taken * width // 8)), np.uint8)
            bits = np.unpackbits(packed, count=taken * width, bitorder="little")
            numbers += (bits.reshape(taken, width) @ (1 << np.arange(width))).tolist()
        else:
            numbers += [int.from_bytes(exactly(data, -(-width // 8)), "little")] * min(length, left)
    return numbers


def _struct(data: IO[bytes]) -> _Fields:
    """Thrift's compact protocol, as far as page headers use it."""
    fields: _Fields = {}
    number = 0
    while first := exactly(data, 1)[0]:
        step, kind = divmod(first, 16)
        number = number + step if step else _signed(data)
        if kind in (1, 2):
            fields[number] = kind == 1
        elif kind in (4, 5, 6):
            fields[number] = _signed(data)
        elif kind == 8:
            exactly(data, min(_varint(data), MAX_PICTURE_BYTES))  # The least or greatest value.
        elif kind == 12:
            fields[number] = _struct(data)
        else:
            raise ValueError("a page has no header")
    return fields


def _signed(data: IO[bytes]) -> int:
    number = _varint(data)
    return (number >> 1) ^ -(number & 1)


def _varint(data: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = exactly(data, 1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError("a number has no end")
