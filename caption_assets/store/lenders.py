"""The store's other datasets, and its tries, as far as they have asked what this dataset asks."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from caption_assets.digests import digest
from caption_assets.errors import CaptionAssetsError
from caption_assets.media.image import PREPARATION
from caption_assets.steps.base import Stage
from caption_assets.store import tries
from caption_assets.store.datasets import Dataset
from caption_assets.store.history import SavedRecipe, recipes_with_results, saved_recipes
from caption_assets.store.key_index import KeyIndex
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.storage import Storage


@dataclass(frozen=True)
class Lender:
    """A dataset, or a `try`, whose outputs another dataset may reuse."""

    name: str
    index: KeyIndex
    preparation: int
    """The oldest way in which any of its pictures may have been prepared."""
    twins: dict[str, list[Stage]]
    """For each of our stages by name: that stage, under each fingerprint that it has there."""


def find_lenders(snapshot: Snapshot) -> Iterator[Lender]:
    ours = snapshot.recipe.chat_stages
    for name, storage, preparation, recipes in _candidates(snapshot) if ours else ():
        theirs = _fingerprints(recipes)
        twins = {
            stage.name: [_with_fingerprint(stage, one) for one in sorted(theirs[_meaning(stage)])]
            for stage in ours
            if stage.settings.model and _meaning(stage) in theirs
        }
        if twins:
            yield Lender(name, KeyIndex(storage, is_own=False), preparation, twins)


def other_datasets(snapshot: Snapshot) -> list[Dataset]:
    store = snapshot.dataset.store
    found = []
    for name in sorted(store.storage.folders("")):
        with suppress(CaptionAssetsError):
            if name != snapshot.name and store.has(name):
                found.append(Dataset(store, name))
    return found


def _candidates(snapshot: Snapshot) -> Iterator[tuple[str, Storage, int, list[SavedRecipe]]]:
    """A dataset that cannot be read, or that is being removed, stops no other dataset's run."""
    for dataset in other_datasets(snapshot):
        with suppress(CaptionAssetsError, FileNotFoundError):
            if recipes := recipes_with_results(dataset):
                latest = dataset.stored_manifest(max(dataset.manifest_numbers(), default=0))
                yield dataset.name, dataset.storage, latest.preparation, recipes
    with suppress(CaptionAssetsError):
        for name, storage in tries.folders(snapshot.dataset.store).items():
            yield f"the try of {name}", storage, PREPARATION, saved_recipes(storage)


def _fingerprints(recipes: Iterable[SavedRecipe]) -> dict[str, set[str]]:
    """The fingerprints of their chat stages, by meaning."""
    found: dict[str, set[str]] = {}
    for saved in recipes:
        with suppress(CaptionAssetsError):
            for stage in saved.recipe.chat_stages:
                found.setdefault(_meaning(stage), set()).add(stage.fingerprint)
    return found


def _meaning(stage: Stage) -> str:
    """A fingerprint holds only within its dataset, where it may stand for "the model that the
    endpoint served at first", or for a folder's first weights. This holds in any dataset."""
    folder = stage.settings.model_folder
    return digest(folder.weights if folder else stage.settings.model, *stage.identity()[1:])


def _with_fingerprint(stage: Stage, fingerprint: str) -> Stage:
    twin = copy.copy(stage)
    twin.fingerprint = fingerprint
    return twin
