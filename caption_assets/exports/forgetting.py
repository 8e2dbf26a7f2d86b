"""Removing or renaming what the store remembers of a dataset's past exports."""

from caption_assets.exports.ledger import migrate_sidecar_entries, rewrite_entries
from caption_assets.sources import names
from caption_assets.sources.folders.batches import Batches
from caption_assets.store.datasets import Dataset
from caption_assets.store.records import content_hash
from caption_assets.store.sidecars import mark
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import entries


def forget_deleted_rows(snapshot: Snapshot) -> None:
    """Leave only hashes of deleted rows, by which the next export still knows their stale files."""
    dataset = snapshot.dataset
    migrate_sidecar_entries(dataset.store)
    pictures = set()
    # A row that a filter skips has no entry, and is not deleted.
    keys = set(map(mark, Batches(snapshot.manifest.listing, dataset.blobs).paths()))
    for entry in entries(snapshot):
        pictures.add(mark(content_hash(entry.record.pictures)))
        keys.add(mark(entry.record.key))
    dataset.sidecars.forget_all_but(pictures, keys)
    # The next export names again those copies that it still wants.
    rewrite_entries(dataset, lambda one: one.nameless() if names.is_row(one.name, "all") else one)


def forget_dataset(dataset: Dataset) -> None:
    """Call it just before the dataset's folder is deleted. Its exports become a person's files."""
    migrate_sidecar_entries(dataset.store)
    rewrite_entries(dataset, lambda _: None)


def rename_dataset(dataset: Dataset, new_name: str) -> None:
    """Call it just before the dataset's folder is moved, so that its exports stay its own."""
    migrate_sidecar_entries(dataset.store)
    rewrite_entries(dataset, lambda written: written._replace(dataset=new_name))
