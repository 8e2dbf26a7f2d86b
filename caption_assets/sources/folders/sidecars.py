"""The text and JSON files that belong to one picture, such as `a.txt` or `a.jpg.json`."""

import json
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from caption_assets.errors import SourceError
from caption_assets.sources import names
from caption_assets.sources.folders.batches import ListedFile
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.trees.base import FileTree, system_path

T = TypeVar("T")

MAX_BYTES = 1 << 20
MAX_JSON_BYTES = 16 << 20
MAX_FIELD_BYTES = 16 << 10
"""LabelMe, for one, keeps the whole picture in a field of its JSON."""
NOT_UTF8, NOT_JSON, UNREADABLE = "sidecar_not_utf8", "sidecar_not_json", "sidecar_unreadable"
_TEXT, _JSON = (*names.SIDECAR_SUFFIXES, ".TXT"), (".json", ".JSON")


def decode(data: bytes) -> tuple[str, list[str]]:
    """The text, and the flags for its row."""
    try:
        text, flags = data.decode("utf-8-sig"), []
    except UnicodeDecodeError:
        text, flags = data.decode("utf-8-sig", errors="replace"), [NOT_UTF8]
    return text.replace("\r\n", "\n").strip(), flags


def parse_json(text: str) -> Any:
    """Raises ValueError or RecursionError."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        # Python's own writer emits NaN, which is not JSON, for a missing number.
        value = json.loads(text, parse_constant=lambda _: None)
        return msgspec.json.decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def is_json(path: str) -> bool:
    return path.endswith(_JSON)


def may_be_one(path: str) -> bool:
    return path.endswith(_TEXT + _JSON)


def belonging_to(picture: str, files: Mapping[str, T]) -> list[T]:
    """The picture's JSON and its text, where `files` has them. `a.jpg.txt` outranks `a.txt`."""
    found = []
    for suffixes in (_JSON, _TEXT):
        paths = (stem + suffix for stem in (picture, names.stem(picture)) for suffix in suffixes)
        if path := next(filter(files.__contains__, paths), None):
            found.append(files[path])
    return found


def columns(sidecars: Iterable[tuple[str, bytes]]) -> tuple[dict[str, Any], list[str]]:
    """The columns that these (path, bytes) give their row, and the row's flags."""
    values: dict[str, Any] = {}
    flags: list[str] = []
    for path, data in sidecars:
        text, its_flags = decode(data if is_json(path) else data[:MAX_BYTES])
        flags += its_flags
        if not is_json(path):
            values["txt"] = text
            continue
        try:
            value = parse_json(text)
            fields = value if isinstance(value, dict) else {"json": value}
            sizes = {key: len(msgspec.json.encode(field)) for key, field in fields.items()}
        except (ValueError, RecursionError):
            flags.append(NOT_JSON)
        else:
            values |= {key: fields[key] for key, size in sizes.items() if size <= MAX_FIELD_BYTES}
    return values, list(dict.fromkeys(flags))


def texts_of(
    pictures: Sequence[ListedFile], files: list[SourceFile], whole_names: bool
) -> list[SourceFile]:
    """The pictures' text sidecars. With `whole_names`, `a.jpg.txt` is one too."""
    texts = [file for file in files if names.suffix(file.path) in names.SIDECAR_SUFFIXES]
    if not texts:
        return []
    stems = {names.stem(picture.path) for picture in pictures}
    if whole_names:
        stems.update(picture.path for picture in pictures)
    return [file for file in texts if names.stem(file.path) in stems]


def read_text(
    tree: FileTree,
    pictures: Sequence[ListedFile],
    suffixes: Sequence[str],
    whole_names: bool = False,
    listed: Container[str] | None = None,
) -> tuple[str | None, list[str]]:
    """A loose row's text as it is at this moment, and its flags. It is no part of a listing.

    With `listed`, only those paths are asked for.
    """
    for picture in pictures:
        path = system_path(picture.file)
        stems = (path, names.stem(path)) if whole_names else (names.stem(path),)
        for name in (stem + suffix for stem in stems for suffix in suffixes):
            if listed is not None and name not in listed:
                continue
            try:
                data = tree.fetch(name, MAX_BYTES)
            except SourceError:
                if not tree.local:
                    raise
                return None, [UNREADABLE]
            if data is not None:
                return decode(data)
    return None, []


def name_undecodable(
    tree: FileTree, files: list[SourceFile], notify: Callable[[str], None]
) -> None:
    if not tree.local:
        return
    bad = [file.path for file in files if NOT_UTF8 in _flags(tree, file)]
    if bad:
        notify(
            f"Not UTF-8: {names.some(bad, 10)}. Their pictures are still captioned, and flagged "
            f"{NOT_UTF8}. Save them as UTF-8 if a prompt uses them."
        )


def _flags(tree: FileTree, file: SourceFile) -> list[str]:
    return read_text(tree, [ListedFile.of(file)], [file.path[file.path.rindex(".") :]])[1]
