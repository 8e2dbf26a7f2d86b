"""A sidecar can change without its row changing, which leaves the caption of an old prompt."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import groupby

from caption_assets.sources import names, open_shard
from caption_assets.sources.base import Shard
from caption_assets.sources.folders import KIND as LOOSE
from caption_assets.sources.locations import is_url
from caption_assets.store.edits import failed_by_model, reopened
from caption_assets.store.entries import Entry, entries
from caption_assets.store.records import Record
from caption_assets.store.revision import Revision


def follow_sidecars(revision: Revision, notify: Callable[[str], None]) -> None:
    """Make missing each row whose prompt would now get other text. Reuse spares its other prompts.

    A remote folder is passed over, since looking would cost a request for every row of every run.
    """
    if "txt" not in revision.recipe.columns or is_url(revision.manifest.listing.root):
        return
    keys: list[str] = []
    for shard in revision.shards:
        if shard.kind == LOOSE and (stale := list(_stale(revision, shard))):
            # A part that spans chunks would never be sealed away.
            for _, own in groupby(stale, lambda record: record.row // revision.manifest.chunk_size):
                revision.results.commit([reopened(record, "sidecar_changed") for record in own])
            keys += [record.key for record in stale]
    if keys:
        notify(f"To caption again, as a prompt reads their changed sidecars: {names.some(keys)}.")


def _stale(revision: Revision, shard: Shard) -> Iterator[Record]:
    """Neither an export nor a deleted sidecar may cost a model call, so neither is a change."""
    dataset, listing = revision.dataset, revision.manifest.listing
    asked = list(filter(_was_asked, entries(revision, revision.chunks([shard]))))
    with closing(open_shard(revision.settings.source, listing, shard, dataset.blobs)) as reader:
        rows = reader.read([entry.record.row for entry in asked], pictures=False)
        for entry, row in zip(asked, rows, strict=True):
            text = row.metadata["txt"]
            differs = isinstance(text, str) and text != entry.metadata.get("txt")
            if differs and not dataset.sidecars.is_ours(text):
                yield entry.record


def _was_asked(entry: Entry) -> bool:
    return entry.record.status == "captioned" or failed_by_model(entry.record)
