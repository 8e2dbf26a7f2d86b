"""Each row's measures, in one file for each block of a shard's rows. They outlast every recipe."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from caption_assets.media.info import PictureInfo
from caption_assets.sources.base import Shard
from caption_assets.store import records, result_files
from caption_assets.store.storage import Storage, StoredFile

FOLDER = "measures"
BLOCK_ROWS = 1000
_NAME = re.compile(r"\d+\.parquet")
_BLOCKS_CACHED = 32


class MeasuredRow(msgspec.Struct, frozen=True, kw_only=True):
    """A row's measures, with enough of the row to show it if it is skipped and so has no record."""

    row: int
    key: str
    raw_key: bytes | None = None
    metadata: str = "{}"
    listed_as: int = 0
    """Marks the file that the row stood for, in a shard whose rows may be numbered anew."""
    pictures: tuple[PictureInfo, ...] = ()
    content: str = ""
    file_bytes: int = 0
    content_key: int = 0
    link_key: int = 0
    """By these two, the measures are found again for another row."""
    width: int | None = None
    height: int | None = None
    sharpness: float | None = None
    signature: bytes | None = None
    problem: str | None = None
    """Why it could not be measured. It is not skipped, and fails in the run if it fails again."""
    tries_left: int = 0


SCHEMA = pa.schema(
    {
        **{n: records.SCHEMA.field(n).type for n in ("row", "key", "raw_key", "metadata")},
        "listed_as": pa.uint64(),
        "pictures": records.SCHEMA.field("pictures").type,
        "content": pa.string(),
        "file_bytes": pa.int64(),
        "content_key": pa.uint64(),
        "link_key": pa.uint64(),
        "width": pa.int32(),
        "height": pa.int32(),
        "sharpness": pa.float64(),
        "signature": pa.binary(),
        "problem": pa.string(),
        "tries_left": pa.int8(),
    }
)


def look_up_key(names: Iterable[str]) -> int:
    """For a row's content hash, or for its URLs."""
    return xxhash.xxh3_64_intdigest("\0".join(names).encode(errors="backslashreplace"))


def measures_table(rows: Iterable[MeasuredRow]) -> pa.Table:
    return pa.Table.from_pylist(msgspec.to_builtins(list(rows), builtin_types=(bytes,)), SCHEMA)


def measured_rows(table: pa.Table) -> list[MeasuredRow]:
    return msgspec.convert(table.to_pylist(), list[MeasuredRow])


class MeasureFiles:
    """One dataset's measures. A file that is lost or damaged only has to be measured again."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def read(self, shard_id: str, start: int, columns: Sequence[str] | None = None) -> pa.Table:
        """The block that begins at this row, in row order."""
        import pyarrow.parquet as pq

        names = list(columns or SCHEMA.names)
        data = self._storage.read_if_present(_path(shard_id, start)) or b""
        with suppress(pa.ArrowException, OSError):
            file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
            return file.read(names, use_threads=False).select(names)
        return SCHEMA.empty_table().select(names)

    def write(self, shard_id: str, start: int, table: pa.Table) -> None:
        data = result_files.encode(table.sort_by("row"), start, start + BLOCK_ROWS)[1]
        self._storage.write(_path(shard_id, start), data)

    def listed(self, shard_id: str) -> list[StoredFile]:
        return sorted(self._storage.files(f"{FOLDER}/{shard_id}", _NAME.fullmatch))

    def blocks(self) -> Iterator[tuple[str, int]]:
        """Each one's shard and first row, also for shards that the source no longer has."""
        for shard_id in self._storage.folders(FOLDER):
            for file in self.listed(shard_id):
                yield shard_id, int(file.name.removesuffix(".parquet"))

    def as_records(self, shard: Shard) -> Iterator[pa.Table]:
        """Each measured row's key and pictures, for a listing to check its files against."""
        for start in range(0, shard.rows or 0, BLOCK_ROWS):
            table = self.read(shard.id, start, ["row", "key", "pictures"])
            table = table.filter(table["row"].to_numpy() < (shard.rows or 0))
            yield table.append_column("status", pa.repeat("measured", len(table)))

    def forget_deleted_rows(self, shards: Sequence[Shard]) -> None:
        removed = {shard.id: shard.removed for shard in shards}
        for shard_id in set(self._storage.folders(FOLDER)) - removed.keys():
            self._storage.delete_folder(f"{FOLDER}/{shard_id}")
        for shard_id, start in self.blocks():
            if removed[shard_id]:
                table = self.read(shard_id, start)
                if (is_gone := np.isin(table["row"].to_numpy(), removed[shard_id])).any():
                    self.write(shard_id, start, table.filter(~is_gone))


class EarlierMeasures:
    """Finds the measures of a picture or a URL that any row has had. It holds 12 bytes for each."""

    def __init__(self, files: MeasureFiles) -> None:
        self._blocks = list(files.blocks())
        self._read = lru_cache(_BLOCKS_CACHED)(files.read)
        found = [np.zeros(0, np.uint64)]
        for block in self._blocks:
            table = files.read(*block, ["content_key", "link_key"])
            both = np.concatenate([column.to_numpy() for column in table.columns])
            found.append(both[both != 0])
        keys = np.concatenate(found)
        numbers = np.repeat(np.arange(-1, len(self._blocks), dtype=np.int32), list(map(len, found)))
        order = keys.argsort()
        self._keys, self._numbers = keys[order], numbers[order]

    def may_have(self, key: int) -> bool:
        return self._block_of(key) is not None

    def find(self, key: int) -> MeasuredRow | None:
        """It blocks."""
        if (block := self._block_of(key)) is None:
            return None
        table = self._read(*block)
        hits = (table["content_key"].to_numpy() == key) | (table["link_key"].to_numpy() == key)
        return measured_rows(table.slice(int(hits.argmax()), 1))[0] if hits.any() else None

    def _block_of(self, key: int) -> tuple[str, int] | None:
        at = int(self._keys.searchsorted(np.uint64(key)))
        is_there = at < len(self._keys) and self._keys[at] == key
        return self._blocks[int(self._numbers[at])] if is_there else None


def _path(shard_id: str, start: int) -> str:
    return f"{FOLDER}/{shard_id}/{start:09}.parquet"
