"""A row's clip as an export delivers it: its own file, or a new one cut from that."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from caption_assets.media.clips import LocalClip
from caption_assets.sources import names
from caption_assets.store.records import Record

ClipSuffixes = Mapping[str, str] | None
"""For a reader that takes only some containers: the ending that it wants for each of those."""


class ExportedClip(NamedTuple):
    file: LocalClip
    suffix: str

    @classmethod
    def of(cls, file: LocalClip, record: Record, suffixes: ClipSuffixes) -> "ExportedClip":
        container = file.container
        if suffixes and container:
            return cls(file, suffixes[container.format])
        if file.file_sha256 == record.pictures[0].sha256 and names.is_row(record.key, "video"):
            return cls(file, posixpath.splitext(record.key)[1])
        return cls(file, container.suffix if container else ".bin")

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self.file.pieces())


def needs_cutting(clip: LocalClip, suffixes: ClipSuffixes) -> bool:
    """No trainer takes a start and an end, so a span always does."""
    is_read = suffixes is None or bool(clip.container and clip.container.format in suffixes)
    return bool(clip.span) or not is_read
