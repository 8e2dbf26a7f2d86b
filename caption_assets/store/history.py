"""The recipes and endpoints that a dataset has had, kept so that a flag cannot lose them.

They lie in `recipes/`, apart from the manifests, which `prune --deleted` removes.
"""

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from caption_assets.settings.skipping import SKIP_SETTINGS
from caption_assets.store.manifest import Manifest
from caption_assets.store.storage import Storage

if TYPE_CHECKING:
    from caption_assets.steps.plan import Recipe
    from caption_assets.store.datasets import Dataset

Values = dict[str, Any]

_NOT_OF_THE_RECIPE = {"source", "where", "chunk_size", "engine", "download", "watch", "exports"}
_NOT_OF_THE_RECIPE |= set(SKIP_SETTINGS)
_RECIPE_FILE = re.compile(r"[0-9a-f]+\.json")
RECIPES = "recipes"
_ENDPOINTS = f"{RECIPES}/endpoints.json"


class SavedRecipe(msgspec.Struct, frozen=True, kw_only=True):
    """One recipe's settings, and the engine that it last had."""

    id: str
    manifest: int
    """The number of the manifest that last saved it. The highest is the newest."""
    settings: Values
    """The recipe's part of dataset.yaml."""
    engine: Values
    unnamed_model: str | None = None
    trial: bool = False
    """A run tried it, and it was never put in force."""

    @classmethod
    def of(cls, manifest: Manifest, *, trial: bool = False) -> "SavedRecipe":
        return cls(
            id=manifest.recipe_id,
            manifest=manifest.number,
            settings=recipe_part(manifest.settings),
            engine=manifest.settings.get("engine", {}),
            unnamed_model=manifest.unnamed_model,
            trial=trial,
        )

    @property
    def recipe(self) -> "Recipe":
        from caption_assets.settings.reading import validate
        from caption_assets.steps.plan import plan_recipe

        values = self.settings | {"source": {"location": "."}}
        return plan_recipe(validate(values, f"recipe {self.id}"), self.unnamed_model)

    @property
    def model(self) -> str | None:
        """The last stage's, which writes the captions."""
        return self.recipe.caption_stage.settings.model

    @property
    def prompts(self) -> list[str]:
        """The last stage's."""
        return self.recipe.caption_stage.settings.prompts


def recipe_part(values: Values) -> Values:
    return {key: value for key, value in values.items() if key not in _NOT_OF_THE_RECIPE}


def with_recipe(values: Values, recipe: Values) -> Values:
    """`values` with its recipe replaced, whole."""
    return {k: v for k, v in values.items() if k in _NOT_OF_THE_RECIPE or k in recipe} | recipe


def save_recipe(storage: Storage, recipe: SavedRecipe) -> None:
    path, data = f"{RECIPES}/{recipe.id}.json", msgspec.json.encode(recipe)
    if recipe.trial:
        storage.create(path, data)
    else:
        storage.write(path, data)


def saved_recipes(storage: Storage) -> list[SavedRecipe]:
    files = storage.files(RECIPES, _RECIPE_FILE.fullmatch)
    return [one for f in files if (one := storage.read_json(f"{RECIPES}/{f.name}", SavedRecipe))]


def recipes_with_results(dataset: "Dataset") -> list[SavedRecipe]:
    """Newest first. Each has its `id`, `model` and `prompts`."""
    with_results = set(dataset.storage.folders("results"))
    return [recipe for recipe in all_recipes(dataset) if recipe.id in with_results]


def all_recipes(dataset: "Dataset") -> list[SavedRecipe]:
    """Those that have results or have ever been in force, newest first."""
    storage = dataset.storage
    found = {recipe.id: recipe for recipe in saved_recipes(storage)}
    with_results = set(storage.folders("results"))
    found = {id: recipe for id, recipe in found.items() if id in with_results or not recipe.trial}
    # An older store has its recipes only in its manifests.
    for number in reversed(dataset.manifest_numbers()):
        manifest = dataset.stored_manifest(number)
        found.setdefault(manifest.recipe_id, SavedRecipe.of(manifest))
        if manifest.written_in and with_results <= found.keys():
            break
    return sorted(found.values(), key=lambda recipe: (-recipe.manifest, recipe.trial, recipe.id))


def endpoints_in(values: Values) -> dict[str, Any]:
    """The entries of the engine's and the stages' `endpoints`, by URL."""
    stages = values.get("stages")
    entries = {}
    for section in [*(stages if isinstance(stages, list) else []), values.get("engine")]:
        listed = section.get("endpoints", []) if isinstance(section, dict) else []
        for entry in listed if isinstance(listed, list) else [listed]:
            entries[endpoint_url(entry)] = entry
    return entries


def endpoint_url(entry: Any) -> str:
    return str(entry.get("url") if isinstance(entry, dict) else entry).strip().rstrip("/")


def replaced_endpoints(storage: Storage) -> dict[str, Any]:
    """The entries that dataset.yaml had for endpoints that it has since dropped, by URL."""
    return storage.read_json(_ENDPOINTS, dict[str, Any]) or {}


def keep_replaced_endpoints(storage: Storage, old: Values, new: Values) -> None:
    from caption_assets.settings.engine import EndpointSettings

    staying, dropped = endpoints_in(new), {}
    for url, entry in endpoints_in(old).items():
        # An entry that is not valid may hold a key where a URL or a variable's name belongs.
        with suppress(ValueError):
            if url not in staying and EndpointSettings.model_validate(entry):
                dropped[url] = entry
    if dropped:
        storage.write(_ENDPOINTS, msgspec.json.encode(replaced_endpoints(storage) | dropped))
