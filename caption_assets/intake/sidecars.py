"""A sidecar can change without its row changing, which leaves the caption of an old prompt."""

from collections.abc import Callable, Iterator
from contextlib import closing

import msgspec

from caption_assets.sources import names, open_shard
from caption_assets.sources.base import Shard
from caption_assets.sources.folders import KIND as LOOSE
from caption_assets.sources.locations import is_url
from caption_assets.store.edits import failed_by_model, reopened
from caption_assets.store.records import Record
from caption_assets.store.revision import Revision


def follow_sidecars(revision: Revision, notify: Callable[[str], None]) -> None:
    """Make missing each row whose prompt would now get other text. Reuse spares its other prompts.

    A remote folder is passed over, since looking would cost a request for every row of every run.
    """
    if "txt" not in revision.recipe.columns or is_url(revision.manifest.listing.root):
        return
    keys: list[str] = []
    for shard in (shard for shard in revision.shards if shard.kind == LOOSE):
        for records in _with_other_text(revision, shard):
            if asked := [r for r in records if r.status == "captioned" or failed_by_model(r)]:
                revision.results.commit([reopened(record, "sidecar_changed") for record in asked])
                keys += [record.key for record in asked]
    if keys:
        notify(f"To caption again, as a prompt reads their changed sidecars: {names.some(keys)}.")


def _with_other_text(revision: Revision, shard: Shard) -> Iterator[list[Record]]:
    """By chunk. An export or a deleted sidecar must cost no model call, so neither counts."""
    dataset, listing, results = revision.dataset, revision.manifest.listing, revision.results
    with closing(open_shard(revision.settings.source, listing, shard, dataset.blobs)) as reader:
        for chunk, files in revision.stored(revision.chunks([shard])):
            table = results.table(chunk, ["metadata"], files)
            rows = reader.read(table["row"].to_pylist(), pictures=False)
            changed = {
                row.index
                for row, recorded in zip(rows, table["metadata"].to_pylist(), strict=True)
                if isinstance(text := row.metadata["txt"], str)
                and text != msgspec.json.decode(recorded).get("txt")
                and not dataset.sidecars.is_ours(text)
            }
            if changed:
                yield [record for record in results.records(chunk) if record.row in changed]
