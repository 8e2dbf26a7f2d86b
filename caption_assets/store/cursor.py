"""Reading rows from the source, with one shard open at a time."""

from collections.abc import Iterator, Sequence

from caption_assets.sources.base import Row, Shard, ShardReader
from caption_assets.store.revision import Revision


class Cursor:
    """Going forwards through a shard costs one pass over it, however many reads that takes."""

    def __init__(self, revision: Revision) -> None:
        self._revision = revision
        self._reader: ShardReader | None = None
        self._shard_id, self._last_row = "", -1

    def read(self, shard: Shard, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        """`rows` ascend, and there is at least one."""
        if self._reader is None or shard.id != self._shard_id or rows[0] <= self._last_row:
            self.close()
            self._reader = self._revision.open(shard)
        self._shard_id, self._last_row = shard.id, rows[-1]
        return self._reader.read(rows, pictures=pictures)

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()
