"""The files that no export may change, with or without --overwrite: the store and the source."""

import os
from functools import cached_property
from pathlib import Path

from caption_assets.errors import UsageError
from caption_assets.exports import ledger
from caption_assets.sources import folders, names
from caption_assets.sources.folders.batches import Batches
from caption_assets.store.revision import Revision


class Guard:
    def __init__(self, revision: Revision) -> None:
        self._revision = revision
        store = revision.dataset.store
        self._stored = _real(*(f"{store.location}/{n}" for n in (*store.names(), ledger.FOLDER)))
        self._root = revision.manifest.listing.root
        self._roots = _real(self._root, revision.settings.source.picture_root)

    def check(self, path: Path, *, ours: bool = False) -> None:
        if owner := self.owner(path, ours=ours):
            raise UsageError(
                f"{path} belongs to {owner}, which an export never changes. Choose another --to."
            )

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
            looks_so = names.is_picture(path.name) or names.is_metadata(path.name)
            if (looks_so and not ours) or real in self._loose_pictures:
                return "the source"
        return None

    @cached_property
    def _shard_files(self) -> set[str]:
        shards = (shard for shard in self._revision.shards if shard.kind != folders.KIND)
        return _real(*(f"{self._root}/{shard.path}" for shard in shards))

    @cached_property
    def _loose_pictures(self) -> set[str]:
        listed = Batches(self._revision.manifest.listing, self._revision.dataset.blobs).paths()
        return {
            f"{root}{os.sep}{os.path.normpath(path)}".casefold()
            for root in _real(self._root)
            for path in listed
        }


def _spelling(path: str | Path) -> str:
    """Case is ignored on every disk: a needless refusal costs less than a lost shard."""
    return os.path.realpath(path).casefold()


def _real(*locations: str | None) -> set[str]:
    return {_spelling(place) for place in locations if place and "://" not in place}


def _inside(path: str, folders: set[str]) -> bool:
    return any(f"{path}{os.sep}".startswith(os.path.join(folder, "")) for folder in folders)
