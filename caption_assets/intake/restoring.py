"""Puts an earlier recipe back in force. It reads no source and calls no model."""

from msgspec.structs import replace

from caption_assets.errors import UsageError
from caption_assets.intake.declared import refuse_if_declared
from caption_assets.intake.saving import save_settings
from caption_assets.store.datasets import Dataset
from caption_assets.store.history import SavedRecipe, Values, all_recipes, with_recipe
from caption_assets.store.manifest import Manifest
from caption_assets.store.snapshot import Snapshot


def restore(dataset: Dataset, recipe_id: str) -> Snapshot:
    """`recipe_id` may be the start of one."""
    refuse_if_declared(dataset)
    wanted = _find(dataset, recipe_id)

    def build(latest: Manifest | None) -> Manifest:
        assert latest
        wanted.recipe.check_columns(latest.listing.columns)
        # Another model needs the engine that served it. The same one may have moved since.
        other_model = _models(wanted) != _models(SavedRecipe.of(latest))

        def restored(values: Values) -> Values:
            values = with_recipe(values, wanted.settings)
            return values | {"engine": wanted.engine} if other_model else values

        saved = dataset.saved_settings()
        save_settings(dataset, restored(saved or latest.settings), saved, latest)
        return replace(
            latest,
            settings=restored(latest.settings),
            recipe_id=wanted.id,
            unnamed_model=wanted.unnamed_model,
        )

    return Snapshot(dataset, dataset.commit(build))


def _find(dataset: Dataset, start: str) -> SavedRecipe:
    recipes = all_recipes(dataset)
    found = [recipe for recipe in recipes if start and recipe.id.startswith(start)]
    if len(found) != 1:
        raise UsageError(
            f"'{start}' does not name one recipe of {dataset.name}. "
            f"Choose from: {', '.join(recipe.id for recipe in found or recipes)}."
        )
    return found[0]


def _models(saved: SavedRecipe) -> set[str | None]:
    return {stage.settings.model for stage in saved.recipe.chat_stages}
