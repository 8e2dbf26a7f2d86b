"""Datasets whose settings are declared in a Dagster project, and only copied into the store."""

import os
from collections.abc import Callable
from pathlib import Path

from caption_assets.errors import UsageError
from caption_assets.intake.configure import completed
from caption_assets.settings.layers import overlay
from caption_assets.sources.locations import HUB, could_name_a_repo, is_url
from caption_assets.store.datasets import Dataset
from caption_assets.store.declared import MARKER, declared_in, declared_model
from caption_assets.store.history import Values


def refuse_if_declared(dataset: Dataset, values: Values | None = None) -> None:
    """Raise if a command would change a declared dataset's settings, to `values` or otherwise."""
    if not (origin := declared_in(dataset)):
        return
    latest = dataset.latest_manifest()
    if latest is None or values == latest.settings:
        return
    raise UsageError(
        f"The settings of '{dataset.name}' are declared in {origin}. Change them there, and then "
        f"materialize {dataset.name}/dataset/source in Dagster, which also undoes any edit of "
        f"{dataset.settings_path}. If that declaration is gone, delete "
        f"{dataset.storage.root}/{MARKER} to manage the dataset from here."
    )


def declared_values(
    dataset: Dataset, declared: Values, origin: str, notify: Callable[[str], None]
) -> Values:
    """The declaration, with what `add` would fill in. Nothing is written."""
    latest = dataset.latest_manifest()
    # The default model depends on the machine, so the one that was chosen first stays.
    # One that was declared goes with its declaration.
    chosen = latest.settings.get("model") if latest else None
    if chosen and not declared.get("model") and chosen != declared_model(dataset):
        declared = declared | {"model": chosen}
    return completed(dataset, declared, origin, notify)


def rooted(values: Values, root: Path) -> Values:
    """`values`, with each relative path taken from `root`, wherever the process was started."""

    def path(text: str) -> str:
        return text if is_url(text) else os.path.abspath(root / os.path.expanduser(text))

    def with_models(options: Values) -> Values:
        if (model := options.get("model")) and (root / model).is_dir():
            options = options | {"model": path(model)}
        if adapter := options.get("adapter"):
            options = options | {"adapter": adapter | {"path": path(adapter["path"])}}
        return options

    source = dict(values["source"])
    location = source["location"]
    # As on the command line, ORG/NAME is a path if the folder ORG exists.
    on_hub = could_name_a_repo(location) and not (root / location.partition("/")[0]).exists()
    source["location"] = HUB + location if on_hub else path(location)
    if source.get("picture_root"):
        source["picture_root"] = path(source["picture_root"])
    changes: Values = {"source": source}
    if exports := values.get("exports"):
        changes["exports"] = {name: {"to": path(one["to"])} for name, one in exports.items()}
    if stages := values.get("stages"):
        changes["stages"] = list(map(with_models, stages))
    return overlay(with_models(values), changes)
