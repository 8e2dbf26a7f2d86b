"""A table's cells as a Row, whatever format they came from."""

import datetime
import math
import posixpath
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

import pybase64

from caption_assets.errors import RowError
from caption_assets.sources.base import Clip, Link, Picture, Row
from caption_assets.sources.clips.files import in_memory
from caption_assets.sources.clips.spans import as_span, span_columns, span_in
from caption_assets.sources.formats import Context, SourceFile
from caption_assets.sources.tables import videos
from caption_assets.sources.tables.columns import URL, Choice, Role, filled, names_videos

T = TypeVar("T")

MAX_PICTURES = 64
_SHA256 = re.compile(r"[0-9a-f]{64}")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|[A-Za-z][\w+.-]*://")


class RowMaker:
    """Gives each row of one table its key, its metadata and its pictures."""

    def __init__(self, context: Context, file: SourceFile, choice: Choice) -> None:
        self._tree = context.tree
        self._file = file
        self.choice = choice
        self._stem = posixpath.splitext(re.sub(r"(?i)\.gz$", "", file.path))[0]
        self._media = context.settings.media
        has_spans = context.settings.spans and self._media in ("video", "all")
        self.span_columns = span_columns(choice.metadata) if has_spans else None

    def row(self, index: int, cells: dict[str, Any], *, pictures: bool) -> Row:
        metadata = {n: json_value(cells[n]) for n in self.choice.metadata if n in cells}
        row = Row(index, self._key(cells) or self._numbered(index), metadata=metadata)
        try:
            if pictures:
                row.set_pictures(self._pictures(cells))
            if self.span_columns and self._has_clip(cells):
                span = span_in(metadata, self.span_columns)
                row = as_span(row, span) if span else row
        except RowError as problem:
            row.pictures, row.problem = [], problem
        return row

    def failed(self, index: int, problem: RowError) -> Row:
        return Row(index, self._numbered(index), problem=problem)

    def _numbered(self, index: int) -> str:
        return f"{self._stem}/{index:09}"

    def _key(self, cells: dict[str, Any]) -> str | None:
        name, role = next(iter(self.choice.pictures.items()))
        first = next(iter(filled([cells.get(name)])), None)
        if role == "path" and isinstance(first, str) and _is_path(first):
            return _path_key(posixpath.dirname(self._file.path), first)
        named = cells.get(self.choice.key) if self.choice.key else None
        if isinstance(named, str | int) and str(named).strip():
            return _path_key("", str(named))
        if isinstance(first, dict) and (path := first.get("path")) and _is_path(path):
            return _path_key("", path)
        return None

    def _pictures(self, cells: dict[str, Any]) -> list[Picture]:
        pictures: list[Picture] = []
        roles = self.choice.pictures
        if len(roles) > 1:
            roles = {n: role for n, role in roles.items() if _has_picture(cells.get(n))} or roles
        for name, role in roles.items():
            cell = cells.get(name)
            values = cell if isinstance(cell, list) and cell else [cell]
            if len(pictures) + len(values) > MAX_PICTURES:
                raise RowError("too_many_pictures", f"the limit is {MAX_PICTURES} in one row")
            pictures += [self._picture(name, role, value) for value in values]
        if self.choice.sha256 and len(pictures) == 1:
            digest = str(cells.get(self.choice.sha256)).strip().lower()
            if _SHA256.fullmatch(digest):
                return [_with_hash(pictures[0], digest)]
        return pictures

    def _has_clip(self, cells: dict[str, Any]) -> bool:
        name = next(iter(self.choice.pictures))
        return self._is_clip(name, next(iter(filled([cells.get(name)])), None))

    def _is_clip(self, name: str, value: Any) -> bool:
        if self._media != "all":
            return self._media == "video"
        if videos.is_video(value):
            return True
        is_bytes = isinstance(value.get("bytes") if isinstance(value, dict) else value, bytes)
        return names_videos(name) and not (is_bytes or videos.has_stills([value]))

    def _picture(self, name: str, role: Role, value: Any) -> Picture:
        if not self._is_clip(name, value):
            return self._located(name, role, value, partial(self._tree.picture, self._file))
        found = self._located(name, role, value, partial(self._tree.clip, self._file))
        return Clip(in_memory(found) if isinstance(found, bytes) else found)

    def _located(
        self, name: str, role: Role, value: Any, at_path: Callable[[str], T]
    ) -> bytes | Link | T:
        if isinstance(value, dict):
            value = value.get("bytes") or value.get("path")
        if isinstance(value, bytes) and (role == "url" or value.startswith((b"http:", b"https:"))):
            value = value.decode(errors="replace")
        if isinstance(value, bytes) and value:
            return value
        if not isinstance(value, str) or not (text := value.strip()):
            raise RowError("no_picture", f"column {name!r} is empty")
        if URL.match(text):
            return Link(text)
        if role == "base64" or text[:5].lower() == "data:":
            return _inline(name, text)
        if role != "url":
            return at_path(text.replace("\\", "/"))
        if text.startswith("//"):
            return Link(f"https:{text}")
        raise RowError("bad_url", f"{text[:200]!r} is not an http or https URL")


def json_value(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, dict):
        return {str(name): json_value(item) for name, item in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return None if isinstance(value, bytes) else str(value)


def _with_hash(picture: Picture, sha256: str) -> Picture:
    if isinstance(picture, Clip) and isinstance(picture.file, Link):
        return Clip(Link(picture.file.url, sha256))
    return Link(picture.url, sha256) if isinstance(picture, Link) else picture


def _has_picture(cell: Any) -> bool:
    values = filled([cell])
    return any(v.get("bytes") or v.get("path") if isinstance(v, dict) else v for v in values)


def _inline(name: str, text: str) -> bytes:
    header, _, payload = (
        text.partition(",") if text[:5].lower() == "data:" else (";base64", "", text)
    )
    if not header.lower().endswith(";base64"):
        return unquote_to_bytes(payload)
    try:
        return pybase64.b64decode(payload)
    except ValueError:
        raise RowError("malformed_row", f"column {name!r} is not valid base64") from None


def _is_path(text: str) -> bool:
    text = text.strip()
    return not URL.match(text) and text[:5].lower() != "data:"


def _path_key(folder: str, reference: str) -> str:
    """A relative name that stays inside whatever folder an export puts it in."""
    # `datasets` spells a file inside an archive as zip://inner.jpg::outer.zip.
    path = reference.strip().replace("\\", "/").partition("::")[0]
    root = _ABSOLUTE.match(path)
    path = path[root.end() :] if root else posixpath.join(folder, path)
    return posixpath.normpath("/" + path.lstrip("/")).lstrip("/")
