"""Tries a new recipe, endpoint or filter before it displaces one that has captioned rows.

The settings on trial exist only in the memory of the run that tries them. However that run ends,
dataset.yaml and the manifest in force stay as they were until `Trial.adopt` is called.
"""

import threading
from collections.abc import Callable

from msgspec.structs import replace

from caption_assets.intake.evidence import StoredEvidence
from caption_assets.intake.models import with_served_model
from caption_assets.intake.saving import save_settings
from caption_assets.intake.sync import commit_listing, draft, just_listed, sync
from caption_assets.settings.reading import validate
from caption_assets.steps.plan import plan_recipe
from caption_assets.store.accounting import account
from caption_assets.store.datasets import Dataset
from caption_assets.store.edits import BY_HAND
from caption_assets.store.history import SavedRecipe, Values, endpoints_in, save_recipe
from caption_assets.store.manifest import Manifest
from caption_assets.store.snapshot import Snapshot


class Trial(Dataset):
    """A dataset as it would be under new settings. Its results go to the real dataset's folder."""

    def __init__(
        self, real: Dataset, saved: Values | None, before: Manifest, manifest: Manifest
    ) -> None:
        super().__init__(real.store, real.name)
        self.real = real
        self.is_adopted = False
        self.changes_engine = _engine(manifest.settings) != _engine(saved or before.settings)
        self._saved, self._before, self._manifest = saved, before, manifest
        self._lock = threading.RLock()
        save_recipe(self.storage, SavedRecipe.of(manifest, trial=True))

    def adopt(self) -> None:
        """Put the settings in force, unless someone has chosen another recipe meanwhile."""

        def build(latest: Manifest | None) -> Manifest:
            tried = self._manifest
            if latest and latest.recipe_id not in (self._before.recipe_id, tried.recipe_id):
                return latest
            if latest and latest.number != self._before.number:
                tried = draft(self.real, tried.settings, latest, lambda _: None)
                tried = replace(tried, unnamed_model=self._manifest.unnamed_model)
            save_settings(self.real, tried.settings, self._saved, latest)
            return tried

        with self._lock:
            if not self.is_adopted:
                self.real.commit(build)
                self.is_adopted = True

    def manifest(self, number: int) -> Manifest:
        return self._manifest if number == self._manifest.number else self.real.manifest(number)

    def latest_manifest(self) -> Manifest | None:
        return self.real.latest_manifest() if self.is_adopted else self._manifest

    def commit(self, build: Callable[[Manifest | None], Manifest]) -> Manifest:
        with self._lock:
            if self.is_adopted:
                return self.real.commit(build)
            self._manifest = build(self._manifest)
            return self._manifest

    def saved_settings(self) -> Values | None:
        return self.real.saved_settings() if self.is_adopted else self._manifest.settings

    def save_settings(self, values: Values) -> None:
        with self._lock:
            if self.is_adopted:
                self.real.save_settings(values)
            else:
                self._manifest = replace(self._manifest, settings=values)


def sync_or_try(dataset: Dataset, values: Values, notify: Callable[[str], None]) -> Snapshot:
    """Like `sync`, but the snapshot's dataset is a Trial if `values` would displace what worked."""
    latest, saved = dataset.latest_manifest(), dataset.saved_settings()
    if latest is None or not _displaces(dataset, latest, saved, values):
        return sync(dataset, values, notify)
    said: set[str] = set()

    def once(text: str) -> None:
        if text not in said:
            said.add(text)
            notify(text)

    if values["source"] == latest.settings["source"]:
        # New rows are numbered in the store, so that workers with the same flags agree on them.
        latest = commit_listing(dataset, once)
    evidence = StoredEvidence(dataset, hashes_new_files=True)
    manifest = draft(dataset, values, latest, once, evidence=evidence)
    manifest = replace(manifest, number=latest.number + 1)
    return just_listed(Trial(dataset, saved, latest, manifest), manifest, evidence, notify)


def has_captions(snapshot: Snapshot) -> bool:
    """Whether its recipe has made any. An edit shows nothing about a recipe."""
    return any(t.captioned > t.flags.get(BY_HAND, 0) for t in account(snapshot).values())


def _displaces(dataset: Dataset, latest: Manifest, saved: Values | None, values: Values) -> bool:
    named = with_served_model(values, latest.unnamed_model)
    recipe = plan_recipe(validate(named, dataset.settings_path), latest.unnamed_model)
    same = recipe.id == latest.recipe_id and _engine(values) == _engine(saved or latest.settings)
    same = same and values.get("where") in (None, "", latest.settings.get("where"))
    return not same and has_captions(Snapshot(dataset, latest))


def _engine(values: Values) -> tuple[object, set[str]]:
    engine = values.get("engine")
    kind = engine.get("kind", "auto") if isinstance(engine, dict) else "auto"
    return kind, set(endpoints_in(values))
