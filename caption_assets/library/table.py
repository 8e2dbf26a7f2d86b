"""The table that Python callers get: the source's columns beside the results, for every row."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa

from caption_assets.exports.column_names import free_name
from caption_assets.exports.source_columns import renamed_beside
from caption_assets.exports.templates import stage_texts
from caption_assets.library.source_columns import Pictures, SourceColumns, SourcePart
from caption_assets.sources import typed
from caption_assets.sources.base import Shard
from caption_assets.steps.base import Stage
from caption_assets.store.chunks import Chunk
from caption_assets.store.skips import MEASURES, Skips
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry, ResultsTable

_FIXED = ("job_id", "key", "status", "reason", "caption")
_FACTS = pa.struct(
    {
        "flags": pa.list_(pa.string()),
        "edited": pa.bool_(),
        "width": pa.int32(),
        "height": pa.int32(),
        "sha256": pa.string(),
        "url": pa.string(),
        "detail": pa.string(),
        "captions": pa.list_(pa.string()),
    }
)
_FILES = pa.list_(pa.struct({"bytes": pa.binary(), "path": pa.string()}))
_BATCH_ROWS = 10_000

_Batch = tuple[Chunk, list[int], dict[int, Entry], SourcePart]


class CaptionTable:
    """The table of captions: one schema, and a new stream of rows whenever one is asked for."""

    def __init__(self, snapshot: Snapshot, pictures: Pictures, *, facts: bool = False) -> None:
        self._snapshot = snapshot
        self._pictures = pictures
        self._facts = facts
        ours = dict.fromkeys(_FIXED, pa.string())
        last = {"facts": _FACTS} if facts else {}
        self._skips = Skips(snapshot) if snapshot.is_measured else None
        measures = {field.name: field.type for field in MEASURES} if self._skips else {}
        self._stages = _stage_columns(snapshot, [*ours, *measures, *last])
        ours |= {name: stage.column_type for name, stage in self._stages.items()} | measures | last
        self._source = self._source_schema()
        source = renamed_beside(self._source, ours)
        fields = [*zip(source.names, source.types, strict=True), *ours.items()]
        self.file_column: str | None = None
        """The column that lists each row's pictures, for a folder or a tar."""
        has_files = any(shard.kind in typed.ARCHIVES_AND_FOLDERS for shard in snapshot.shards)
        if pictures == "all" and has_files:
            self.file_column = free_name("image", [name for name, _ in fields])
            fields.append((self.file_column, _FILES))
        self.schema = pa.schema(fields, source.metadata)

    def reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema, self._record_batches())

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.reader().__arrow_c_stream__(requested_schema)

    def _source_schema(self) -> pa.Schema:
        """Only Parquet, Arrow and Lance declare their types. For the rest, it takes one pass."""
        with closing(SourceColumns(self._snapshot, self._pictures)) as source:
            schemas = [(shard, source.declared_schema(shard)) for shard in self._snapshot.shards]
        declared = typed.common_schema(schema for _, schema in schemas if schema is not None)
        with closing(SourceColumns(self._snapshot, "none")) as source:
            batches = self._batches(source, [shard for shard, schema in schemas if schema is None])
            inferred = typed.common_schema({part.columns.schema: None for *_, part in batches})
        more = [field for field in inferred if field.name not in declared.names]
        fields = [*declared, *more]
        if self._pictures == "none":
            fields = [field.with_type(_for_duckdb(field.type)) for field in fields]
        return pa.schema(fields, declared.metadata)

    def _batches(self, source: SourceColumns, shards: Sequence[Shard]) -> Iterator[_Batch]:
        results = ResultsTable(self._snapshot)
        for shard in shards:
            chunks, removed = list(self._snapshot.chunks([shard])), set(shard.removed)
            tables = results.chunks(chunks)
            table = next(tables, None)
            for chunk in chunks:
                own = table if table and table.chunk is chunk else None
                rows = [row for row in range(chunk.start, chunk.stop) if row not in removed]
                for start in range(0, len(rows), _BATCH_ROWS):
                    some = rows[start : start + _BATCH_ROWS]
                    entries = {one.record.row: one for one in own.entries(some)} if own else {}
                    records = {row: entry.record for row, entry in entries.items()}
                    yield chunk, some, entries, source.read(shard, some, records)
                table = next(tables, None) if own else table

    def _record_batches(self) -> Iterator[pa.RecordBatch]:
        snapshot = self._snapshot
        with closing(SourceColumns(snapshot, self._pictures, self._source)) as source:
            for batch in self._batches(source, snapshot.shards):
                yield from self._table(*batch).to_batches()
        if source.problem:
            warnings.warn(
                f"{source.problem} Such rows have no picture, and only the columns that were saved "
                f"with their captions. To follow the source: {snapshot.dataset.command('add')}",
                stacklevel=3,
            )
        if uncounted := len(snapshot.uncounted()):
            warnings.warn(
                f"The table lacks the rows of shards that no run has read yet: {uncounted:,}.",
                stacklevel=3,
            )

    def _table(
        self, chunk: Chunk, rows: list[int], entries: dict[int, Entry], part: SourcePart
    ) -> pa.Table:
        wanted = set(chunk.wanted().tolist())
        found = [entries.get(row) for row in rows]
        fixed = [
            (chunk.job_id(row), *_outcome(entry, part.keys.get(row), row in wanted))
            for row, entry in zip(rows, found, strict=True)
        ]
        columns = [_fitted(part.columns, field) for field in self._source]
        columns += [pa.array(values, pa.string()) for values in zip(*fixed, strict=True)]
        for stage in self._stages.values():
            columns.append(
                stage.column([stage_texts(entry, stage) if entry else [] for entry in found])
            )
        if self._skips:
            columns += self._skips.columns(chunk, rows).columns
        if self._facts:
            columns.append(pa.array([entry and _facts(entry) for entry in found], _FACTS))
        if self.file_column:
            columns.append(pa.array([part.files.get(row) for row in rows], _FILES))
        return pa.Table.from_arrays(columns, schema=self.schema)


