"""The .txt or .caption beside a picture. It is read with the row, and is no part of a listing."""

from collections.abc import Callable, Sequence

from caption_assets.errors import SourceError
from caption_assets.sources import names
from caption_assets.sources.folders.batches import Picture
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.trees.base import FileTree, system_path

MAX_BYTES = 1 << 20
NOT_UTF8 = "sidecar_not_utf8"


def decode(data: bytes) -> tuple[str, list[str]]:
    """The text, and the flags for its row."""
    try:
        text, flags = data.decode("utf-8-sig"), []
    except UnicodeDecodeError:
        text, flags = data.decode("utf-8-sig", errors="replace"), [NOT_UTF8]
    return text.replace("\r\n", "\n").strip(), flags


def of(pictures: Sequence[Picture], files: list[SourceFile]) -> list[SourceFile]:
    stems = {names.stem(picture.path) for picture in pictures}
    return [
        file
        for file in files
        if names.suffix(file.path) in names.SIDECAR_SUFFIXES and names.stem(file.path) in stems
    ]


def read(
    tree: FileTree, pictures: Sequence[Picture], suffixes: Sequence[str]
) -> tuple[str | None, list[str]]:
    for picture in pictures:
        stem = names.stem(system_path(picture.file))
        for suffix in suffixes:
            try:
                data = tree.fetch(stem + suffix, MAX_BYTES)
            except SourceError:
                if not tree.local:
                    raise
                return None, ["sidecar_unreadable"]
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
    return read(tree, [Picture.of(file)], [file.path[file.path.rindex(".") :]])[1]
