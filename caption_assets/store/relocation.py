"""Finds a dataset's source again after its project folder has been moved or copied.

Settings and manifests hold absolute paths, and a manifest also says where the dataset's folder
was when it was written. If the folder is somewhere else today, the source is looked for at the
same place relative to it.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.errors import StoreError
from caption_assets.sources.base import Blobs
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.locations import is_url
from caption_assets.store.manifest import Manifest

_SAMPLED_FILES = 50
_PATH_SETTINGS = ("location", "picture_root")


def relocated(stored: Manifest, folder: str, blobs: Blobs) -> Manifest:
    """The manifest as it applies to a dataset that lies in `folder`."""
    if stored.written_in and _is_same(stored.written_in, folder):
        return stored
    first_id = stored.first_id or stored.dataset_id
    manifest = replace(
        stored, written_in=folder, first_id=first_id, dataset_id=digest(first_id, folder, length=32)
    )
    if is_url(folder) or is_url(stored.written_in or ""):
        return manifest
    search = _SourceSearch(stored, folder, blobs)
    if not (before := stored.written_in or search.guess_earlier_folder()):
        return manifest

    source, listing = dict(stored.settings["source"]), stored.listing
    source_moved = not listing.is_remote and search.source_came_along(before)
    if source_moved:
        source["location"] = _moved(source["location"], before, folder)
        listing = replace(listing, root=_moved(listing.root, before, folder))
    if (pictures := source.get("picture_root")) and not is_url(pictures):
        beside = _moved(pictures, before, folder)
        left_behind = os.path.isdir(pictures) and not (source_moved or _was_copied(before))
        if os.path.isdir(beside) and not left_behind:
            source["picture_root"] = beside
    return replace(manifest, settings=stored.settings | {"source": source}, listing=listing)


def with_moved_paths(saved: dict[str, Any], stored: Manifest, moved: Manifest) -> dict[str, Any]:
    """dataset.yaml's values, with the paths that moved. A path that a person changed stays."""
    if not isinstance(source := saved.get("source"), dict):
        return saved
    old, new = stored.settings["source"], moved.settings["source"]
    paths = {key: new[key] for key in _PATH_SETTINGS if key in old and source.get(key) == old[key]}
    return saved | {"source": source | paths}


class _SourceSearch:
    """Compares folders with a few of the files that the manifest lists. It opens none of them."""

    def __init__(self, stored: Manifest, folder: str, blobs: Blobs) -> None:
        self._stored, self._folder, self._blobs = stored, folder, blobs

    def source_came_along(self, before: str) -> bool:
        old = self._stored.listing.root
        new = _moved(old, before, self._folder)
        if not os.path.isdir(new) or _is_same(old, new):
            return False
        # A folder that holds the store exists wherever the store goes, and so proves nothing.
        if Path(self._folder).is_relative_to(new) and not any(self._found_in(new)):
            return False
        if not os.path.isdir(old) or _was_copied(before):
            return True
        # The old source is still there, so the store may have moved alone, next to other data.
        return any(listed.version == found.version for listed, found in self._found_in(new))

    def guess_earlier_folder(self) -> str | None:
        """For a manifest that does not say: the same store and dataset, above the old source."""
        root = self._stored.listing.root
        if is_url(root):
            return None
        ending = Path(self._folder).parts[-2:]
        guesses = [str(above.joinpath(*ending)) for above in (Path(root), *Path(root).parents)]
        for guess in guesses:
            if self._holds_this_dataset(guess):
                return guess
        if any(self._found_in(root)):
            return None
        for guess in guesses:
            pairs = self._found_in(_moved(root, guess, self._folder))
            if any(listed.size == found.size for listed, found in pairs):
                return guess
        return None

    def _holds_this_dataset(self, folder: str) -> bool:
        try:
            newest = max(Path(folder, "manifests").glob("*.json"))
            return self._stored.dataset_id.encode() in newest.read_bytes()
        except (OSError, ValueError):
            return False

    def _found_in(self, root: str) -> Iterator[tuple[SourceFile, SourceFile]]:
        """Each sampled file that `root` has, as it was listed and as it is."""
        from caption_assets.sources.trees.base import system_path
        from caption_assets.sources.trees.local import LocalTree

        tree = LocalTree(root)
        for listed in self._sample:
            if found := tree.stat(system_path(listed)):
                yield listed, found

    @cached_property
    def _sample(self) -> list[SourceFile]:
        from caption_assets.sources.shards import listed_files

        try:
            return list(islice(listed_files(self._stored.listing, self._blobs), _SAMPLED_FILES))
        except StoreError:
            return []  # A lost file list must not stop the `add --rescan` that mends it.


def _moved(path: str, before: str, after: str) -> str:
    """The path that lies from `after` as `path` lay from `before`."""
    try:
        return os.path.normpath(os.path.join(after, os.path.relpath(path, before)))
    except ValueError:  # On Windows, they are on different drives.
        return path


def _was_copied(before: str) -> bool:
    return os.path.isdir(os.path.join(before, "manifests"))


def _is_same(one: str, other: str) -> bool:
    try:
        return one == other or os.path.samefile(one, other)
    except OSError:
        return False
