"""Joins a folder's metadata files to its pictures."""

import posixpath
import unicodedata
from collections import Counter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from caption_assets.errors import RowError, SourceError
from caption_assets.media.video import Span
from caption_assets.settings.source import SourceSettings
from caption_assets.sources import names
from caption_assets.sources.clips.spans import span_columns, span_in
from caption_assets.sources.discovery import Found
from caption_assets.sources.folders.batches import ListedFile, ListedRow
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.patterns import with_parents
from caption_assets.sources.settling import Settling
from caption_assets.sources.tables.metadata import read_metadata_file


class NamedFiles(NamedTuple):
    """What one metadata row names: some pictures, or a span of a video."""

    paths: tuple[str, ...]
    span: Span | None = None
    problem: tuple[str, str] | None = None

    @classmethod
    def of(
        cls, paths: tuple[str, ...], values: dict[str, Any], settings: SourceSettings
    ) -> "NamedFiles":
        if not (settings.spans and names.is_clip(paths[0], settings.media)):
            return cls(paths)
        try:
            return cls(paths, span_in(values, span_columns(values)))
        except RowError as error:
            return cls(paths, problem=(error.reason, error.detail))


NamedRows = dict[NamedFiles, dict[str, Any]]
"""The columns of metadata rows."""


class Descriptions:
    """The rows of a folder's metadata files, which can only name pictures that were listed."""

    def __init__(
        self,
        found: Found,
        pictures: list[ListedFile],
        earlier: list[ListedRow],
        settling: Settling,
        settings: SourceSettings,
    ) -> None:
        self._settings = settings
        self._rows: NamedRows = {}
        self._pictures = {picture.path: picture for picture in pictures}
        self._loosely: dict[str, str] = {}
        self.files: list[str] = []
        if not found.metadata:
            return
        counts = Counter(map(loose, self._pictures))
        self._loosely = {loose(path): path for path in self._pictures if counts[loose(path)] == 1}
        folders = {"", *(folder for path in self._pictures for folder in with_parents(path)[1:])}
        for file in found.metadata:
            if posixpath.dirname(file.path) not in folders:
                continue
            self.files.append(file.path)
            try:
                if settling.is_fresh(file):
                    self._keep(file, earlier)
                else:
                    self._read(found, file, settling)
            except SourceError as error:
                settling.defer(error)
                self._keep(file, earlier)

    def extend(self, rows: NamedRows) -> None:
        for named, values in rows.items():
            self._rows[named] = self._rows.get(named, {}) | values

    def entries(self, pictures: list[ListedFile]) -> list[ListedRow]:
        """A row for each picture, except where a metadata row names several together."""
        led: dict[str, list[ListedRow]] = {}
        for (paths, span, problem), values in self._rows.items():
            present = tuple(self._pictures[path] for path in paths if path in self._pictures)
            absent = [path for path in paths if path not in self._pictures]
            problem = ("unpaired", f"{absent[0]} is not there") if absent else problem
            entry = ListedRow(present, as_json(values), problem, span=span)
            for picture in present:
                led.setdefault(picture.path, [])
            if present:
                led[present[0].path].append(entry)
        return [entry for p in pictures for entry in led.get(p.path, [ListedRow((p,))])]

    def add_to(self, entry: ListedRow) -> ListedRow:
        paths = tuple(picture.path for picture in entry.pictures)
        keys = [NamedFiles(paths), *(NamedFiles((path,)) for path in paths)]
        values = next((self._rows[key] for key in keys if key in self._rows), {})
        return replace(entry, metadata=as_json(values))

    def _read(self, found: Found, file: SourceFile, settling: Settling) -> None:
        folder = posixpath.dirname(file.path)
        rows: NamedRows = {}
        absent: list[str] = []
        repeated: list[str] = []

        def is_there(cell: str) -> bool:
            return self._find(folder, cell) in self._pictures

        encoding = self._settings.encoding
        with found.tree.open(file) as stream:
            for cells, values in read_metadata_file(stream, file.path, encoding, is_there):
                paths = tuple(self._find(folder, cell) for cell in cells)
                absent += [path for path in paths if path not in self._pictures]
                if (named := NamedFiles.of(paths, values, self._settings)) in rows:
                    repeated += paths[:1]
                rows.setdefault(named, values)
        self.extend(rows)
        if absent and found.whole:
            settling.notify(f"{file.path} names pictures that are not there: {names.some(absent)}.")
        if repeated:
            settling.notify(f"{file.path} repeats {names.some(repeated)}. The first row is used.")

    def _keep(self, file: SourceFile, earlier: list[ListedRow]) -> None:
        under = file.path[: file.path.rfind("/") + 1]
        for entry in earlier:
            paths = tuple(picture.path for picture in entry.pictures)
            if paths[0].startswith(under) and (entry.metadata != "{}" or len(paths) > 1):
                values = msgspec.json.decode(entry.metadata)
                named = (
                    NamedFiles.of(paths, values, self._settings)
                    if entry.span
                    else NamedFiles(paths)
                )
                self._rows[named] = values

    def _find(self, folder: str, cell: str) -> str:
        path = posixpath.normpath(posixpath.join(folder, cell))
        return path if path in self._pictures else self._loosely.get(loose(path), path)


def loose(path: str) -> str:
    """Windows and macOS find a file whatever its letter case or its accents' encoding."""
    return unicodedata.normalize("NFC", path).casefold()


def as_json(values: dict[str, Any]) -> str:
    return msgspec.json.encode(values, order="sorted").decode()