def _stage_columns(snapshot: Snapshot, fixed: Sequence[str]) -> dict[str, Stage]:
    """A stage named `caption` needs no column where that would only repeat the caption."""
    columns: dict[str, Stage] = {}
    for stage in snapshot.recipe.stages:
        is_caption = stage is snapshot.recipe.caption_stage and stage.field == "caption"
        if not (is_caption and stage.column_type == pa.string()):
            columns[free_name(stage.field, [*fixed, *columns], "stage_")] = stage
    return columns


def _for_duckdb(type: pa.DataType) -> pa.DataType:
    """One column of a type that DuckDB lacks would stop every query."""
    if isinstance(type, pa.ExtensionType):  # Such as the Array2D of `datasets`.
        return _for_duckdb(type.storage_type)
    if hasattr(type, "value_type") and pa.types.is_float16(type.value_type):
        return pa.large_list(pa.float32())
    return pa.float64() if pa.types.is_float16(type) or pa.types.is_decimal256(type) else type


def _fitted(table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    try:
        return typed.conformed(table, pa.schema([field])).column(0)
    except pa.ArrowException:  # A record holds JSON, which not every declared type can be made of.
        return pa.nulls(len(table), field.type)


def _outcome(entry: Entry | None, key: str | None, is_wanted: bool) -> tuple[str | None, ...]:
    """The row's key, status, reason and caption."""
    if entry is None:
        return (key, "missing", None, None) if is_wanted else (key, "skipped", "where", None)
    record = entry.record
    status = "missing" if record.status == "retryable" else record.status
    return record.key, status, record.reason, next(iter(entry.captions), None)


def _facts(entry: Entry) -> dict[str, Any]:
    record = entry.record
    facts = {"flags": record.flags, "edited": entry.edit is not None, "detail": record.detail}
    facts["captions"] = entry.captions
    for picture in record.pictures[:1]:
        facts |= {name: getattr(picture, name) for name in ("width", "height", "sha256", "url")}
    return facts
