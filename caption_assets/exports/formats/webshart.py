"""webshart's JSON index of each tar, with `captions` set on the pictures' entries."""

import json
import posixpath
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from caption_assets.errors import UsageError
from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.rows import Item
from caption_assets.exports.source_tars import name_of, samples_of
from caption_assets.sources.base import Shard
from caption_assets.sources.tars import TAR, samples
from caption_assets.sources.trees import open_tree

_MOST_BYTES = 1 << 30


def write(export: Export) -> None:
    snapshot = export.rows.snapshot
    if any(shard.kind != TAR.kind or shard.details.get("compressed") for shard in snapshot.shards):
        raise UsageError(
            f"webshart indexes uncompressed tars, and {snapshot.name} is not read from those. "
            "To make tars, use --format webdataset."
        )
    for shard, items in _by_shard(export):
        listed = samples_of(snapshot, shard)
        name = re.sub(r"(?i)\.tar$", "", shard.path) + ".json"
        index, data = _existing(export, name) or (_new_index(shard, listed), None)
        files = {posixpath.normpath(path): entry for path, entry in index["files"].items()}
        others = {path for path, entry in files.items() if entry.get("captions")}
        for item in items:
            sample = listed[item.entry.record.row]
            for path in (posixpath.normpath(name_of(sample, member)) for member in sample.pictures):
                if path not in files:
                    raise UsageError(f"{name} does not list {path}. Index the tar anew.")
                if files[path].get("captions") == item.captions:
                    others.discard(path)
                files[path]["captions"] = item.captions
        for row in export.rows.unwanted_rows.get(shard.id, ()):
            for member in listed[row].pictures:
                files.get(posixpath.normpath(name_of(listed[row], member)), {}).pop(
                    "captions", None
                )
        # An index that holds nobody else's captions only gains by being replaced.
        written = export.draft.path(name, replaces=None if others else data, rows=len(items))
        written.write_text(json.dumps(index), "ascii")


def _by_shard(export: Export) -> Iterator[tuple[Shard, list[Item]]]:
    """A shard whose rows are all left out comes too, so that its index loses their captions."""
    rows, done = export.rows, set()
    for shard_id, group in groupby(rows.items(), lambda item: item.entry.chunk.shard.id):
        done.add(shard_id)
        yield rows.snapshot.shard(shard_id), list(group)
    for shard_id in rows.unwanted_rows.keys() - done:
        yield rows.snapshot.shard(shard_id), []


def _existing(export: Export, name: str) -> tuple[dict[str, Any], bytes] | None:
    """The index in the target, or else the one beside the tar, and its bytes."""
    for root in (str(export.target), export.rows.snapshot.manifest.listing.root):
        if data := open_tree(root).fetch(name, _MOST_BYTES):
            try:
                index: dict[str, Any] = json.loads(data)
                if all(isinstance(entry, dict) for entry in index["files"].values()):
                    return index, data
            except (ValueError, LookupError, TypeError, AttributeError):
                pass
            if root == str(export.target):
                raise UsageError(f"{root}/{name} is not a webshart index. Choose another --to.")
    return None


def _new_index(shard: Shard, listed: list[samples.Sample]) -> dict[str, Any]:
    files = {
        name_of(sample, member): {"offset": member.offset, "length": member.size}
        for sample in listed
        for member in sorted(sample.pictures + sample.texts, key=lambda member: member.offset)
    }
    return {"filesize": shard.details["file"][0], "files": files}


FORMAT = ExportFormat(write=write, folder="webshart", whole=False)
