"""Changes that would caption every row again. They wait until a person applies them."""

from caption_assets.intake.models import with_served_model
from caption_assets.settings.reading import validate
from caption_assets.settings.skipping import SKIP_SETTINGS
from caption_assets.steps.plan import plan_recipe
from caption_assets.store.datasets import Dataset
from caption_assets.store.history import Values, recipe_part, recipes_with_results
from caption_assets.store.manifest import Manifest

_FREE = ("engine", "download", "watch", "exports", "where", *SKIP_SETTINGS)
"""Sections that change no caption, and so never have to wait."""
_PICTURE_COLUMNS = ("image_columns", "url_columns")
_PLAIN_NAMES = {"model_folders": "the model's weights", "functions": "a step's function"}


def pending_changes(dataset: Dataset, latest: Manifest, wanted: Values) -> list[str]:
    """The names of the settings in `wanted` that would give every row a new caption."""
    wanted = with_served_model(wanted, latest.unnamed_model)
    settings = validate(wanted, dataset.settings_path)
    source = validate(latest.settings, dataset.settings_path).source
    changes = [
        f"source.{name}"
        for name in _PICTURE_COLUMNS
        if getattr(source, name) != getattr(settings.source, name)
    ]
    recipe_id = plan_recipe(settings, latest.unnamed_model).id
    if recipe_id != latest.recipe_id and not _is_a_return(dataset, latest, recipe_id):
        old, new = recipe_part(latest.settings), recipe_part(wanted)
        names = [_PLAIN_NAMES.get(key, key) for key in old | new if old.get(key) != new.get(key)]
        changes += names or ["the recipe"]
    return changes


def _is_a_return(dataset: Dataset, latest: Manifest, recipe_id: str) -> bool:
    """Going back to a recipe with captions, from one that never ran, saves the model calls."""
    ran = {recipe.id for recipe in recipes_with_results(dataset)}
    return recipe_id in ran and latest.recipe_id not in ran


def without_pending(latest: Manifest, wanted: Values) -> Values:
    """The settings in force, with those of `wanted` that change no caption."""
    kept = {key: value for key, value in latest.settings.items() if key not in _FREE}
    source = {key: value for key, value in wanted["source"].items() if key not in _PICTURE_COLUMNS}
    source |= {key: value for key, value in kept["source"].items() if key in _PICTURE_COLUMNS}
    return kept | {key: wanted[key] for key in _FREE if key in wanted} | {"source": source}
