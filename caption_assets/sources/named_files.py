"""Checks the picture files that a local table names, which can change while the table does not."""

import hashlib
import json
import os
import posixpath
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing

from caption_assets.errors import RowError
from caption_assets.media.video import clip_hash
from caption_assets.sources.base import Clip, ClipFile, FileRef, Picture, Row, Shard
from caption_assets.sources.clips.files import sha256_of
from caption_assets.sources.formats import Context, SourceFile
from caption_assets.sources.shards import open_file_shard
from caption_assets.sources.trees.base import system_path
from caption_assets.sources.trees.local import stamp_of


def names_files(shard: Shard) -> bool:
    pictures = shard.details.get("choice", [[]])[0]
    return any(role == "path" for _, role in pictures)


def read_references(context: Context, shard: Shard) -> bytes:
    """The files that each row names, packed for `stamps_by_row`. It opens only the table."""
    rows = {
        row.index: [file.reference for file in map(_named_file, row.pictures) if file]
        for row in _rows(context, shard, range(shard.rows or 0))
    }
    return zlib.compress(json.dumps([row for row in rows.items() if row[1]]).encode(), 1)


def stamps_by_row(
    references: bytes, root: str, table: SourceFile, picture_root: str | None
) -> dict[int, str]:
    """For each row, a text that changes when one of its files does."""
    folders = [picture_root] if picture_root and "://" not in picture_root else []
    folders.append(os.path.join(root, posixpath.dirname(system_path(table))))
    return {
        row: " ".join([",".join([_stamp(folder, name) for folder in folders]) for name in named])
        for row, named in json.loads(zlib.decompress(references))
    }


def hashes_by_row(
    context: Context, shard: Shard, rows: Sequence[int]
) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The SHA-256s of each row's files. A row whose files cannot be read is left out."""
    videos: dict[object, str] = {}

    def sha256(picture: Picture, file: FileRef | ClipFile) -> str:
        if isinstance(file, FileRef):
            return hashlib.sha256(file.load()).hexdigest()
        if file.name not in videos:
            videos[file.name] = sha256_of(file)
        return clip_hash(videos[file.name], picture.span if isinstance(picture, Clip) else None)

    for row in _rows(context, shard, rows):
        files = list(filter(None, map(_named_file, row.pictures)))
        try:
            hashes = tuple(map(sha256, row.pictures, files))
        except RowError:
            continue
        if len(files) == len(row.pictures):
            yield row.index, hashes


def _named_file(picture: Picture) -> FileRef | ClipFile | None:
    """None for a URL, or for bytes that the table holds itself."""
    file = picture.file if isinstance(picture, Clip) else picture
    return file if isinstance(file, FileRef | ClipFile) and file.reference else None


def _rows(context: Context, shard: Shard, rows: Sequence[int]) -> Iterator[Row]:
    if rows:
        with closing(open_file_shard(context, shard)) as reader:
            yield from reader.read(rows)


def _stamp(folder: str, reference: str) -> str:
    path = reference.removeprefix("file://")
    if path.startswith("//"):
        return ""  # On Windows, even a look at such a path would contact another host.
    try:
        return stamp_of(os.stat(os.path.join(folder, path)))
    except (OSError, ValueError):
        return ""
