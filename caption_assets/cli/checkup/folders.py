"""Checks of the store and of Dagster's home."""

import importlib.util
import os
import shutil
from pathlib import Path

from rich.filesize import decimal
from ruamel.yaml import YAML

from caption_assets.cli.checkup.findings import Finding
from caption_assets.cli.summary import gone_source
from caption_assets.engines.chat import dig
from caption_assets.errors import CaptionAssetsError
from caption_assets.extras import install_line
from caption_assets.orchestration.home import home_folder
from caption_assets.settings.dataset import Settings
from caption_assets.settings.reading import validate
from caption_assets.steps.plan import plan_recipe
from caption_assets.store.datasets import Dataset, Store
from caption_assets.units import counted

_LITTLE_SPACE = 100_000_000
_NEW_HOME = "Mend it, or set DAGSTER_HOME to a new folder: it is rebuilt from the store."


def check_store(
    location: str | None, name: str | None
) -> tuple[list[Finding], dict[str, Settings]]:
    """Also returns the settings that each sound dataset's next run would have."""
    try:
        store = Store(location)
        names = store.names()
    except CaptionAssetsError as error:
        return [Finding("problem", str(error))], {}
    findings, datasets = [_check_space(store, len(names))], {}
    for dataset in map(store.dataset, [name] if name else names):
        try:
            datasets[dataset.name] = settings = _next_settings(dataset)
        except CaptionAssetsError as error:
            findings.append(Finding("problem", f"{dataset.name}: {error}"))
            continue
        if gone := gone_source(dataset.name, settings.source.location, location):
            findings.append(Finding("problem", f"{dataset.name}: {gone}"))
    return findings, datasets


def _next_settings(dataset: Dataset) -> Settings:
    """Where they do not say which media are read, those that the last listing found."""
    manifest = dataset.manifest(dataset.manifest_numbers()[-1])
    settings = validate(dataset.saved_settings() or manifest.settings, dataset.settings_path)
    plan_recipe(settings)
    source = settings.source.model_copy(
        update={"media": settings.source.media or manifest.listing.media}
    )
    return settings.model_copy(update={"source": source})


def _check_space(store: Store, datasets: int) -> Finding:
    holds = f"{store.location} holds {counted(datasets, 'dataset')}"
    if "://" in store.location:
        return Finding("ok", f"{holds}. Writing was not tried.")
    folder = _nearest(Path(store.location))
    if not _is_writable(folder):
        return Finding("problem", f"{folder} is no folder that you can write to. Pass --store.")
    free = shutil.disk_usage(folder).free
    if free < _LITTLE_SPACE:
        return Finding("problem", f"{holds}, with only {decimal(free)} free. Free some space.")
    return Finding("ok", f"{holds}, with {decimal(free)} free.")


def check_home() -> Finding:
    home = home_folder()
    if not _is_writable(folder := _nearest(home)):
        return Finding("problem", f"{folder} is no folder that you can write to.\n{_NEW_HOME}")
    if (home / "dagster.yaml").exists() and (fault := _settings_fault(home)):
        return Finding("problem", fault)
    state = f"{home}." if home.exists() else f"{home} will be made when it is needed."
    if home.exists() and not os.path.isabs(os.environ.get("DAGSTER_HOME", "")):
        return Finding("note", f"{state}\nFor Dagster's own commands, set DAGSTER_HOME={home}")
    return Finding("ok", state)


def _settings_fault(home: Path) -> str | None:
    from caption_assets.orchestration.internals import accepts_settings

    file = home / "dagster.yaml"
    if not accepts_settings(home):
        return f"Dagster refuses {file}; `dagster instance info` says why.\n{_NEW_HOME}"
    reader = YAML(typ="safe")
    reader.allow_duplicate_keys = True  # Dagster allows them.
    on_postgres = dig(reader.load(file), "storage", "postgres")
    if on_postgres and not importlib.util.find_spec("dagster_postgres"):
        return f"{file} names Postgres.\nTo install its driver: {install_line('postgres')}"
    return None


def _nearest(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))


def _is_writable(folder: Path) -> bool:
    return folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)
