"""COCO's captions file, with an annotation for each caption. Ids are integers, counted from 1."""

import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec

from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.described import write_array, write_joined, write_lines
from caption_assets.exports.picture_paths import stills_with_path
from caption_assets.store.sidecars import one_line


def write(export: Export) -> None:
    info = {"description": f"{export.rows.snapshot.name}, with captions written by a model"}
    with export.open() as file, (export.draft.scratch / "annotations").open("w+b") as annotations:
        file.write(b'{"info": %b, "licenses": [],\n"images": ' % msgspec.json.encode(info))
        write_array(file, _images(export, annotations))
        file.write(b', "annotations": ')
        annotations.seek(0)
        write_joined(file, b"[]", map(bytes.rstrip, annotations))
        file.write(b"}\n")


def _images(export: Export, annotations: BinaryIO) -> Iterator[dict[str, Any]]:
    ids = itertools.count(1)
    for number, (item, path) in enumerate(stills_with_path(export), 1):
        picture = item.entry.record.pictures[0]
        yield {"id": number, "file_name": path, "width": picture.width, "height": picture.height}
        captions = map(one_line, item.captions)
        write_lines(
            annotations, ({"id": next(ids), "image_id": number, "caption": c} for c in captions)
        )


FORMAT = ExportFormat(write=write, takes=("pictures",))
