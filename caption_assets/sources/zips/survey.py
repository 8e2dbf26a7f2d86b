"""Finds a zip's rows from its directory, which is all of a remote zip that has to be fetched."""

from contextlib import suppress
from typing import Any

import msgspec

from caption_assets.digests import digest
from caption_assets.errors import SourceError
from caption_assets.settings.source import SourceSettings
from caption_assets.sources import clutter, names, unread
from caption_assets.sources.discovery import Found
from caption_assets.sources.folders import entries, sidecars
from caption_assets.sources.folders.batches import ListedFile
from caption_assets.sources.folders.described import Descriptions, as_json
from caption_assets.sources.formats import Context, SourceFile, Survey, Tree
from caption_assets.sources.settling import Settling
from caption_assets.sources.trees.base import Walk
from caption_assets.sources.zips import index
from caption_assets.sources.zips.index import ZipRow
from caption_assets.sources.zips.neighbours import Neighbours
from caption_assets.sources.zips.tree import ZipTree

_REMOTE_JSON_SAMPLED = 8


def holds_pictures(tree: Tree, file: SourceFile, settings: SourceSettings) -> bool:
    """Whether the zip has pictures, and has some in each folder that the user named."""
    with tree.open(file) as stream:
        members = ZipTree(stream, file, tree.local).members
    paths = [f"/{p.casefold()}" for p in members if clutter.can_be_row(p, settings.media)]
    wanted = [f"/{folder.strip('/').casefold()}/" for folder in settings.image_columns] or ["/"]
    return all(any(folder in path for path in paths) for folder in wanted)


def survey(
    context: Context, file: SourceFile, count: bool, neighbours: Neighbours | None = None
) -> Survey:
    settings, notes = context.settings, list[str]()
    settling = Settling(0, notes.append, frozenset())
    with context.tree.open(file) as stream:
        zip = ZipTree(stream, file, context.tree.local)
        files = list(zip.walk("", Walk()))
        found = Found(zip, files, [f for f in files if names.is_metadata(f.path)], whole=True)
        pictures = _pictures(zip, files, settings, settling)
        described = Descriptions(found, pictures, [], settling, settings)
        beside: list[str] = []
        if neighbours:
            named_rows, beside = neighbours.describe(file, [p.path for p in pictures])
            described.extend(named_rows)
        rows, read = [], {*described.files}
        for entry in entries.rows_of(pictures, described, settings, notes.append):
            paths = [picture.path for picture in entry.pictures]
            own = next(filter(None, (sidecars.belonging_to(p, zip.members) for p in paths)), [])
            metadata = entry.metadata
            values, used = neighbours.sidecar_columns(file, paths[0]) if neighbours else ({}, [])
            if used:
                metadata = as_json(values | msgspec.json.decode(metadata))
                beside += used
            members = [zip.members[path] for path in paths]
            rows.append(ZipRow(members, own, metadata, entry.problem, entry.span))
            read.update(paths, (member.path for member in own))
        rows.sort(key=lambda row: row.pictures[0].offset)
        columns = _columns(zip, rows)
    if rows and all(row.pictures[0].encrypted for row in rows):
        raise SourceError(f"{file.path} needs a password. Unpack it, and give the folder.")
    left = [m.path for m in zip.shown if m.path not in read or zip.members.get(m.path) is not m]
    details = {
        "unread": unread.count(left) if not all(map(unread.is_paperwork, left)) else {},
        "beside": list(dict.fromkeys(beside)),
        "described": digest([row.metadata for row in rows]) if beside else None,
    }
    blob = context.blobs.put(index.pack(rows)) if rows else None
    details = {key: value for key, value in details.items() if value}
    said = tuple(f"In {file.path}: {note}" for note in notes)
    return Survey(len(rows), tuple(settings.image_columns), columns, blob, details, notes=said)


def _pictures(
    zip: ZipTree, files: list[SourceFile], settings: SourceSettings, settling: Settling
) -> list[ListedFile]:
    """A look at a member's first bytes unpacks it whole, so only a bare name gets one."""
    not_rows = clutter.find(zip.members, settings.image_columns)
    files = [
        file
        for file in files
        if file.path not in not_rows
        and (
            clutter.can_be_row(file.path, settings.media)
            or (zip.local and not names.suffix(file.path))
        )
    ]
    return entries.find_pictures(zip, files, [], settling, settings.media)


def _columns(zip: ZipTree, rows: list[ZipRow]) -> tuple[str, ...]:
    keys: dict[str, Any] = {}
    for text in dict.fromkeys(row.metadata for row in rows):
        keys |= dict.fromkeys(msgspec.json.decode(text))
    members = [m for row in rows for m in row.sidecars if sidecars.is_json(m.path)]
    for member in members if zip.local else members[:_REMOTE_JSON_SAMPLED]:
        if not member.fault(sidecars.MAX_JSON_BYTES):
            with suppress(SourceError):  # Its row will be flagged.
                data = zip.fetch(member.path, member.size) or b""
                keys |= dict.fromkeys(sidecars.columns([(member.path, data)])[0])
    return tuple({**keys, "txt": None})
