"""The source's own Parquet files or tars, under their names, with the captions added."""

from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.shards.copies import shard_copies, shard_names

_STAGED_BYTES = 4 << 30
"""Shards are put in place once this much is waiting, so that a stopped export keeps its work."""


def write(export: Export) -> None:
    rows, draft = export.rows, export.draft
    names, staged = set(shard_names(rows)), 0
    for name in names:
        draft.check(name)
    for copy in shard_copies(rows):
        if draft.is_current(copy.name, copy.version):
            continue
        path = draft.path(copy.name, rows=copy.rows)
        if copy.write(path):
            draft.set_version(copy.name, copy.version)
        staged += path.stat().st_size
        if staged >= _STAGED_BYTES:
            draft.publish_so_far()
            staged = 0
    draft.drop_earlier(rows.snapshot.name, names.__contains__)


FORMAT = ExportFormat(
    write=write,
    folder="shards",
    takes=("caption_column",),
    always_pictures=True,
    one_caption=True,
    whole=False,
)
