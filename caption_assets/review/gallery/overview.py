"""What the page is told of the dataset as a whole, at its start and whenever that changes."""

from typing import Any

import msgspec

from caption_assets.digests import digest
from caption_assets.review.columns import columns_of
from caption_assets.review.gallery.catalogue import Catalogue
from caption_assets.review.gallery.comparing import legend
from caption_assets.review.gallery.trainer import counts_exactly
from caption_assets.store.accounting import tally_of
from caption_assets.store.change_token import read_token
from caption_assets.store.claims import live_workers


def overview(catalogue: Catalogue, since: str, redo: dict[str, Any]) -> dict[str, Any] | None:
    """None while `since` is still its `version`. Finding that out lists no result file."""
    snapshot, edits = catalogue.snapshot, catalogue.now().edits
    dataset = snapshot.dataset
    workers = live_workers(dataset.storage)
    latest = max(dataset.manifest_numbers(), default=0)
    version = digest(read_token(dataset.storage).hex(), edits.number, latest, len(workers), redo)
    if version == since and not workers:
        return None
    kinds = {stage.field: stage for stage in snapshot.recipe.stages}
    exports = snapshot.settings.exports.items()
    fields = {"prefix", "suffix", "template", "max_clip_tokens"}
    return {
        "version": version,
        "name": snapshot.name,
        "dataset": snapshot.manifest.dataset_id,
        "snapshot": catalogue.snapshot_id,
        "superseded": catalogue.is_superseded(),
        "tally": msgspec.structs.asdict(tally_of(snapshot)),
        "skipped_for": snapshot.skipped_for(),
        "marks": {
            "edited": len(edits.captions.keys() - edits.passed_on),
            "reviewed": len(edits.reviewed),
            "left_out": sum(len(mark.keys) for mark in edits.left_out.values()),
        },
        "last_change": edits.number,
        "run": {"workers": len(workers), "rate": sum(one.rate for one in workers)} | redo,
        "recipes": [legend(each, snapshot) for each in (snapshot, *catalogue.others.values())],
        "columns": [
            {
                "name": name,
                "worst": column.worst,
                "kind": kinds[name].settings.step_kind if name in kinds else "",
                "threshold": getattr(kinds.get(name), "threshold", None),
            }
            for name, column in columns_of(snapshot).items()
        ],
        "exports": {name: one.model_dump(include=fields) for name, one in exports},
        "export_command": dataset.command("export"),
        "exact_tokens": counts_exactly(),
    }
