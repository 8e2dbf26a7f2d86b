"""Which rows belong side by side: near-duplicates if measured, or else exact copies."""

import numpy as np
import xxhash

from caption_assets.store.chunks import Mask
from caption_assets.store.skips import Skips
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import ChunkTable


class DuplicateGroups:
    """Gives each row a number that it shares with its duplicates."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._skips = Skips(snapshot) if snapshot.is_measured else None

    def labels(self, table: ChunkTable) -> tuple[list[int | None], Mask]:
        """Also whether each row is a lesser copy. Keys may repeat, so groups go by job_id."""
        if self._skips is None:
            labels = [_label(content) if content else None for content in table.contents]
            return labels, np.zeros(len(labels), bool)
        kept, rows = self._skips.kept_job_ids(table.chunk), table.rows.tolist()
        labels = [_label(kept.get(row) or table.chunk.job_id(row)) for row in rows]
        return labels, np.isin(table.rows, list(kept))


def _label(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())
