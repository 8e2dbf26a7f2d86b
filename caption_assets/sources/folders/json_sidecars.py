"""Joins each loose picture's own JSON file to its row, as a metadata file's line is joined."""

from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.errors import SourceError
from caption_assets.sources import names
from caption_assets.sources.discovery import Found
from caption_assets.sources.folders import sidecars
from caption_assets.sources.folders.batches import ListedRow
from caption_assets.sources.folders.described import as_json
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.settling import Settling
from caption_assets.sources.trees.base import THREADS


def with_json(
    found: Found, rows: list[ListedRow], earlier: list[ListedRow], settling: Settling
) -> tuple[list[ListedRow], list[str]]:
    """The rows with their JSON's fields, and the files used. Only new versions are read."""
    files = {file.path: file for file in found.nearby if sidecars.is_json(file.path)}
    if not files:
        return rows, []
    before = {_place(row): row for row in earlier}
    bad: list[str] = []

    def joined(row: ListedRow, file: SourceFile) -> ListedRow:
        version = digest(file.path, file.version, file.stamp, row.metadata, length=16)
        old = before.get(_place(row))
        if old and (old.json_version == version or settling.is_fresh(file)):
            return replace(row, metadata=old.metadata, json_version=old.json_version)
        try:
            data = found.tree.read(file, sidecars.MAX_JSON_BYTES)
        except SourceError:
            if not found.tree.local:
                raise
            bad.append(file.path)
            return replace(row, metadata=old.metadata) if old else row
        fields, flags = sidecars.columns([(file.path, data)])
        if sidecars.NOT_JSON in flags:
            bad.append(file.path)
        metadata = as_json(fields | msgspec.json.decode(row.metadata))
        return replace(row, metadata=metadata, json_version=version)

    owned = {
        number: own[0]
        for number, row in enumerate(rows)
        if (own := [f for p in row.pictures for f in sidecars.belonging_to(p.path, files)])
    }
    with ThreadPoolExecutor(THREADS) as pool:
        each = map if found.tree.local else pool.map
        new = each(joined, (rows[number] for number in owned), owned.values())
        done = dict(zip(owned, new, strict=True))
    if bad:
        listed = names.some(sorted(bad))
        settling.notify(f"Cannot be read as JSON: {listed}. Their pictures are still captioned.")
    used = [file.path for file in owned.values()]
    return [done.get(number, row) for number, row in enumerate(rows)], used


def _place(row: ListedRow) -> tuple[object, ...]:
    """The scenes of a video are one row here, since they are split afterwards."""
    return (*(picture.path for picture in row.pictures), None if row.scenes else row.span)
