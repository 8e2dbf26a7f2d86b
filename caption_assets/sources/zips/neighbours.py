"""The metadata files and sidecars that lie beside zips, and describe the pictures inside them."""

import posixpath
import threading
from collections import defaultdict
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from caption_assets.digests import digest
from caption_assets.errors import SourceError
from caption_assets.settings.source import SourceSettings
from caption_assets.sources import names
from caption_assets.sources.base import Shard
from caption_assets.sources.discovery import Found
from caption_assets.sources.folders import sidecars
from caption_assets.sources.folders.described import NamedFiles, NamedRows, loose
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.tables.metadata import read_metadata_file
from caption_assets.sources.zips.members import read_directory


class Neighbours:
    """The files beside one listing's zips. Each metadata file is read once for all of them.

    They may name a member as if its zip were unpacked where it lies, or into a folder that has
    the zip's name, with or without `.zip`.
    """

    def __init__(self, found: Found, settings: SourceSettings) -> None:
        self._settings = settings
        self._zips = [file for file in found.files if names.suffix(file.path) == ".zip"]
        self._tree, self._metadata = found.tree, found.metadata
        self._sidecars = {f.path: f for f in found.nearby if sidecars.may_be_one(f.path)}
        self.files = [*self._metadata, *self._sidecars.values()]
        self.version = digest([(f.path, f.version + f.stamp) for f in self.files])
        """It changes when any of the files does."""
        self._lock = threading.Lock()
        self._by_name: dict[str, list[tuple[str, list[str], dict[str, Any]]]] | None = None

    def describe(self, zip: SourceFile, pictures: list[str]) -> tuple[NamedRows, list[str]]:
        """The columns for these members, and the metadata files that they came from."""
        if not self._metadata:
            return {}, []
        by_name = self._read()
        members = {loose(name): path for path in pictures for name in _names(zip, path)}
        rows: NamedRows = {}
        used: dict[str, None] = {}
        for name in members:
            for file, cells, values in by_name.get(name, ()):
                paths = tuple(members.get(loose(cell), cell) for cell in cells)
                named = NamedFiles.of(paths, values, self._settings)
                rows[named] = values | rows.get(named, {})
                used[file] = None
        return rows, list(used)

    def sidecar_columns(self, zip: SourceFile, picture: str) -> tuple[dict[str, Any], list[str]]:
        """The columns that one member's sidecars hold, and the folder that they lie in."""
        for name in _names(zip, picture) if self._sidecars else ():
            if files := sidecars.belonging_to(name, self._sidecars):
                texts = [(f.path, self._tree.read(f, sidecars.MAX_JSON_BYTES)) for f in files]
                return sidecars.columns(texts)[0], [posixpath.dirname(name)]
        return {}, []

    def _read(self) -> dict[str, list[tuple[str, list[str], dict[str, Any]]]]:
        """Each row, with its file and the pictures that it names, by the first of those."""
        with self._lock:
            if self._by_name is None:
                by_name, encoding = defaultdict(list), self._settings.encoding
                for file in self._metadata:
                    folder = posixpath.dirname(file.path)
                    is_there = partial(self._is_member, folder)
                    with self._tree.open(file) as stream:
                        rows = read_metadata_file(stream, file.path, encoding, is_there)
                        for cells, values in rows:
                            paths = [posixpath.normpath(posixpath.join(folder, c)) for c in cells]
                            by_name[loose(paths[0])].append((file.path, paths, values))
                self._by_name = by_name
            return self._by_name

    def _is_member(self, folder: str, cell: str) -> bool:
        return loose(posixpath.normpath(posixpath.join(folder, cell))) in self._member_names

    @cached_property
    def _member_names(self) -> set[str]:
        """Only a second column of file names needs these, which cost each zip's directory."""
        found: set[str] = set()
        for zip in self._zips:
            with suppress(SourceError), self._tree.open(zip) as stream:  # Its survey reports that.
                members = read_directory(stream, zip)
                found.update(loose(name) for one in members for name in _names(zip, one.path))
        return found


def neighbours_read(shards: list[Shard], files: list[SourceFile]) -> set[str]:
    """The metadata files that zips use, and the sidecars in the folders where they found any."""
    used = {path for shard in shards for path in shard.details.get("beside", ())}
    paths = (file.path for file in files if used and sidecars.may_be_one(file.path))
    return used.union(path for path in paths if posixpath.dirname(path) in used)


def _names(zip: SourceFile, member: str) -> list[str]:
    folders = (zip.path, names.stem(zip.path), posixpath.dirname(zip.path))
    return [posixpath.join(folder, member) for folder in folders]
