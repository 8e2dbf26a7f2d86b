"""Removes a dataset from its store, in steps that can be interrupted and taken again.

A dataset exists for as long as it has a manifest, so deleting the last one is the moment at which
it goes. A note in the store's `.leaving` folder outlasts it, and tells the same command, given
again, what is left to clear away.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from caption_assets.errors import CaptionAssetsError, UsageError
from caption_assets.exports.forgetting import forget_dataset
from caption_assets.host import cache_folder
from caption_assets.intake import spools
from caption_assets.store import declared, tries
from caption_assets.store.accounting import tally_of
from caption_assets.store.claims import live_workers
from caption_assets.store.datasets import NAME, Dataset, Store
from caption_assets.store.edits import load_edits
from caption_assets.store.snapshot import Snapshot

OWN_FILES = ("dataset.yaml", "dataset.yaml.old", declared.MARKER)
OWN_FOLDERS = (
    "edits",
    "sidecars",
    "receipts",
    "recipes",
    "models",
    "claims",
    "damaged",
    "index",
    "manifests",
    "measures",
    "results",
    "spending",
)
"""With `OWN_FILES`, all that we write in a dataset's folder. Nothing else is ever deleted: under
`--store .`, a dataset can share its folder with the user's own files."""


class Departure(msgspec.Struct, frozen=True):
    """The note that a dataset is being removed or renamed."""

    cache_id: str | None = None
    assets: list[str] = []
    """The shards' assets, which Dagster must forget."""
    new_name: str | None = None
    spool: str | None = None
    """The store's folder of copies of its source, if that was given in memory."""


@dataclass(frozen=True)
class Contents:
    """What a dataset holds that would cost money or a person's time to make again."""

    captions: int
    earlier_recipes: int
    earlier_captions: int
    edits: int


def contents(dataset: Dataset) -> Contents:
    snapshot = Snapshot(dataset)
    earlier = [
        tally_of(Snapshot(dataset, replace(snapshot.manifest, recipe_id=recipe_id))).captioned
        for recipe_id in dataset.storage.folders("results")
        if recipe_id != snapshot.manifest.recipe_id
    ]
    edits = len(load_edits(dataset.storage))
    return Contents(tally_of(snapshot).captioned, len(earlier), sum(earlier), edits)


def remove(dataset: Dataset) -> Departure:
    """Delete the dataset, or what is left of it. Call `end_departure` once Dagster knows."""
    if dataset.store.has(dataset.name):
        refuse_if_in_use(dataset)
        departure = begin_departure(dataset)
        forget_dataset(dataset)
    else:
        departure = read_departure(dataset) or Departure()
    delete_files(dataset)
    tries.forget(dataset.store, dataset.name)
    spools.delete_all(dataset, departure.spool)
    delete_cache(departure)
    return departure


def delete_cache(departure: Departure) -> None:
    """Delete this host's cache of the old name. An id that could lead out of it is ignored."""
    if departure.cache_id and departure.cache_id.isalnum():
        shutil.rmtree(cache_folder(departure.cache_id), ignore_errors=True)


def refuse_if_in_use(dataset: Dataset) -> None:
    """Refuse a dataset that has a live run, or whose own files cannot be told from its source's."""
    if workers := live_workers(dataset.storage):
        raise UsageError(
            f"A run of {dataset.name} is under way on {workers[0].process.host}. Stop it or let "
            "it end, and then give this command again."
        )
    if (snapshot := _readable(dataset)) and "://" not in dataset.storage.root:
        source, folder = snapshot.manifest.settings["source"], Path(dataset.storage.root).resolve()
        for location in filter(None, (snapshot.manifest.listing.root, source.get("picture_root"))):
            path = Path(location).resolve()
            if path == folder or any(path.is_relative_to(folder / own) for own in OWN_FOLDERS):
                raise UsageError(
                    f"The source of {dataset.name} lies among the dataset's own files, in "
                    f"{location}. Move the source out of that folder, pass its new place to "
                    f"`caption-assets add` with --name {dataset.name}, and try again."
                )


def other_files(dataset: Dataset) -> list[str]:
    """The names in the dataset's folder that we did not write."""
    files = {entry.name for entry in dataset.storage.files("")} - set(OWN_FILES)
    return sorted(files | set(dataset.storage.folders("")) - set(OWN_FOLDERS))


def delete_files(dataset: Dataset) -> None:
    """The newest manifest goes after the others, or an earlier one would come into force."""
    storage = dataset.storage
    storage.delete(dataset.manifest_paths())
    storage.delete(OWN_FILES)
    for folder in (*OWN_FOLDERS, ".writers"):
        storage.delete_folder(folder)
    if "://" not in storage.root:
        with suppress(OSError):  # It holds other files, or it is a link.
            os.rmdir(storage.root)


def begin_departure(dataset: Dataset, new_name: str | None = None) -> Departure:
    """Write the note. It replaces that of an abandoned rename, whose partial copy is deleted."""
    store, earlier = dataset.store, read_departure(dataset)
    abandoned = earlier.new_name if earlier and earlier.new_name != new_name else None
    copies = "://" in store.location
    if copies and abandoned and NAME.fullmatch(abandoned) and not store.has(abandoned):
        delete_files(Dataset(store, abandoned))
    departure = Departure(new_name=new_name)
    if snapshot := _readable(dataset):
        departure = Departure(
            snapshot.manifest.dataset_id,
            list(snapshot.assets()),
            new_name,
            spools.folder_of(dataset),
        )
    store.storage.write(dataset.departure_note, msgspec.json.encode(departure))
    return departure


def read_departure(dataset: Dataset) -> Departure | None:
    return dataset.store.storage.read_json(dataset.departure_note, Departure)


def end_departure(dataset: Dataset) -> None:
    dataset.store.storage.delete([dataset.departure_note])


def present_or_leaving(store: Store, name: str) -> Dataset:
    """The dataset of this name, even if an interrupted command has already taken it out."""
    if NAME.fullmatch(name) and read_departure(Dataset(store, name)):
        return Dataset(store, name)
    return store.dataset(name)


def _readable(dataset: Dataset) -> Snapshot | None:
    """A dataset whose manifest is damaged must still be removable."""
    with suppress(CaptionAssetsError, msgspec.DecodeError):
        return Snapshot(dataset)
    return None
