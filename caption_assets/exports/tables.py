"""Rows as Arrow batches and Parquet files, which `datasets` reads with its pictures decoded."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from caption_assets.exports.column_names import stage_columns
from caption_assets.exports.described import PROVENANCE, flat
from caption_assets.exports.naming import suffix_of
from caption_assets.exports.rows import ExportRows, Item
from caption_assets.exports.source_columns import ExportedColumns, renamed_beside
from caption_assets.exports.templates import stage_texts
from caption_assets.sources.tables.columnar import features_of
from caption_assets.sources.typed import features_note
from caption_assets.store.chunks import Chunk
from caption_assets.store.records import SCHEMA
from caption_assets.store.table import most_pictures

T = TypeVar("T")
TEXTS = pa.list_(pa.string())
_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_OUTCOME = ("status", "reason", "detail")
_GROUP_ROWS = 5000
_GROUP_BYTES = 32 << 20
_MOST_CLIP_BYTES = 512 << 20
"""Parquet takes a cell only whole, and needs several times its size to write it."""


class ParquetLayout:
    """The columns that every file of an export shares: our own, each stage's, then the source's."""

    def __init__(self, rows: ExportRows, *, endpoints: bool = True) -> None:
        self._own, features = _own_columns(rows, endpoints)
        self._rows, self._source = rows, ExportedColumns(rows)
        # These are set aside even where they are absent, so that --rows renames no column.
        reserved = [*self._own.names, *_OUTCOME]
        self._stages = stage_columns(rows.snapshot.recipe, rows.stage, reserved)
        source = renamed_beside(self._source.schema, [*reserved, *self._stages])
        stages = [pa.field(name, stage.column_type) for name, stage in self._stages.items()]
        note = features_note(features | features_of(source))
        self.schema = pa.schema([*self._own, *stages, *source], note)

    def close(self) -> None:
        self._source.close()

    def write(self, path: Path, items: Iterable[Item]) -> int:
        """Returns the number of rows."""
        written = 0
        with pq.ParquetWriter(path, self.schema, compression="zstd", write_page_index=True) as file:
            for group in _groups(
                (batch, len(batch), batch.nbytes) for batch in self._batches(items)
            ):
                file.write_table(table := pa.Table.from_batches(group))
                written += len(table)
        return written

    def _fits(self, item: Item) -> bool:
        if item.clip and item.clip.file.size > _MOST_CLIP_BYTES:
            remark = f"Left out, as it is over {_MOST_CLIP_BYTES >> 20} MiB; use videofolder"
            self._rows.leave_out(item, "too_large", remark)
            return False
        return True

    def _batches(self, items: Iterable[Item]) -> Iterator[pa.RecordBatch]:
        for chunk, same_chunk in groupby(filter(self._fits, items), lambda item: item.entry.chunk):
            for group in _groups((item, 1, _size(item)) for item in same_chunk):
                yield pa.RecordBatch.from_arrays(self._arrays(chunk, group), schema=self.schema)

    def _arrays(self, chunk: Chunk, items: list[Item]) -> list[pa.Array]:
        entries = [item.entry for item in items]
        own = pa.RecordBatch.from_pylist(list(map(_own_values, items)), self._own)
        staged = (
            stage.column([stage_texts(entry, stage) for entry in entries])
            for stage in self._stages.values()
        )
        return [*own.columns, *staged, *self._source.of(chunk, entries)]


def batches(
    schema: pa.Schema, sized: Iterable[tuple[dict[str, Any], int]]
) -> Iterator[pa.RecordBatch]:
    """From rows and roughly how many bytes each holds."""
    for group in _groups((values, 1, size) for values, size in sized):
        yield pa.RecordBatch.from_pylist(group, schema)


def _size(item: Item) -> int:
    return item.clip.file.size if item.clip else sum(map(len, item.pictures))


def _groups(sized: Iterable[tuple[T, int, int]]) -> Iterator[list[T]]:
    """Gathers things, each given with its rows and its bytes, into groups that fit in memory."""
    waiting: list[T] = []
    rows = size = 0
    for thing, its_rows, its_size in sized:
        waiting.append(thing)
        rows, size = rows + its_rows, size + its_size
        if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield waiting
            waiting, rows, size = [], 0, 0
    if waiting:
        yield waiting


def _own_columns(rows: ExportRows, endpoints: bool) -> tuple[pa.Schema, dict[str, Any]]:
    """The columns that every dataset has, and the types that `datasets` must be told of."""
    output = SCHEMA.field("outputs").type.value_type
    provenance = [output.field(name) for name in PROVENANCE if endpoints or name != "endpoint"]
    columns = {
        **dict.fromkeys(("job_id", "key", "caption"), pa.string()),
        "captions": TEXTS,
        "outputs": pa.struct({stage.field: TEXTS for stage in rows.snapshot.recipe.stages}),
        **dict.fromkeys(("width", "height"), pa.int32()),
        **dict.fromkeys(("sha256", "url", "metadata"), pa.string()),
        "edited": pa.bool_(),
        "flags": TEXTS,
        "provenance": pa.list_(pa.struct(provenance)),
    }
    if rows.settings.rows != "captioned":
        columns |= dict.fromkeys(_OUTCOME, pa.string())
    if not rows.settings.pictures:
        return pa.schema(columns), {}
    media, image = rows.snapshot.manifest.listing.media, {"_type": "Image"}
    features: dict[str, Any] = {}
    if most_pictures(rows.snapshot) > 1:
        features["images"] = {"_type": "List", "feature": image}
    elif media != "video":
        features["image"] = image
    if media != "images":
        features["video"] = {"_type": "Video"}
    files = {name: pa.list_(_IMAGE) if name == "images" else _IMAGE for name in features}
    return pa.schema(files | columns), features


def _own_values(item: Item) -> dict[str, Any]:
    values = flat(item)
    if item.clip:
        file, suffix = item.clip
        values["video"] = {"bytes": b"".join(file.pieces()), "path": file.file_sha256 + suffix}
    if item.pictures:
        # `datasets` tries `path` on the reader's disk, so it must not be one that the source chose.
        values["images"] = [
            {"bytes": data, "path": info.sha256 + suffix_of(data)}
            for data, info in zip(item.pictures, item.entry.record.pictures, strict=True)
        ]
        values["image"] = values["images"][0]
    return values
