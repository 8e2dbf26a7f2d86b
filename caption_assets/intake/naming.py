"""Which dataset a word means: a dataset's name, its folder in the store, or its source."""

import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from caption_assets.digests import digest
from caption_assets.errors import SourceError, UsageError
from caption_assets.sources.locations import (
    HUB,
    PATTERN,
    could_name_a_repo,
    default_name,
    is_url,
    normalise_location,
)
from caption_assets.store.datasets import NAME, Dataset, Store, check_name


def find_dataset(
    store: Store,
    target: str | None,
    name: str | None,
    source: Mapping[str, Any],
    notify: Callable[[str], None],
) -> tuple[Dataset, str | None]:
    """The dataset, which may be new, and the location that this command gives it, if any."""
    if target == "":
        # An unset shell variable must not pass for "the store's only dataset".
        raise UsageError("The source is blank. Name a folder, a file, a URL or a dataset.")
    if name is not None:
        check_name(name)
    if target and name in (None, target) and store.has(target):
        return store.dataset(meant_name(store, target)), None
    if not source.get("location") and (written := _hand_written(store, target, name)):
        return written, None
    if target and (inside := _dataset_at(store, target)) and name in (None, inside):
        return store.dataset(inside), None
    if target and not os.path.lexists(target):
        _refuse_if_mistyped(store, target)
    given = target or source.get("location")
    if not given:
        return store.dataset(name or _only_name(store)), None
    location = normalise_location(str(given))
    if name:
        dataset = Dataset(store, name)
        if (before := _saved_source(dataset).get("location", location)) != location:
            notify(f"Reading {location} for '{name}' in place of {before}. Captions are kept.")
        return dataset, location
    return Dataset(store, _name_for(store, location, source)), location


def meant_name(store: Store, word: str) -> str:
    """The name, if `word` is a dataset's name or folder; or else `word` as it is.

    Raises UsageError where the name is also a path to other data.
    """
    name = word.rstrip("/")
    if not (os.path.exists(name) and store.has(name)):
        return _dataset_at(store, word) or word
    dataset = Dataset(store, name)
    if not _is_other_data(dataset):
        return name
    source = _saved_source(dataset)["location"]
    path = os.path.join(os.curdir, name)
    lines = [
        f"'{name}' is both a dataset, which reads {source}, and a path to other data here.",
        f"For the dataset, write its folder in place of its name: {dataset.storage.root}",
    ]
    if other := dataset_reading(store, path):
        lines.append(f"For the data here, write the name of the dataset that reads it: {other}")
    else:
        run = store.command("run", path, "--name", _free_name(store, name))
        lines.append(f"To caption the data here as a new dataset: {run}")
        if source_is_gone(source):
            add = store.command("add", path, "--name", name)
            lines.append(f"If it is the dataset's own source, which has moved: {add}")
    raise UsageError("\n".join(lines))


def word_for(dataset: Dataset) -> str:
    """What to type for the dataset in this working folder."""
    is_ambiguous = os.path.exists(dataset.name) and _is_other_data(dataset)
    return dataset.storage.root if is_ambiguous else dataset.name


def dataset_reading(store: Store, source: str) -> str | None:
    """The name of the dataset that reads this source, if one does."""
    try:
        location = normalise_location(source)
    except SourceError:
        return None
    names = _readers(store, location)
    if len(names) > 1:
        raise UsageError(f"Several datasets read {location}: {', '.join(names)}. Name one.")
    return names[0] if names else None


def source_is_gone(location: str) -> bool:
    """Whether a local source is absent. A pattern is judged by the folder that it starts in."""
    if is_url(location) or os.path.exists(location):
        return False
    magic = PATTERN.search(location)
    return not (magic and os.path.isdir(os.path.dirname(location[: magic.start()])))


