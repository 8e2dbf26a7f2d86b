"""What each of a dataset's named exports last delivered, for the next one to be judged against."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

from caption_assets.digests import digest
from caption_assets.errors import StoreError
from caption_assets.exports.ledger import target_ids
from caption_assets.sources import names
from caption_assets.store.accounting import tally_of
from caption_assets.store.datasets import Dataset
from caption_assets.store.snapshot import Snapshot


class Receipt(msgspec.Struct, frozen=True):
    """One target, as the last export left it."""

    share: float
    """Of the dataset's rows, the share that had a caption."""
    files: dict[str, int]
    """How many files the target held, by ending. Empty for the Hub or a bucket."""

    def has_lost_files(self, target: str) -> bool:
        """Files that others add, such as a trainer's caches, make no difference."""
        return bool(Counter(self.files) - _count_files(target))


def captioned_share(snapshot: Snapshot) -> float:
    """From 0 to 1, of the rows that the user has not chosen to skip."""
    tally = tally_of(snapshot)
    return tally.captioned / max(tally.total - tally.skipped, 1)


def last_receipt(dataset: Dataset, target: str) -> Receipt | None:
    return dataset.storage.read_json(_path(dataset, target), Receipt)


def save_receipt(dataset: Dataset, target: str, share: float) -> None:
    receipt = Receipt(share, dict(_count_files(target)))
    with suppress(StoreError):  # A store that cannot be written can still be exported.
        dataset.storage.write(_path(dataset, target), msgspec.json.encode(receipt))


def _path(dataset: Dataset, target: str) -> str:
    id = digest(target) if "://" in target else target_ids(dataset.store, Path(target))[0]
    return f"receipts/{id}.json"


def _count_files(target: str) -> Counter[str]:
    if "://" in target:
        return Counter()
    is_file = os.path.isfile(target)
    found = Counter([names.suffix(target)] if is_file else [])
    for _, _, files in os.walk(f"{target}.images" if is_file else target):
        found.update(map(names.suffix, files))
    return found
