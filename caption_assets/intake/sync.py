"""Bringing a dataset's manifest up to date with its settings and its source."""

import os
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from caption_assets.intake.evidence import StoredEvidence
from caption_assets.intake.filtering import with_filter_applied
from caption_assets.intake.models import with_served_model
from caption_assets.intake.placing import place_shards
from caption_assets.intake.saving import save_settings
from caption_assets.intake.sidecars import follow_sidecars
from caption_assets.media.image import PREPARATION
from caption_assets.settings.dataset import Settings
from caption_assets.settings.reading import validate
from caption_assets.sources.listing import list_source
from caption_assets.steps.plan import plan_recipe
from caption_assets.store.chunks import default_chunk_size
from caption_assets.store.datasets import Dataset
from caption_assets.store.history import Values
from caption_assets.store.manifest import Manifest
from caption_assets.store.snapshot import Snapshot

if TYPE_CHECKING:
    from caption_assets.intake.scenes import SceneFinder


def sync(
    dataset: Dataset,
    values: Values,
    notify: Callable[[str], None],
    *,
    settle_seconds: float = 0,
    rescan: bool = False,
    save: bool = True,
) -> Snapshot:
    """Save the settings and commit what the source now holds. On any error, neither changes.

    Without `save`, dataset.yaml keeps whatever it says.
    """
    # It is read first, so that an edit made during a long listing can be told and kept.
    saved = dataset.saved_settings()
    evidence = StoredEvidence(dataset, hashes_new_files=True)
    if rescan:
        evidence.checked = set()

    def build(latest: Manifest | None) -> Manifest:
        manifest = draft(dataset, values, latest, notify, settle_seconds, rescan, evidence)
        if save:
            save_settings(dataset, manifest.settings, saved, latest)
        return manifest

    manifest = dataset.commit(build)
    evidence.save()
    return just_listed(dataset, manifest, evidence, notify)


def just_listed(
    dataset: Dataset, manifest: Manifest, evidence: StoredEvidence, notify: Callable[[str], None]
) -> Snapshot:
    """The snapshot of a new listing, with the rows whose sidecars have changed made missing."""
    snapshot = Snapshot(dataset, manifest)
    snapshot.remote_sidecars = evidence.remote_sidecars
    follow_sidecars(snapshot, notify)
    return snapshot


def commit_listing(dataset: Dataset, notify: Callable[[str], None]) -> Manifest:
    """Commit what the source now holds, under the settings in force and not dataset.yaml's."""
    evidence = StoredEvidence(dataset, hashes_new_files=True)

    def build(latest: Manifest | None) -> Manifest:
        assert latest
        return draft(dataset, latest.settings, latest, notify, evidence=evidence)

    manifest = dataset.commit(build)
    evidence.save()
    return manifest


def draft(
    dataset: Dataset,
    values: Values,
    latest: Manifest | None,
    notify: Callable[[str], None],
    settle_seconds: float = 0,
    rescan: bool = False,
    evidence: StoredEvidence | None = None,
) -> Manifest:
    """The manifest that would follow `latest`. Only blobs are written.

    For one that may be committed, give `evidence` that hashes new files. New pictures are then
    measured for `skip` too.
    """
    evidence = evidence or StoredEvidence(dataset, hashes_new_files=False)
    unnamed_model = latest.unnamed_model if latest else None
    values = with_served_model(values, unnamed_model)
    settings = validate(values, dataset.settings_path)
    recipe = plan_recipe(settings, unnamed_model)
    before = None
    if latest and not rescan and _reading(latest.settings) == _reading(values):
        before = Snapshot(dataset, latest)

    listing = list_source(
        settings.source,
        dataset.blobs,
        replace(before.manifest.listing, shards=tuple(before.shards)) if before else None,
        notify=notify,
        ignore=own_folders(dataset, settings),
        settle_seconds=settle_seconds,
        evidence=evidence,
        rescan_command=dataset.command("add", "--rescan"),
        find_scenes=_scene_finder(settings, notify),
    )
    recipe.check_columns(listing.columns)
    size = (
        settings.chunk_size or (latest and latest.chunk_size) or default_chunk_size(listing.shards)
    )
    places = place_shards(listing.shards, latest)
    if settings.where:
        places = with_filter_applied(dataset, settings, listing, places, before)
    manifest = Manifest(
        number=0,
        dataset_id=latest.dataset_id if latest else uuid.uuid4().hex,
        first_id=latest.first_id if latest else None,
        written_in=latest.written_in if latest else None,
        settings=values | {"chunk_size": size},
        recipe_id=recipe.id,
        unnamed_model=unnamed_model,
        chunk_size=size,
        prunes=latest.prunes if latest else 0,
        preparation=latest.preparation if latest else PREPARATION,
        listing=listing,
        places=places,
    )
    if not (settings.skip or settings.measure):
        return manifest
    from caption_assets.intake.skipping import with_skips

    measure = evidence.hashes_new_files
    return with_skips(dataset, manifest, settings, latest, notify, measure=measure, rescan=rescan)


def _scene_finder(settings: Settings, notify: Callable[[str], None]) -> "SceneFinder | None":
    if not settings.source.scenes:
        return None
    from caption_assets.intake.scenes import SceneFinder

    return SceneFinder(settings, notify)


def own_folders(dataset: Dataset, settings: Settings) -> list[str]:
    """Folders that we write, which are no part of the source even if they lie inside it."""
    store = dataset.store.location
    exports = [e.target(store) for e in settings.exports.values() if not e.goes_beside_source]
    home = os.environ.get("DAGSTER_HOME") or "dagster_home"
    folders = [store, home, *exports]
    paths = [folder if "://" in folder else os.path.abspath(folder) for folder in folders]
    return [path for path in paths if path != settings.source.location]


def _reading(values: Values) -> Values:
    """The settings that decide what a file's rows are."""
    source = values["source"]
    return {
        k: v
        for k, v in source.items()
        if v not in (None, [], "") and k not in ("location", "revision")
    }
