"""What the page is told of the dataset as a whole, at its start and whenever that changes."""

from typing import Any

import msgspec

from caption_assets.digests import digest
from caption_assets.review.columns import columns_of
from caption_assets.review.gallery.catalogue import Catalogue
from caption_assets.review.gallery.comparing import legend
from caption_assets.review.gallery.trainer import counts_exactly
from caption_assets.store.accounting import account
from caption_assets.store.change_token import read_token
from caption_assets.store.claims import live_workers
from caption_assets.store.tally import add_up


def overview(catalogue: Catalogue, since: str, redo: dict[str, Any]) -> dict[str, Any] | None:
    """None while `since` is still its `version`. Finding that out lists no result file."""
    revision, edits = catalogue.revision, catalogue.now().edits
    dataset = revision.dataset
    workers = live_workers(dataset.storage)
    latest = max(dataset.manifest_numbers(), default=0)
    version = digest(read_token(dataset.storage).hex(), edits.number, latest, len(workers), redo)
    if version == since and not workers:
        return None
    kinds = {stage.field: stage for stage in revision.recipe.stages}
    exports = revision.settings.exports.items()
    fields = {"prefix", "suffix", "template", "max_clip_tokens"}
    return {
        "version": version,
        "name": revision.name,
        "dataset": revision.manifest.dataset_id,
        "snapshot": catalogue.snapshot,
        "superseded": catalogue.is_superseded(),
        "tally": msgspec.structs.asdict(add_up(account(revision).values())),
        "skipped_for": revision.skipped_for(),
        "marks": {
            "edited": len(edits.captions.keys() - edits.passed_on),
            "reviewed": len(edits.reviewed),
            "left_out": sum(len(mark.keys) for mark in edits.left_out.values()),
        },
        "last_change": edits.number,
        "run": {"workers": len(workers), "rate": sum(one.rate for one in workers)} | redo,
        "recipes": [legend(each, revision) for each in (revision, *catalogue.others.values())],
        "columns": [
            {
                "name": name,
                "worst": column.worst,
                "kind": kinds[name].settings.step_kind if name in kinds else "",
                "threshold": getattr(kinds.get(name), "threshold", None),
            }
            for name, column in columns_of(revision).items()
        ],
        "exports": {name: one.model_dump(include=fields) for name, one in exports},
        "export_command": dataset.command("export"),
        "exact_tokens": counts_exactly(),
    }