def safe_name(text: str) -> str:
    """Letters, digits, `_` and `-` only: all that Dagster's keys and every file system accept."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", plain).strip("_-")[:80]
    return name or f"x{digest(text, length=7)}"


def _hand_written(store: Store, target: str | None, name: str | None) -> Dataset | None:
    """The dataset of this name, if all that it has so far is a dataset.yaml with a source."""
    word = target or name
    if not (word and name in (None, word) and NAME.fullmatch(word)) or store.has(word):
        return None
    dataset = Dataset(store, word)
    source = (dataset.saved_settings() or {}).get("source")
    return dataset if isinstance(source, dict) and source.get("location") else None


def _dataset_at(store: Store, path: str) -> str | None:
    folder, name = os.path.split(path.rstrip("/") if is_url(path) else os.path.abspath(path))
    return name if folder == store.location and store.has(name) else None


def _is_other_data(dataset: Dataset) -> bool:
    """Whether the path that has the dataset's name holds pictures or tables of something else."""
    path = Path(os.path.realpath(dataset.name))
    source = _saved_source(dataset)
    own = [source["location"], source.get("picture_root"), dataset.storage.root]
    for place in (Path(os.path.realpath(each)) for each in own if each and not is_url(each)):
        if place.is_relative_to(path) or path.is_relative_to(place):
            return False
    if _is_an_export(dataset.store, path) or _is_a_download(dataset, path):
        return False
    from caption_assets.sources.kinds import is_data

    if path.is_file():
        return is_data(path.name)
    return any(is_data(file) for _, _, files in os.walk(path) for file in files)


def _is_an_export(store: Store, path: Path) -> bool:
    """Whether an export has written to this path, and it is no dataset's source.

    `exports.ledger` names a ledger for its target: by its path in the project, or its whole path.
    """
    project = Path(os.path.realpath(store.location)).parent
    inside = path.relative_to(project).as_posix() if path.is_relative_to(project) else str(path)
    marks = {digest(inside), digest(str(path))}
    has_ledger = store.storage.files(".exports", lambda name: any(mark in name for mark in marks))
    return bool(has_ledger) and not _readers(store, os.path.abspath(path))


def _is_a_download(dataset: Dataset, path: Path) -> bool:
    """Whether the source is remote, and its first files lie here under their names and sizes."""
    from caption_assets.sources.shards import listed_files

    manifest = dataset.latest_manifest()
    if manifest is None or not manifest.listing.is_remote:
        return False
    return all(
        (path / file.path).is_file() and (path / file.path).stat().st_size == file.size
        for file in islice(listed_files(manifest.listing, dataset.blobs), 20)
    )


def _refuse_if_mistyped(store: Store, target: str) -> None:
    if close := store.close_to(target):
        raise UsageError(f"There is no path or dataset '{target}'. Did you mean '{close}'?")
    if could_name_a_repo(target) and not is_url(normalise_location(target)):
        raise UsageError(
            f"{target} is neither a folder nor a dataset of the store. Check the path. "
            f"For the dataset of that name on the Hub, write {HUB}{target}."
        )


def _only_name(store: Store) -> str:
    names = store.names()
    if len(names) != 1:
        known = f", or one of the store's datasets: {', '.join(names)}" if names else ""
        raise UsageError(f"Give a source, such as a folder of pictures{known}.")
    return names[0]


def _name_for(store: Store, location: str, source: Mapping[str, Any]) -> str:
    parts = {key: source[key] for key in ("subset", "split") if source.get(key)}
    wanted = {"location": location} | parts
    name = safe_name("-".join([default_name(location), *map(str, parts.values())]))
    sources = {other: _saved_source(Dataset(store, other)) for other in store.names()}
    same = [other for other, saved in sources.items() if wanted.items() <= saved.items()]
    if name in same:
        return name
    if len(same) == 1:
        return same[0]
    if same:
        raise UsageError(f"Several datasets read {location}: {', '.join(same)}. Pass --name.")
    if name in sources:
        raise UsageError(
            f"The dataset '{name}' already reads {sources[name].get('location')}. If that has "
            f"moved to {location}, pass --name {name}; otherwise pass --name with a new name."
        )
    return name


def _free_name(store: Store, taken: str) -> str:
    name = stem = safe_name(f"{Path.cwd().name}-{taken}")
    number = 1
    while store.has(name):
        number += 1
        name = f"{stem}-{number}"
    return name


def _readers(store: Store, location: str) -> list[str]:
    return [n for n in store.names() if _saved_source(Dataset(store, n))["location"] == location]


def _saved_source(dataset: Dataset) -> Mapping[str, Any]:
    manifest = dataset.latest_manifest()
    return dict(manifest.settings["source"]) if manifest else {}
