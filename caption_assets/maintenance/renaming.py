"""Gives a dataset another name, in steps that can be interrupted and taken again.

A local folder moves in one step. An object store cannot move one, so there the files are copied,
the manifests last, and only then is the original deleted. At least one name is whole throughout.
"""

import os
from collections.abc import Iterable, Iterator

from caption_assets.errors import StoreError, UsageError
from caption_assets.exports.forgetting import rename_dataset
from caption_assets.intake.declared import refuse_if_declared
from caption_assets.maintenance import removal
from caption_assets.maintenance.removal import Departure
from caption_assets.store import tries
from caption_assets.store.datasets import Dataset, check_name
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.storage import Storage

_NAMED_BY_CONTENT = ("results/", "damaged/", "index/", "manifests/blobs/")


def check_rename(old: Dataset, new_name: str) -> None:
    """Raise unless the rename can begin, or can carry on from an interruption."""
    check_name(new_name)
    refuse_if_declared(old)
    store, new = old.store, Dataset(old.store, new_name)
    departure = removal.read_departure(old)
    resumed = departure is not None and departure.new_name == new_name
    if not store.has(old.name):
        if not (resumed and store.has(new_name)):
            store.dataset(old.name)  # This raises the usual error for an unknown name.
        return
    if store.has(new_name):
        if not (resumed and set(old.manifest_paths()) & set(new.manifest_paths())):
            raise UsageError(f"The store already has a dataset '{new_name}'. Choose another name.")
    elif not resumed and (removal.other_files(new) or _paths(new.storage)):
        raise UsageError(f"{new.storage.root} exists, and is not empty. Choose another name.")
    removal.refuse_if_in_use(old)
    if others := removal.other_files(old):
        raise UsageError(
            f"{old.storage.root} holds {others[0]}, which is no part of the dataset. Move it out "
            "of that folder, and give this command again."
        )


def rename(old: Dataset, new_name: str) -> Departure:
    """Call `removal.end_departure` once Dagster has forgotten the old name."""
    check_rename(old, new_name)
    store, new = old.store, Dataset(old.store, new_name)
    departure = removal.read_departure(old) or Departure()
    if store.has(old.name):
        Snapshot(old)  # A dataset that this version cannot read is left untouched.
        departure = removal.begin_departure(old, new_name)
        if "://" not in store.location and not store.has(new_name):
            _move(old, new)
        else:
            if not store.has(new_name):
                _copy(old, new)
            _catch_up(old, new)
            rename_dataset(old, new_name)
    _move_tries(old, new)
    removal.delete_files(old)
    removal.delete_cache(departure)
    return departure


def _move(old: Dataset, new: Dataset) -> None:
    rename_dataset(old, new.name)
    try:
        os.rename(old.storage.root, new.storage.root)
    except OSError as error:
        rename_dataset(new, old.name)
        removal.end_departure(old)
        raise StoreError(
            f"Cannot move {old.storage.root} to {new.storage.root}: {error.strerror}. The dataset "
            "keeps its name."
        ) from error


def _move_tries(old: Dataset, new: Dataset) -> None:
    """So that `rm` and `prune` of the new name remove them."""
    storage = old.store.storage
    before, after = (storage.child(f"{tries.FOLDER}/{one.name}") for one in (old, new))
    for folder in before.folders(""):
        for path in _files_under(before, folder):
            after.write(path, before.read(path))
    tries.forget(old.store, old.name)


def _copy(old: Dataset, new: Dataset) -> None:
    """Make `new` equal to `old`, keeping what an earlier try has already copied."""
    manifests = old.manifest_paths()
    wanted, present = _paths(old.storage), _paths(new.storage)
    new.storage.delete(present - wanted)
    copied = {path for path in present if path.startswith(_NAMED_BY_CONTENT)}
    _copy_files(old, new, wanted - copied - set(manifests))
    # The new name appears with this file. `_catch_up` brings the earlier manifests.
    if new.store.has(new.name):
        raise UsageError(f"The store already has a dataset '{new.name}'. Choose another name.")
    _copy_files(old, new, manifests[-1:])


def _catch_up(old: Dataset, new: Dataset) -> None:
    """Copy what only `old` has, such as an edit that was made after the copy began."""
    removal.refuse_if_in_use(old)
    wanted, present = _paths(old.storage), _paths(new.storage)
    changeable = sorted(path for path in wanted & present if not path.startswith(_NAMED_BY_CONTENT))
    same = old.storage.map(lambda one: old.storage.read(one) == new.storage.read(one), changeable)
    if differing := [path for path, equal in zip(changeable, same, strict=True) if not equal]:
        raise UsageError(
            f"'{old.name}' and its copy '{new.name}' have come to differ in {differing[0]}. Both "
            "are whole. Remove the one that you do not want with `caption-assets rm`."
        )
    _copy_files(old, new, wanted - present)


def _copy_files(old: Dataset, new: Dataset, paths: Iterable[str]) -> None:
    old.storage.map(lambda path: new.storage.write(path, old.storage.read(path)), paths)


def _paths(storage: Storage) -> set[str]:
    """Every file of a dataset but its claims, which mean nothing once their runs have ended."""
    paths = {entry.name for entry in storage.files("", removal.OWN_FILES.__contains__)}
    for folder in set(removal.OWN_FOLDERS) - {"claims"}:
        paths.update(_files_under(storage, folder))
    return paths


def _files_under(storage: Storage, folder: str) -> Iterator[str]:
    yield from (f"{folder}/{entry.name}" for entry in storage.files(folder))
    for child in storage.folders(folder):
        yield from _files_under(storage, f"{folder}/{child}")
