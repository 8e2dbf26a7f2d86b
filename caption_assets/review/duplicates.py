"""Which rows belong side by side: near-duplicates if measured, or else exact copies."""

import numpy as np
import xxhash

from caption_assets.store.chunks import Mask
from caption_assets.store.revision import Revision
from caption_assets.store.table import ChunkTable


def group_labels(revision: Revision, table: ChunkTable) -> tuple[list[int | None], Mask]:
    """A number that each row shares with its duplicates, and whether it is the lesser copy."""
    labels = [_label(content) if content else None for content in table.contents]
    return labels, np.zeros(len(labels), bool)


def _label(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())
