"""Keeps exports from changing the store or the source, with or without --overwrite."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from caption_assets.errors import UsageError
from caption_assets.exports import ledger
from caption_assets.settings.exports import ExportSettings
from caption_assets.settings.reading import validate
from caption_assets.sources import folders, kinds, names
from caption_assets.sources.folders.batches import Batches
from caption_assets.sources.patterns import Pattern
from caption_assets.store.snapshot import Snapshot


class Guard:
    """Judges the paths that one export would write or remove."""

    def __init__(self, snapshot: Snapshot, settings: ExportSettings) -> None:
        self._snapshot = snapshot
        self._settings = settings
        store = snapshot.dataset.store
        self._stored = _real(*(f"{store.location}/{n}" for n in (*store.names(), ledger.FOLDER)))
        self._root = snapshot.manifest.listing.root
        self._roots = _real(self._root, snapshot.settings.source.picture_root)

    def check(self, path: Path, *, ours: bool = False) -> None:
        if owner := self.owner(path, ours=ours):
            raise UsageError(
                f"{path} belongs to {owner}, which an export never changes. Choose another --to."
            )

    def check_is_not_read_back(self, path: Path) -> None:
        """Refuses a file that the next run would take for a part of the source."""
        if self._searched is None or not self._looks_like_data(path):
            return
        root, pattern = self._searched
        if not path.is_relative_to(root) or any(map(path.is_relative_to, self._not_searched)):
            return
        name = path.relative_to(root).as_posix()
        if not names.is_hidden(name) and (pattern is None or pattern.matches(name)):
            raise UsageError(
                f"{path} would lie inside the source, and the next run would read it as data. "
                f"Choose a --to outside {root}."
            )

    def _looks_like_data(self, path: Path) -> bool:
        shard = self._snapshot.shards[0]
        if shard.kind == folders.KIND:
            return names.is_row(path.name, shard.media) or names.is_metadata(path.name)
        if names.suffix(path.name) == ".txt":
            # Only a folder of plain lists takes a `.txt` for data, and not one beside a picture.
            return ".txt" in shard.path.lower() and not self._settings.pictures
        new, known = kinds.format_of(path.name), kinds.format_of(shard.path)
        return bool(new and known and kinds.FORMATS[new] == kinds.FORMATS[known])

    @cached_property
    def _searched(self) -> tuple[Path, Pattern | None] | None:
        """The folder in which a run looks for the source's files, and the pattern that they fit."""
        location = self._snapshot.settings.source.location
        if "://" in location or os.path.isfile(location) or not self._snapshot.shards:
            return None
        if os.path.isdir(location):
            return Path(location).resolve(), None
        pattern = Path(os.path.relpath(location, self._root)).as_posix()
        return Path(self._root).resolve(), Pattern(pattern)

    @cached_property
    def _not_searched(self) -> list[Path]:
        """A run leaves out the store, and the exports that dataset.yaml names."""
        store = self._snapshot.dataset.store.location
        named = (one for one in saved_exports(self._snapshot) if not one.goes_beside_source)
        paths = (Path(path).resolve() for path in (store, *(one.target(store) for one in named)))
        root = self._searched[0] if self._searched else Path()
        return [path for path in paths if not root.is_relative_to(path)]

    def owner(self, path: Path, *, ours: bool = False) -> str | None:
        """`ours` says that an export wrote the file, and that it is as it was written."""
        real = _spelling(path)
        if _inside(real, self._stored):
            return "the store"
        if not path.is_file():
            return None
        if real in self._shard_files:
            return "the source"
        if _inside(real, self._roots) or _inside(_spelling(path.parent), self._roots):
            # A table can name any picture below it.
            looks_so = names.is_row(path.name, "all") or names.is_metadata(path.name)
            if (looks_so and not ours) or real in self._loose_pictures:
                return "the source"
        return None

    @cached_property
    def _shard_files(self) -> set[str]:
        shards = (shard for shard in self._snapshot.shards if shard.kind != folders.KIND)
        return _real(*(f"{self._root}/{shard.path}" for shard in shards))

    @cached_property
    def _loose_pictures(self) -> set[str]:
        listed = Batches(self._snapshot.manifest.listing, self._snapshot.dataset.blobs).paths()
        return {
            f"{root}{os.sep}{os.path.normpath(path)}".casefold()
            for root in _real(self._root)
            for path in listed
        }


def saved_exports(snapshot: Snapshot) -> list[ExportSettings]:
    """As dataset.yaml has them, which may be ahead of the last run."""
    dataset = snapshot.dataset
    with suppress(UsageError):
        if saved := dataset.saved_settings():
            return list(validate(saved, dataset.settings_path).exports.values())
    return list(snapshot.settings.exports.values())


def _spelling(path: str | Path) -> str:
    """Case is ignored on every disk: a needless refusal costs less than a lost shard."""
    return os.path.realpath(path).casefold()


def _real(*locations: str | None) -> set[str]:
    return {_spelling(place) for place in locations if place and "://" not in place}


def _inside(path: str, folders: set[str]) -> bool:
    return any(f"{path}{os.sep}".startswith(os.path.join(folder, "")) for folder in folders)
