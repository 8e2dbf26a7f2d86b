"""One Parquet file, with typed columns for the stages and the source, and pictures on request."""

from contextlib import closing

from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.own_parquet import OwnParquetLayout
from caption_assets.exports.tables import ParquetLayout


def write(export: Export) -> None:
    rows = export.rows
    items = rows.with_pictures(rows.items()) if rows.settings.pictures else rows.items()
    kind = OwnParquetLayout if rows.settings.columns else ParquetLayout
    with closing(kind(rows)) as layout:
        layout.write(export.draft.path(export.target.name), items)


FORMAT = ExportFormat(write=write, takes=("rows", "pictures", "columns"))
