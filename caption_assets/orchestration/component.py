"""`CaptionDatasetComponent`: a dataset that is declared in a user's own Dagster project."""

import json
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

import dagster as dg
from pydantic import BaseModel, Field, create_model

from caption_assets.errors import UsageError
from caption_assets.intake.declared import rooted
from caption_assets.orchestration.binding import Binding, Declaration, ResourceKeys
from caption_assets.orchestration.build import dataset_defs
from caption_assets.orchestration.names import identifier
from caption_assets.orchestration.resources import CaptionEngine, CaptionStore
from caption_assets.orchestration.scaffolding import DatasetScaffolder
from caption_assets.orchestration.sensors import is_cron
from caption_assets.orchestration.upkeep import upkeep_sensor
from caption_assets.orchestration.webserver import snapshots
from caption_assets.settings.dataset import Settings
from caption_assets.settings.reading import read_yaml, validate
from caption_assets.store.datasets import STORE_VARIABLE, Dataset, Store, check_name

_FILLED_IN = {"functions", "model_folders"}


@dg.scaffold_with(DatasetScaffolder)
class CaptionDatasetComponent(dg.Component, dg.Resolvable):
    """An image dataset, captioned by a vision-language model.

    It defines NAME/dataset/source, an asset for each shard, NAME/dataset/captions, and an asset
    for each export. Its attributes are the settings of dataset.yaml, with `name`, `store` and
    `deps`. Relative paths start at the project's root.
    """

    def __init__(
        self,
        name: str,
        *,
        store: str | os.PathLike[str] | CaptionStore | None = None,
        deps: Sequence[str | dg.AssetKey | dg.AssetsDefinition] = (),
        **settings: Any,
    ) -> None:
        check_name(name)
        self.name, self.store = name, store
        self.deps = [_asset_key(dep) for dep in ([deps] if isinstance(deps, str) else deps)]
        self.settings = _checked(settings, f"The dataset '{name}'")

    @classmethod
    def model(cls) -> type[BaseModel]:
        return _attributes_model()

    @classmethod
    def resolve_from_model(cls, context: dg.ResolutionContext, model: BaseModel) -> Self:
        return cls(**_rendered(context, model.model_dump(exclude_unset=True)))

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        root = Path(context.project_root)
        where = Path(os.path.relpath(context.path, root)).as_posix()
        return self.definitions(root, origin=f"{where}, in the Dagster project {root.name}")

    def definitions(
        self,
        project_root: str | os.PathLike[str],
        *,
        engine: CaptionEngine | None = None,
        origin: str | None = None,
    ) -> dg.Definitions:
        """The dataset's definitions, for a project that declares it in Python."""
        root = Path(project_root).absolute()
        store = self._opened_store(root)
        values = rooted(self.settings, root)
        declaration = Declaration(values, origin or f"the Dagster project {root.name}", self.deps)
        dataset = Dataset(store, self.name)
        name = identifier(dataset)
        binding = Binding(dataset, ResourceKeys(f"_of_{name}"), declaration)
        loaded = snapshots(store, self.name)
        resource = self.store if isinstance(self.store, CaptionStore) else store
        resources = binding.keys.bound_to(resource, engine)
        shared = dg.Definitions(
            sensors=[upkeep_sensor(f"{name}_upkeep", store, loaded, binding)],
            resources=resources,
        )
        own = dataset_defs(binding, resources, values, loaded[0] if loaded else None)
        return dg.Definitions.merge(shared, own)

    def _opened_store(self, root: Path) -> Store:
        if isinstance(self.store, CaptionStore):
            return self.store.open()
        location = os.fspath(self.store or os.environ.get(STORE_VARIABLE) or "captions")
        return Store(location if "://" in location else root / os.path.expanduser(location))


@cache
def _attributes_model() -> type[BaseModel]:
    """Any value may be a template, so types are checked once the templates are rendered."""
    names = [*(name for name in Settings.model_fields if name not in _FILLED_IN), "prompt"]
    fields: dict[str, Any] = {
        name: (Any, Field(default=None, description="As in dataset.yaml.")) for name in names
    }
    fields |= {
        "name": (str, Field(description="The dataset's name, which starts its assets' keys.")),
        "source": (
            dict[str, Any] | str,
            Field(description="Where the pictures are: a `location`, and how to read it."),
        ),
        "store": (
            str | None,
            Field(default=None, description="A folder or a URL. By default, ./captions."),
        ),
        "deps": (
            list[str] | str,
            Field(default=[], description="The keys of the assets that write the source."),
        ),
    }
    return create_model("CaptionDatasetAttributes", __base__=dg.Model, **fields)


def _rendered(context: dg.ResolutionContext, value: Any) -> Any:
    """Only templates are rendered. Dagster would also turn the prompt `[1, 2]` into a list."""
    if isinstance(value, dict):
        return {key: _rendered(context, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_rendered(context, each) for each in value]
    if not (isinstance(value, str) and ("{{" in value or "{%" in value)):
        return value
    if (rendered := context.resolve_value(value)) is None:
        raise UsageError(f"`{value}` has no value. Set its variable, in .env for instance.")
    return rendered


def _checked(settings: dict[str, Any], subject: str) -> dict[str, Any]:
    """The settings as dataset.yaml's own reader gives them, each in its type and spelling."""
    if isinstance(source := settings.get("source"), str | os.PathLike):
        settings = settings | {"source": {"location": source}}
    text = json.dumps(_plain(settings, subject), ensure_ascii=False, default=str)  # JSON is YAML.
    values = read_yaml(text.encode(), subject)
    if (cron := validate(values, subject).watch.cron) and not is_cron(cron):
        raise UsageError(f"{subject} has `watch.cron: {cron}`. Give five fields, as in 0 3 * * *.")
    return values


def _plain(value: Any, subject: str) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each, subject) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each, subject) for each in value]
    if isinstance(value, dg.EnvVar):
        raise UsageError(
            f"{subject} has an EnvVar among its settings, which are saved in the store. Give it "
            "to a CaptionEngine instead, or read the variable with os.environ."
        )
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _asset_key(dep: str | dg.AssetKey | dg.AssetsDefinition) -> dg.AssetKey:
    if isinstance(dep, dg.AssetsDefinition):
        return dep.key
    return dg.AssetKey(dep.split("/")) if isinstance(dep, str) else dep
