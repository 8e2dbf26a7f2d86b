"""Which old records hold the only caption that a row of the dataset has."""

from array import array
from collections.abc import Iterable

import numpy as np

from caption_assets.store.chunks import Mask
from caption_assets.store.earlier import as_captioned
from caption_assets.store.edits import BY_HAND, NOT_WANTED
from caption_assets.store.records import Record, content_hash
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import entries


def has_model_caption(record: Record) -> bool:
    return as_captioned(record) is not None and BY_HAND not in record.flags


class OnlyCaptions:
    """Finds the old records that hold a row's only caption.

    It holds a byte for each row, and eight more for each caption.
    """

    def __init__(self, snapshot: Snapshot, *, deleted: bool) -> None:
        """With `deleted`, a record of a row that the source no longer has counts only if its
        picture is known to be in another row."""
        self._lacking: dict[str, Mask] = {}
        for shard in snapshot.shards:
            self._lacking[shard.id] = np.ones(shard.rows or 0, bool)
            self._lacking[shard.id][list(shard.removed)] = False
        captioned, self._failed = array("Q"), set[int]()
        for entry in entries(snapshot):
            record = entry.record
            if has_model_caption(record) or record.reason in NOT_WANTED:
                self._lacking[record.shard][record.row] = False
                captioned.append(_short_hash(record))
            elif record.pictures:
                self._failed.add(_short_hash(record))
        self._captioned = np.sort(np.asarray(captioned))
        # A skipped row was never hashed, so any old record might be its picture's.
        self._may_be_skipped = not deleted and any(chunk.skipped for chunk in snapshot.chunks())

    def among(self, records: Iterable[Record]) -> Mask:
        return np.array([self._is_one(record) for record in records], bool)

    def _is_one(self, record: Record) -> bool:
        content = _short_hash(record)
        at = np.searchsorted(self._captioned, np.uint64(content))
        if not has_model_caption(record) or content in self._captioned[at : at + 1].tolist():
            return False
        in_place = record.shard in self._lacking and self._lacking[record.shard][record.row]
        return bool(in_place or content in self._failed or self._may_be_skipped)


def _short_hash(record: Record) -> int:
    return int(content_hash(record.pictures)[:16], 16)
