"""The table of captions as a `datasets.Dataset`."""

import uuid

import datasets  # type: ignore[import-untyped]
import pyarrow as pa

from caption_assets.exports.column_names import free_name
from caption_assets.settings.source import Media
from caption_assets.sources.tables import videos
from caption_assets.sources.tables.columnar import values_of
from caption_assets.sources.tables.rows import json_value
from caption_assets.sources.typed import array_of


def as_dataset(table: pa.Table, file_column: str | None, media: Media) -> datasets.Dataset:
    """`file_column` has a list of pictures, or a clip, for each row of a folder or a tar."""
    notes = table.schema.metadata
    table = pa.table(dict(zip(table.column_names, map(_describable, table.columns), strict=True)))
    features = datasets.Features.from_arrow_schema(table.schema.with_metadata(notes or {}))
    if file_column:
        rows = table[file_column].to_pylist()
        table = table.drop_columns(file_column)
        del features[file_column]
        added = {}
        if media != "images":
            clips = [
                r[0] if r and (media == "video" or videos.is_video(r[0])) else None for r in rows
            ]
            rows = [None if clip else row for row, clip in zip(rows, clips, strict=True)]
            added[free_name("video", features)] = datasets.Video(), clips
        if any(len(pictures) > 1 for pictures in rows if pictures):
            added[free_name("images", features)] = datasets.List(datasets.Image()), rows
        elif media != "video":
            added[file_column] = datasets.Image(), [row[0] if row else None for row in rows]
        for name, (feature, cells) in added.items():
            kind = datasets.Image.pa_type  # A video is stored in the same struct.
            column = pa.array(cells, pa.list_(kind) if isinstance(feature, datasets.List) else kind)
            table = table.add_column(0, name, column)
            features = datasets.Features({name: feature, **features})
    # Left to itself, `datasets` would hash every picture to make a fingerprint.
    info = datasets.DatasetInfo(features=features)
    return datasets.Dataset(table, info=info, fingerprint=uuid.uuid4().hex)


def _describable(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The column in the nearest type that `datasets` has a feature for."""
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    if pa.types.is_fixed_size_binary(column.type):
        return column.cast(pa.binary())
    try:
        datasets.Features.from_arrow_schema(pa.schema([("column", column.type)]))
    except (ValueError, NotImplementedError):
        return array_of([json_value(value) for value in values_of(column)])
    return column
