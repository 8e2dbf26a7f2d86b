"""For the video trainers' formats, which are one file that lists clips with their captions."""

import csv
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.described import inert, write_array, write_lines
from caption_assets.exports.picture_paths import copies_folder, keys_are_paths, only_path
from caption_assets.exports.rows import Item

Lines = Callable[[Export], Iterator[dict[str, str]]]


def with_files(export: Export, *, absolute: bool = False) -> Iterator[tuple[Item, str]]:
    """Each row with its file's path, which is absolute or starts from the export's own folder.

    A file is named where it lies if such a path can do that. Otherwise it is copied, or cut.
    """
    rows, folder = export.rows, export.target.parent
    root = Path(rows.snapshot.manifest.listing.root).resolve()
    in_reach = absolute or root.is_relative_to(folder)
    if in_reach and not rows.settings.pictures and keys_are_paths(rows.snapshot):
        found = ((item, root / item.key) for item in rows.with_pictures(rows.items()))
    else:
        copies = copies_folder(export)
        copied = export.copied(export.names(), f"{copies.name}/")
        found = ((item, copies / only_path(item, files)) for item, _, files in copied)
    for item, path in found:
        yield item, str(path) if absolute else path.relative_to(folder).as_posix()


def layouts(lines: Lines, *endings: str) -> dict[str, ExportFormat]:
    """A format's `BY_SUFFIX`, for those of .json, .jsonl and .csv that its trainer reads."""
    return {
        ending: ExportFormat(
            write=partial(_write, lines, ending), takes=("pictures",), one_caption=True
        )
        for ending in endings
    }


def _write(lines: Lines, ending: str, export: Export) -> None:
    with export.open() as file:
        if ending != ".csv":
            (write_lines if ending == ".jsonl" else write_array)(file, lines(export))
            return
        with io.TextIOWrapper(file, "utf-8", newline="") as text:
            table = csv.writer(text)
            for number, line in enumerate(lines(export)):
                path, *others = line.values()
                # A name such as -x.mp4 would pass for a formula, and must still name its file.
                cells = [path if inert(path) == path else f"./{path}", *map(inert, others)]
                table.writerows([cells] if number else [line, cells])
