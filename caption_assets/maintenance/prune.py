"""Removing old recipes' results and, on request, all trace of rows that the source has deleted."""

from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from itertools import compress

import numpy as np
from msgspec.structs import replace

from caption_assets.errors import UsageError
from caption_assets.exports.forgetting import forget_deleted_rows
from caption_assets.maintenance.only_captions import OnlyCaptions, has_model_caption
from caption_assets.sources.folders.batches import without_removed_names
from caption_assets.store import counts, key_index, tries
from caption_assets.store.accounting import tally_of
from caption_assets.store.change_token import note_change
from caption_assets.store.chunks import Mask
from caption_assets.store.claims import live_workers
from caption_assets.store.edits import forget_pictures
from caption_assets.store.journal import delete_journal
from caption_assets.store.manifest import Manifest
from caption_assets.store.measures import MeasureFiles
from caption_assets.store.records import content_hash, from_table
from caption_assets.store.result_files import SEALED, ResultFile
from caption_assets.store.results import Results
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.spending import Ledger
from caption_assets.store.table import entries


@dataclass
class Removal:
    """What a prune takes from one recipe's results."""

    results: Results
    staying: dict[tuple[str, ResultFile], Mask] = field(default_factory=dict)
    """For each file that loses records, with its shard's id: the records that stay."""
    captions: int = 0
    """How many go."""
    only_captions: int = 0
    """How many are a row's only one. They stay, unless the plan is for `everything`."""


@dataclass(frozen=True)
class PrunePlan:
    """All that a prune would remove. It is false if there is nothing."""

    removals: list[Removal]
    old_manifests: int
    deleted: bool

    def __bool__(self) -> bool:
        return bool(self.old_manifests) or any(removal.staying for removal in self.removals)


def plan_prune(snapshot: Snapshot, *, deleted: bool, everything: bool = False) -> PrunePlan:
    """`everything` gives up rows' only captions too."""
    _refuse_unless_idle_and_complete(snapshot)
    only = cache(lambda: OnlyCaptions(snapshot, deleted=deleted))
    removed = {shard.id: set(shard.removed) for shard in snapshot.shards}
    removals = []
    for results in Results.of_all_recipes(snapshot.dataset.storage):
        in_force = results.recipe_id == snapshot.manifest.recipe_id
        if in_force and not deleted:
            continue
        removals.append(removal := Removal(results))
        for shard_id, files in results.files().items():
            is_live = in_force and shard_id in removed
            for file in files if not is_live or removed[shard_id] else ():
                table = results.load(file)
                records = [] if table is None else from_table(table)
                stays = np.array(
                    [is_live and r.row not in removed[shard_id] for r in records], bool
                )
                precious = only().among(records) & ~stays
                removal.only_captions += int(precious.sum())
                if not everything:
                    stays |= precious
                if not stays.all():
                    removal.staying[shard_id, file] = stays
                    removal.captions += sum(map(has_model_caption, compress(records, ~stays)))
    old_manifests = len(snapshot.dataset.manifest_numbers()) - 1 if deleted else 0
    return PrunePlan(removals, old_manifests, deleted)


def prune(snapshot: Snapshot, plan: PrunePlan) -> None:
    """Each step leaves a whole store, so an interrupted prune is simply given again."""
    _refuse_unless_idle_and_complete(snapshot)
    dataset = snapshot.dataset

    def pruned(latest: Manifest | None) -> Manifest:
        if latest is None or latest.number != snapshot.manifest.number:
            raise UsageError("The dataset changed after this prune was planned. Give it again.")
        shards = tuple(snapshot.shards)
        if plan.deleted:
            shards = tuple(without_removed_names(shard, dataset.blobs) for shard in shards)
        return replace(
            latest,
            prunes=latest.prunes + 1,
            listing=replace(latest.listing, shards=shards),
            places={shard.id: snapshot.place(shard) for shard in shards},
        )

    manifest = dataset.commit(pruned)
    delete_journal(manifest.dataset_id)
    # What `try` spent is kept among its captions, until it is folded into the dataset's sum.
    (ledger := Ledger(dataset)).begin(snapshot)
    ledger.fold()
    tries.forget(dataset.store, dataset.name)
    # Key files hold hashes of the pictures and URLs that are to be forgotten.
    dataset.storage.delete_folder(key_index.FOLDER)
    for removal in plan.removals:
        _remove(removal)
    with closing(key_index.KeyIndex(dataset.storage)) as index:
        index.catch_up(lambda _: None)
    if plan.deleted:
        dataset.storage.delete_folder("damaged")
        forget_deleted_rows(snapshot)
        shown = (content_hash(entry.record.pictures) for entry in entries(snapshot))
        forget_pictures(dataset.storage, shown)
        dataset.storage.delete_folder("manifests/counts")
        dataset.forget_manifests_before(manifest.number)
        used = {s.index for s in manifest.listing.shards}
        used |= {place.skipped for place in manifest.places.values()}
        for judged in filter(None, (place.judged for place in manifest.places.values())):
            used |= {judged.skipped, judged.verdicts}
        MeasureFiles(dataset.storage).forget_deleted_rows(manifest.listing.shards)
        blobs = dataset.blobs.storage
        blobs.delete([entry.name for entry in blobs.files("") if entry.name not in used])


def _refuse_unless_idle_and_complete(snapshot: Snapshot) -> None:
    if workers := live_workers(snapshot.dataset.storage):
        raise UsageError(
            f"A run of {snapshot.name} is under way on {workers[0].process.host}, and may yet "
            "reuse old results. Prune when it has ended."
        )
    tally = tally_of(snapshot)
    if tally.missing or snapshot.uncounted():
        raise UsageError(
            f"{tally.describe_missing()} They may yet reuse old results, so finish with "
            f"`{snapshot.dataset.command('run')}` before you prune."
        )


def _remove(removal: Removal) -> None:
    results, storage = removal.results, removal.results.storage
    for (shard_id, file), stays in removal.staying.items():
        if stays.any() and (table := results.load(file)) is not None:
            results.write(shard_id, SEALED, table.filter(stays), file.start, file.stop)
        storage.delete([file.path])
    note_change(storage)
    left = results.files()
    for shard_id in (shard_id for shard_id, files in left.items() if not files):
        storage.delete_folder(f"{results.folder}/{shard_id}")
    if not any(left.values()):
        storage.delete_folder(results.folder)
        storage.delete_folder(f"damaged/{results.recipe_id}")
        storage.delete_folder(f"{counts.FOLDER}/{results.recipe_id}")
