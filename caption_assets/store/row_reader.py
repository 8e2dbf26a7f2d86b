"""Reads single rows of result files, for reuse."""

import tempfile
from array import array
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import IO

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from caption_assets.host import cache_folder
from caption_assets.store.keys import COLUMNS, StoredRow
from caption_assets.store.records import as_dicts, public_pictures
from caption_assets.store.result_files import ResultFile
from caption_assets.store.results import Results
from caption_assets.store.storage import Storage

_MOST_SPOOLED_BYTES = 1 << 30
_FILES_COUNTED = 2000
_READS_BEFORE_SPOOLING = 3

_decode_row = msgspec.msgpack.Decoder(StoredRow).decode


def read_table(storage: Storage, path: str) -> pa.Table | None:
    """None for a file that is damaged or gone."""
    file = ResultFile.at(path)
    with suppress(FileNotFoundError):
        return Results(storage, file.recipe_id).load(file, COLUMNS)
    return None


def rows_in(path: str, table: pa.Table) -> list[StoredRow]:
    table = table.append_column("recipe_id", pa.repeat(ResultFile.at(path).recipe_id, len(table)))
    rows = msgspec.convert(as_dicts(table), list[StoredRow])
    return [
        replace(row, pictures=public_pictures(row.pictures))
        if any("@" in (picture.url or "") for picture in row.pictures)
        else row
        for row in rows
    ]


class RowReader:
    """A result file can only be decoded whole, and a shuffled dataset comes back to each file for
    every row. So files that are read again and again are spooled to a temporary file, which has
    no name, a bounded size, and ends with the run. Use it from one thread at a time."""

    def __init__(self) -> None:
        self._spool: IO[bytes] | None = None
        self._offsets: dict[str, Sequence[int]] = {}
        self._reads: dict[str, int] = {}

    def has(self, path: str) -> bool:
        return path in self._offsets

    def spooled(self, path: str, positions: Sequence[int]) -> list[StoredRow]:
        assert self._spool
        offsets, rows = self._offsets[path], []
        for position in positions:
            self._spool.seek(offsets[position])
            rows.append(_decode_row(self._spool.read(offsets[position + 1] - offsets[position])))
        return rows

    def taken(self, path: str, table: pa.Table, positions: Sequence[int]) -> list[StoredRow]:
        """These rows of a file that has just been read."""
        self._reads[path] = self._reads.pop(path, 0) + 1
        if len(self._reads) > _FILES_COUNTED:
            del self._reads[next(iter(self._reads))]
        if self._reads[path] < _READS_BEFORE_SPOOLING:
            return rows_in(path, table.take(list(positions)))
        del self._reads[path]
        rows = rows_in(path, table)
        with suppress(OSError):  # With no room on the disk, the file is simply read again.
            self._add(path, list(map(msgspec.msgpack.encode, rows)))
        return [rows[position] for position in positions]

    def _add(self, path: str, rows: list[bytes]) -> None:
        if self._spool and self._spool.seek(0, 2) > _MOST_SPOOLED_BYTES:
            self.close()
        if self._spool is None:
            self._spool = tempfile.TemporaryFile(buffering=0, dir=cache_folder())  # noqa: SIM115
        start, data = self._spool.seek(0, 2), b"".join(rows)
        if self._spool.write(data) == len(data):
            self._offsets[path] = array("Q", accumulate(map(len, rows), initial=start))

    def close(self) -> None:
        spool, self._spool, self._offsets = self._spool, None, {}
        if spool:
            spool.close()
