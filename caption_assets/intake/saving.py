"""Writes settings to dataset.yaml without losing what a person wrote there."""

from contextlib import suppress
from typing import Any

from caption_assets.errors import UsageError
from caption_assets.settings.reading import validate
from caption_assets.steps.plan import plan_recipe
from caption_assets.store.datasets import Dataset
from caption_assets.store.history import SavedRecipe, Values, all_recipes, recipe_part, save_recipe
from caption_assets.store.manifest import Manifest

_ABSENT = object()


def save_settings(
    dataset: Dataset, values: Values, based_on: Values | None, latest: Manifest | None
) -> None:
    """`based_on` is what the file held when `values` were worked out. Edits made since stay."""
    if values == based_on:
        return
    present = dataset.saved_settings()
    if present and based_on:
        values = _merged(based_on, values, present)
        if latest:
            _keep_written_recipe(dataset, present, values, latest)
    if values != present:
        dataset.save_settings(values)


def _merged(base: Any, ours: Any, theirs: Any) -> Any:
    """Both sets of changes to `base`. Where both changed one value, theirs wins."""
    if theirs == base:
        return ours
    if not all(isinstance(each, dict) for each in (base, ours, theirs)):
        return theirs
    merged = {
        key: _merged(*(each.get(key, _ABSENT) for each in (base, ours, theirs)))
        for key in ours | theirs
    }
    return {key: value for key, value in merged.items() if value is not _ABSENT}


def _keep_written_recipe(dataset: Dataset, written: Values, new: Values, latest: Manifest) -> None:
    """A recipe that a person wrote and never ran goes into the history before it is replaced."""
    recipe = recipe_part(written)
    if recipe == recipe_part(latest.settings) or recipe.items() <= new.items():
        return
    with suppress(UsageError):
        id = plan_recipe(validate(written, dataset.settings_path), latest.unnamed_model).id
        if id not in {known.id for known in all_recipes(dataset)}:
            kept = SavedRecipe(
                id=id,
                manifest=latest.number,
                settings=recipe,
                engine=written.get("engine", {}),
                unnamed_model=latest.unnamed_model,
            )
            save_recipe(dataset.storage, kept)
