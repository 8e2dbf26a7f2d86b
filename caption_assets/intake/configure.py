"""Which dataset a command means, and its settings once `--config` and flags are laid on top."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from caption_assets.errors import UsageError
from caption_assets.intake.models import has_unused_default, with_models_pinned
from caption_assets.intake.naming import find_dataset
from caption_assets.settings.layers import overlay
from caption_assets.settings.reading import read_config, validate
from caption_assets.settings.stages import StageOptions, StageSettings
from caption_assets.sources.locations import normalise_location
from caption_assets.steps import functions
from caption_assets.steps.chat.presets import LATEST_VERSION, REVISED, preset_of
from caption_assets.steps.plan import plan_recipe
from caption_assets.steps.text import clip_tokens
from caption_assets.store.datasets import Dataset, Store
from caption_assets.store.history import (
    Values,
    all_recipes,
    endpoint_url,
    endpoints_in,
    replaced_endpoints,
)

# A config file that has any of these is a whole recipe: what it no longer says no longer holds.
_RECIPE = {*StageOptions.model_fields, "stages", "caption", "pictures", "video"} - {"model"}


@dataclass(frozen=True)
class Request:
    """A command's arguments."""

    target: str | None = None
    """A source, or a dataset's name."""
    name: str | None = None
    config: Path | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    """Shaped like dataset.yaml."""


def configure(
    store: Store, request: Request, notify: Callable[[str], None]
) -> tuple[Dataset, Values]:
    """The dataset, which may be new, and its valid settings. Nothing is written."""
    config = read_config(request.config, notify) if request.config else {}
    source = overlay(config, request.flags).get("source", {})
    dataset, location = find_dataset(store, request.target, request.name, source, notify)

    latest = dataset.latest_manifest()
    values = dataset.saved_settings() or (dict(latest.settings) if latest else {})
    flags = _with_known_endpoints(dataset, overlay(values, config), request.flags)
    if latest and endpoints_in(overlay(config, flags)) and has_unused_default(dataset, values):
        values = {key: value for key, value in values.items() if key != "model"}
    if _RECIPE & config.keys():
        values = {key: value for key, value in values.items() if key not in _RECIPE}
    values = _with_flags(overlay(values, config), flags)
    if location:
        values = overlay({"source": {}}, overlay(values, {"source": {"location": location}}))
    where = str(request.config or ("the flags" if request.flags else dataset.settings_path))
    return dataset, completed(dataset, values, where, notify)


def completed(
    dataset: Dataset, values: Values, where: str, notify: Callable[[str], None]
) -> Values:
    """Write in what would otherwise depend on the machine or folder that a later run is in."""
    settings = validate(values, where)
    paths = {"location": normalise_location(settings.source.location)}
    if root := settings.source.picture_root:
        paths["picture_root"] = normalise_location(root if "://" in root else _absolute(root))
    values = overlay(values, {"source": paths})
    stages = [stage.settings for stage in plan_recipe(settings).stages]
    values = _with_functions_recorded(dataset, values, stages)
    if any(map(_has_first_version, stages)) and not _has_used_first_version(dataset):
        values = {**values, "preset_version": values.get("preset_version", LATEST_VERSION)}
    if any(stage.rules.max_clip_tokens for stage in stages):
        clip_tokens("")  # Fails now if its extra is missing, rather than after a model has loaded.
    values = with_models_pinned(dataset, values, settings, notify)
    plan_recipe(validate(values, where)).check_runnable(settings.engine)
    return values


def _has_first_version(stage: StageSettings) -> bool:
    """Whether the stage uses a preset that has been mended since."""
    return stage.preset_version == 1 and any(preset_of(one) in REVISED for one in stage.prompts)


def _has_used_first_version(dataset: Dataset) -> bool:
    recipes = all_recipes(dataset) if dataset.manifest_numbers() else []
    return any(_has_first_version(s.settings) for saved in recipes for s in saved.recipe.stages)


def _with_functions_recorded(
    dataset: Dataset, values: Values, stages: Sequence[StageSettings]
) -> Values:
    """A function's module is looked for beside the store, here, and where it was last found."""
    named = dict.fromkeys(name for s in stages for name in (s.python, *s.rules.python) if name)
    values = {key: value for key, value in values.items() if key != "functions"}
    if not named:
        return values
    store, latest = dataset.store.location, dataset.latest_manifest()
    known = latest.settings.get("functions", {}) if latest else {}
    records = {}
    for name in named:
        beside_store = None if "://" in store else os.path.dirname(store)
        folders = (beside_store, os.getcwd(), known.get(name, {}).get("folder"))
        record = functions.describe(name, list(filter(None, folders)))
        records[name] = record.model_dump(exclude_none=True)
    return values | {"functions": records}


def _with_known_endpoints(
    dataset: Dataset, values: Values, flags: Mapping[str, Any]
) -> Mapping[str, Any]:
    """An endpoint that is given again by its URL keeps the settings that it had."""
    given = flags.get("engine", {}).get("endpoints")
    if not isinstance(given, list):
        return flags
    known = replaced_endpoints(dataset.storage) | endpoints_in(values)
    other_model = flags.get("model", values.get("model")) != values.get("model")

    def with_its_settings(entry: Any) -> Any:
        had = known.get(endpoint_url(entry))
        if not (isinstance(entry, str) and isinstance(had, dict)):
            return entry
        # Its own name for the last model would outrank the model that is asked for.
        return {key: value for key, value in had.items() if key != "model" or not other_model}

    return overlay(flags, {"engine": {"endpoints": list(map(with_its_settings, given))}})


def _with_flags(values: Values, flags: Mapping[str, Any]) -> Values:
    """Lay flags on top, and take out whatever below would otherwise outrank or contradict them."""
    beaten = {key for key in ("model", "prompts", "preset", "best_of") if key in flags}
    if "preset" in flags:
        beaten.add("prompts")
    if "endpoints" in flags.get("engine", {}):
        beaten.add("endpoints")
        flags = overlay({"engine": {"kind": "auto"}}, flags)
    if {"image_columns", "url_columns"} & flags.get("source", {}).keys():
        flags = overlay({"source": {"image_columns": [], "url_columns": []}}, flags)

    values = {k: v for k, v in values.items() if k in flags or k not in beaten}
    stages = values.get("stages")
    if isinstance(stages, list) and all(isinstance(stage, dict) for stage in stages):
        chat = [s for s in stages if not s.get("python") and s.get("kind", "chat") == "chat"]
        if len(chat) > 1 and "prompts" in beaten:
            raise UsageError(
                "This recipe has several stages, so --prompt and --preset could mean any of them. "
                "Change the stage's prompts in the recipe's file instead."
            )
        values["stages"] = [
            {k: v for k, v in s.items() if k not in beaten or s not in chat} for s in stages
        ]
    return overlay(values, flags)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())
