"""Which model each stage means, written into the settings so that every machine agrees."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from caption_assets.engines import engine_kind, served_model, stage_endpoints
from caption_assets.engines.local import automatic_kind, default_model
from caption_assets.engines.names import same_model
from caption_assets.errors import UsageError
from caption_assets.intake.model_folders import (
    earlier_settings,
    recorded_folders,
    with_adapter_recorded,
)
from caption_assets.settings.dataset import Settings
from caption_assets.settings.engine import EngineSettings
from caption_assets.settings.reading import validate
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.plan import plan_recipe
from caption_assets.store.datasets import Dataset
from caption_assets.store.history import Values, endpoints_in
from caption_assets.store.manifest import Manifest
from caption_assets.store.snapshot import Snapshot

_COMMIT = re.compile(r"[0-9a-f]{7,40}")


def with_models_pinned(
    dataset: Dataset, values: Values, settings: Settings, notify: Callable[[str], None]
) -> Values:
    """`values` with the default model named, and with what its folders and adapters hold."""
    latest = dataset.latest_manifest()
    in_use = latest.settings.get("model") if latest else None
    if model := _missing_model(_stages(settings), settings.engine, in_use):
        values = values | {"model": model}
        settings = settings.model_copy(update={"model": model})
    stages = _stages(settings)
    if latest:
        _refuse_a_model_that_is_not_asked_for(dataset, latest, settings)
        values = _with_the_models_own_commit(dataset, latest.settings, values)
    else:
        for (_, url), (model, sent) in _own_names(settings).items():
            if not same_model(model, sent):
                notify(f"{url} has its own `model`, so it is asked for '{sent}' and not '{model}'.")
    local = [s.model for s in stages if s.model and engine_kind(s, settings.engine) != "endpoint"]
    local += [s.settings.model for s in plan_recipe(settings).match_stages if s.settings.model]
    values = {key: value for key, value in values.items() if key != "model_folders"}
    if folders := recorded_folders(dataset, list(dict.fromkeys(local)), notify):
        values["model_folders"] = folders
    if "stages" in values:
        values["stages"] = [with_adapter_recorded(dataset, stage) for stage in values["stages"]]
    return with_adapter_recorded(dataset, values)


def has_unused_default(dataset: Dataset, values: Values) -> bool:
    """Whether `model` is only what `add` chose for this machine, which a server need not have."""
    if endpoints_in(values) or values.get("model_revision") or dataset.storage.folders("results"):
        return False
    engine = values.get("engine")
    kind = engine.get("kind", "auto") if isinstance(engine, dict) else "auto"
    model: str | None = values.get("model")
    return model == default_model(automatic_kind() if kind == "auto" else kind, model)


def with_served_model(values: Values, served: str | None) -> Values:
    """Settings that name no model mean the one that their endpoint was found to serve."""
    return values | {"model": served} if served and not values.get("model") else values


def with_model_named(snapshot: Snapshot) -> Snapshot:
    """Ask the endpoint what it serves, for a dataset that was added with no model, and save it."""
    unnamed = [stage for stage in snapshot.recipe.chat_stages if stage.settings.model is None]
    if not unnamed:
        return snapshot
    dataset, model = snapshot.dataset, served_model(unnamed[0].settings, snapshot.settings.engine)

    def named(manifest: Manifest) -> Manifest:
        if manifest.unnamed_model or manifest.recipe_id != snapshot.manifest.recipe_id:
            return manifest
        return replace(manifest, unnamed_model=model, settings=manifest.settings | {"model": model})

    dataset.commit(lambda latest: named(latest or snapshot.manifest))
    if (saved := dataset.saved_settings()) and not saved.get("model"):
        dataset.save_settings(saved | {"model": model})
    return Snapshot(dataset, named(snapshot.manifest))


def _missing_model(
    stages: Sequence[StageSettings], engine: EngineSettings, in_use: str | None
) -> str | None:
    """None where no stage needs one, or where only the endpoint can say."""
    unnamed = [stage for stage in stages if stage.model is None]
    if own := [stage.name for stage in unnamed if stage.endpoints]:
        raise UsageError(f"Stage '{own[0]}' has its own endpoints: give it a `model`.")
    if not unnamed:
        return None
    if (kind := engine_kind(unnamed[0], engine)) == "endpoint":
        return next((endpoint.model for endpoint in engine.endpoints if endpoint.model), None)
    return default_model(kind, in_use)


def _stages(settings: Settings) -> list[StageSettings]:
    return [stage.settings for stage in plan_recipe(settings).chat_stages]


def _refuse_a_model_that_is_not_asked_for(
    dataset: Dataset, latest: Manifest, settings: Settings
) -> None:
    """An endpoint's own `model` is what it is sent, so the two names must change together."""
    if not (now := _own_names(settings)):
        return
    before = _own_names(validate(latest.settings, dataset.settings_path))
    aliases = set(settings.engine.model_aliases)

    def differ(one: str, other: str) -> bool:
        return not (same_model(one, other) or {one, other} <= aliases)

    for (stage, url), (model, sent) in now.items():
        former_model, former_sent = before.get((stage, url), (model, sent))
        if model != former_model and sent == former_sent and differ(model, sent):
            raise UsageError(
                f"{url} has its own `model: {sent}`, so that model would caption every row again, "
                f"and '{model}' would not be asked. Change or remove that line in "
                f"{dataset.settings_path}, or replace the entry: pass --endpoint {url} too."
            )
        if model == former_model and differ(sent, former_sent) and differ(model, sent):
            raise UsageError(
                f"The `model` of {url} has changed from '{former_sent}' to '{sent}', but the "
                f"recipe's model is still '{model}'. To caption every row with the new one, pass "
                f"--model {sent}. If the two are one model, set `model_aliases: "
                f'["{former_sent}", "{sent}"]` under `engine` in {dataset.settings_path}.'
            )


def _own_names(settings: Settings) -> dict[tuple[str, str], tuple[str, str]]:
    """By stage and URL: the stage's model, and that endpoint's own name for it."""
    return {
        (stage.name, endpoint.url): (stage.model, endpoint.model)
        for stage in _stages(settings)
        for endpoint in stage_endpoints(stage, settings.engine)
        if stage.model and endpoint.model
    }


def _with_the_models_own_commit(dataset: Dataset, before: Values, values: Values) -> Values:
    """A commit belongs to one model: another model sheds it, and that model gets it back."""
    model, snapshot = values.get("model"), values.get("model_revision")
    if model == before.get("model") or snapshot != before.get("model_revision"):
        return values
    if snapshot and not _COMMIT.fullmatch(snapshot):
        return values
    earlier = next((old for old in earlier_settings(dataset) if old.get("model") == model), {})
    values = {key: value for key, value in values.items() if key != "model_revision"}
    if _COMMIT.fullmatch(commit := earlier.get("model_revision") or ""):
        values["model_revision"] = commit
    return values
