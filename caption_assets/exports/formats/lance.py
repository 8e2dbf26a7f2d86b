"""A Lance dataset with the columns of CaptionFlow's `captions.lance`."""

import posixpath
from typing import Any

import pyarrow as pa

from caption_assets.errors import UsageError
from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.rows import ExportRows, Item
from caption_assets.exports.tables import TEXTS, batches
from caption_assets.extras import install_line
from caption_assets.sources.tars import TAR

_COLUMNS = {
    **dict.fromkeys(("job_id", "shard", "item_key"), pa.string()),
    "item_index": pa.int64(),
    **dict.fromkeys(("filename", "url", "metadata"), pa.string()),
}


def write(export: Export) -> None:
    try:
        import lance
    except ImportError:
        raise UsageError(f"This format needs Lance: {install_line('lance')}") from None
    rows, scratch = export.rows, export.draft.scratch
    fields = {_column(stage.field): TEXTS for stage in rows.snapshot.recipe.stages}
    schema = pa.schema(_COLUMNS | fields)
    # Lance would pull rows from threads of its own, and wrap our errors and Ctrl-C in its own.
    with pa.ipc.new_stream(scratch / "rows", schema) as spool:
        for batch in batches(schema, (_sized(rows, item) for item in rows.items())):
            spool.write_batch(batch)
    made = scratch / "lance"
    with pa.OSFile(str(scratch / "rows")) as file:
        lance.write_dataset(pa.ipc.open_stream(file), made)
    # `_versions` sorts before `data`, so the manifest is put in place after what it names.
    for path in sorted(path for path in made.rglob("*") if path.is_file()):
        path.replace(export.draft.path(path.relative_to(made).as_posix()))


def _sized(rows: ExportRows, item: Item) -> tuple[dict[str, Any], int]:
    entry, record = item.entry, item.entry.record
    in_tar = entry.chunk.shard.kind == TAR.kind
    outputs = entry.outputs | {rows.stage.field: item.captions}
    values = {
        "job_id": entry.job_id,
        "shard": entry.chunk.place.name,
        "item_key": record.key,
        "item_index": record.row,
        "filename": posixpath.basename(record.key),
        "url": record.pictures[0].url,
        "metadata": f'{{"json_metadata":{record.metadata}}}' if in_tar else record.metadata,
    }
    return values | {_column(name): texts for name, texts in outputs.items()}, len(record.metadata)


def _column(field: str) -> str:
    return f"output_{field}" if field in _COLUMNS else field


FORMAT = ExportFormat(write=write, folder="lance", claims=("_versions/*",))
