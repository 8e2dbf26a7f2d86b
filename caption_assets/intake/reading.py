"""Reading rows from the source, with one shard open at a time."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from caption_assets.sources.base import Row, Shard, ShardReader
from caption_assets.sources.downloads import Downloads
from caption_assets.sources.folders import KIND as LOOSE
from caption_assets.sources.shards import open_shard
from caption_assets.sources.typed import typed_columns
from caption_assets.store.sidecars import WrittenSidecars
from caption_assets.store.snapshot import Snapshot


def open_rows(snapshot: Snapshot, shard: Shard, downloads: Downloads | None = None) -> ShardReader:
    """The shard's rows, as the snapshot's recipe sees them."""
    source, listing, dataset = snapshot.settings.source, snapshot.manifest.listing, snapshot.dataset
    reader = open_shard(source, listing, shard, dataset.blobs, downloads)
    reads_sidecars = shard.kind == LOOSE and snapshot.recipe.may_read("txt")
    return WithoutOurSidecars(reader, dataset.sidecars) if reads_sidecars else reader


class WithoutOurSidecars:
    """A folder's rows with `txt` as a person left it, so that an export changes no prompt."""

    def __init__(self, reader: ShardReader, written: WrittenSidecars) -> None:
        self._reader = reader
        self._written = written

    def read(self, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        for row in self._reader.read(rows, pictures=pictures):
            if isinstance(text := row.metadata.get("txt"), str):
                row.metadata["txt"] = self._written.before_us(row.key, text)
            yield row

    def close(self) -> None:
        self._reader.close()


class Cursor:
    """A reader of shards. Going forwards through one costs one pass, in however many reads."""

    def __init__(self, snapshot: Snapshot, downloads: Downloads | None = None) -> None:
        self._snapshot, self._downloads = snapshot, downloads
        self._reader: ShardReader | None = None
        self._shard_id, self._last_row = "", -1

    def read(self, shard: Shard, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        """`rows` ascend, and there is at least one."""
        return self._reader_at(shard, rows).read(rows, pictures=pictures)

    def columns(
        self, shard: Shard, rows: Sequence[int], schema: pa.Schema | None = None
    ) -> pa.Table:
        """The rows' columns in their own types. With no rows, it gives the declared schema."""
        return typed_columns(self._reader_at(shard, rows), rows, schema)

    def _reader_at(self, shard: Shard, rows: Sequence[int]) -> ShardReader:
        goes_back = len(rows) > 0 and rows[0] <= self._last_row
        if self._reader is None or shard.id != self._shard_id or goes_back:
            self.close()
            self._reader = open_rows(self._snapshot, shard, self._downloads)
            self._shard_id, self._last_row = shard.id, -1
        if len(rows) > 0:
            self._last_row = rows[-1]
        return self._reader

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()
