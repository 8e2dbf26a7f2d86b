"""Finds the folders of a dataset's models and adapters, and records what they hold.

A folder inside the project, which is the folder that holds the store, is also recorded by its
path from there. So a project that is moved or copied loads its own models.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from caption_assets.engines.local import adapter_digest, weights_digest
from caption_assets.errors import UsageError
from caption_assets.settings.stages import Adapter, ModelFolder, StageSettings
from caption_assets.store.datasets import Dataset
from caption_assets.store.history import Values


def recorded_folders(
    dataset: Dataset, models: Sequence[str], notify: Callable[[str], None]
) -> list[Values]:
    """The dataset's `model_folders`, brought up to date for the `models` that run locally."""
    latest = dataset.latest_manifest()
    folders = _folders_in(latest.settings if latest else {})
    if any(model not in folders and _typed_folder(dataset, model) for model in models):
        folders = _folders_of_earlier_recipes(dataset) | folders
    for model in models:
        before = folders.get(model)
        if not (path := _find(dataset, model, before)):
            continue
        folders[model] = _described(dataset, model, path, before.first_weights if before else None)
        if before and before.weights != folders[model].weights:
            notify(f"The model in {path} has changed, so it counts as another model.")
    return [folder.model_dump(exclude_none=True) for folder in folders.values()]


def with_adapter_recorded(dataset: Dataset, options: Values) -> Values:
    """`options`, of the whole file or of one stage, with its adapter's place and hash."""
    if not options.get("adapter"):
        return options
    given = Adapter.model_validate(options["adapter"])
    if not (path := _present_path(dataset, given)).is_dir():
        path = _moved_with_project(dataset, path, given.sha256) or path
    adapter = {"path": str(path), "sha256": adapter_digest(str(path))}
    if in_project := _in_project(dataset, path):
        adapter["in_project"] = in_project
    return options | {"adapter": adapter}


def with_present_paths(dataset: Dataset, stage: StageSettings) -> StageSettings:
    """The stage, with the paths that its folders have today. The project may have moved."""

    def moved(folder: Adapter | ModelFolder) -> Adapter | ModelFolder:
        return folder.model_copy(update={"path": str(_present_path(dataset, folder))})

    folders = [moved(stage.model_folder)] if stage.model_folder else []
    adapter = stage.adapter and moved(stage.adapter)
    return stage.model_copy(update={"model_folders": folders, "adapter": adapter})


def earlier_settings(dataset: Dataset) -> Iterator[Values]:
    """The settings of each manifest, from the newest to the oldest."""
    for number in reversed(dataset.manifest_numbers()):
        yield dataset.stored_manifest(number).settings


def _folders_in(values: Mapping[str, Any]) -> dict[str, ModelFolder]:
    folders = map(ModelFolder.model_validate, values.get("model_folders", []))
    return {folder.model: folder for folder in folders}


def _folders_of_earlier_recipes(dataset: Dataset) -> dict[str, ModelFolder]:
    """Includes each folder that was used by name alone, whose present weights keep that name."""
    folders: dict[str, ModelFolder] = {}
    named: set[str] = set()
    for values in earlier_settings(dataset):
        folders = _folders_in(values) | folders
        named |= {part.get("model") or "" for part in (values, *values.get("stages", []))}
    for model in sorted(named - folders.keys()):
        if model and (path := _typed_folder(dataset, model)):
            folder = _described(dataset, model, path, None)
            folders[model] = folder.model_copy(update={"first_weights": folder.weights})
    return folders


def _find(dataset: Dataset, model: str, before: ModelFolder | None) -> Path | None:
    """None for a Hub name, and for a folder that this machine does not have."""
    typed = _typed_folder(dataset, model)
    if before is None or not (known := _present_path(dataset, before)).is_dir():
        return typed
    # An absolute path is out of date in a copied project, but a relative one may be meant anew.
    is_another = typed and not Path(model).expanduser().is_absolute() and not typed.samefile(known)
    if typed and is_another and weights_digest(typed) != weights_digest(known):
        raise UsageError(
            f"For '{dataset.name}', the model {model} is {known}. From here it is {typed}, which "
            "holds another model. Pass the full path of the one that you mean as --model."
        )
    return known


def _described(dataset: Dataset, model: str, path: Path, first: str | None) -> ModelFolder:
    return ModelFolder(
        model=model,
        path=str(path),
        in_project=_in_project(dataset, path),
        weights=weights_digest(path),
        first_weights=first,
    )


def _typed_folder(dataset: Dataset, model: str) -> Path | None:
    """The folder that a name means from the current folder, or else from the project's."""
    for start in filter(None, (Path.cwd(), _project(dataset))):
        if os.path.isdir(path := os.path.abspath(start / os.path.expanduser(model))):
            return Path(path)
    return None


def _present_path(dataset: Dataset, folder: Adapter | ModelFolder) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(folder.path)))
    project, inside = _project(dataset), folder.in_project
    # A path that no longer ends with `in_project` has been edited by hand, and so it stands.
    if project and inside and path.as_posix().endswith(f"/{inside}"):
        return project / inside if (project / inside).is_dir() else path
    return path


def _moved_with_project(dataset: Dataset, path: Path, sha256: str | None) -> Path | None:
    """For an adapter with no `in_project`: an end of its path that leads to the same files."""
    if sha256 and (project := _project(dataset)):
        for start in range(1, len(path.parts)):
            candidate = project.joinpath(*path.parts[start:])
            with suppress(UsageError):
                if adapter_digest(str(candidate)) == sha256:
                    return candidate
    return None


def _in_project(dataset: Dataset, path: Path) -> str | None:
    project = _project(dataset)
    return path.relative_to(project).as_posix() if project and project in path.parents else None


def _project(dataset: Dataset) -> Path | None:
    location = dataset.store.location
    return None if "://" in location else Path(os.path.abspath(location)).parent
