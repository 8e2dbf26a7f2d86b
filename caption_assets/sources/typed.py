"""A source's columns as Arrow tables, each column in its own type.

Parquet, Arrow and Lance declare their types. The other kinds of source do not, so their types are
found from the rows that were asked for, and may differ from one table to the next. `common_schema`
and `conformed` give such tables one schema.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from caption_assets.sources import folders, tars, zips
from caption_assets.sources.base import Listing, Shard, ShardReader
from caption_assets.sources.clips import scenes
from caption_assets.sources.tables import opening
from caption_assets.sources.tables.columnar import GroupReader, columns_of, features_of, values_of
from caption_assets.sources.tables.columns import Choice
from caption_assets.sources.tables.lists import ListReader
from caption_assets.sources.tables.rows import json_value

ARCHIVES_AND_FOLDERS = (folders.KIND, tars.TAR.kind, zips.ZIP.kind, scenes.KIND)
"""The kinds of shard whose pictures are files, and whose columns come from files beside them."""
_FEATURES = b"huggingface"
_MISFITS = (pa.ArrowException, OverflowError)
# A leading zero marks a code, such as 007. A float would lose digits of a long whole number.
_SPELLINGS = (
    (re.compile(r"0|-?[1-9][0-9]*"), pa.int64()),
    (re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]{1,2})?"), pa.float64()),
    (re.compile(r"(?i)true|false"), pa.bool_()),
)


def typed_columns(
    reader: ShardReader, rows: Sequence[int], schema: pa.Schema | None = None
) -> pa.Table:
    """The columns of an open shard's ascending `rows`: all that it has, or those of `schema`.

    The pictures that go to the model are never read. If a column that embeds them is named, it is
    null, and so is a column that the shard lacks. The table is in memory, so ask for a chunk's
    rows at a time: later rows carry on from where the last call stopped.
    """
    columns = None if schema is None else schema.names
    if isinstance(reader, GroupReader):
        table = reader.table(rows, columns)
        names = table.column_names if columns is None else columns
        own = {field.name: field for field in table.schema}
        fields = [own.get(name, pa.field(name, pa.null())) for name in names]
        return conformed(table, pa.schema(fields, _features([table.schema])))
    records = [row.metadata for row in reader.read(rows, pictures=False)]
    names = _names_in(records) if columns is None else columns
    is_json = isinstance(reader, ListReader) and reader.is_json
    return _inferred(records, names, () if is_json else _not_text(names, schema))


def stored_columns(
    listing: Listing,
    shard: Shard,
    records: Sequence[dict[str, Any]],
    schema: pa.Schema | None = None,
) -> pa.Table:
    """The columns that some of the shard's rows were stored with. It reads no source.

    `schema` is the whole dataset's, once that is known.
    """
    names = _names_in([listing.columns, *records])
    if shard.kind in ARCHIVES_AND_FOLDERS:
        spelt = names if listing.has_csv_metadata else ["cls"]
    else:
        spelt = [] if declares_types(shard) or opening.is_json(shard.path) else names
    return _inferred(records, names, _not_text(spelt, schema))


def _not_text(names: Iterable[str], schema: pa.Schema | None) -> set[str]:
    """A column that is text in any chunk must keep its spelling in all: 1.10 is not 1.1."""
    text = {field.name for field in schema or () if field.type == pa.string()}
    return set(names) - text - {"txt"}


def _names_in(records: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record))


def _inferred(
    records: Sequence[dict[str, Any]], columns: Sequence[str], spelt: Collection[str]
) -> pa.Table:
    """Rows' JSON values as a table. The `spelt` columns come from a file with no types, such as a
    CSV, so their text becomes numbers where it spells them."""
    arrays = [array_of([record.get(name) for record in records]) for name in columns]
    arrays = [
        _parsed(array) if name in spelt else array
        for name, array in zip(columns, arrays, strict=True)
    ]
    schema = pa.schema([(name, array.type) for name, array in zip(columns, arrays, strict=True)])
    return _table(arrays, schema, len(records))


def declares_types(shard: Shard) -> bool:
    return shard.kind in ("parquet", "arrow", "lance")


def with_pictures_as_columns(shard: Shard) -> Shard:
    """The same shard of declared types, to open so that `typed_columns` gives its pictures too."""
    choice = replace(Choice.stored_in(shard.details), pictures={})
    return replace(shard, details=shard.details | choice.survey(shard.rows).details)


def picture_columns(schema: pa.Schema) -> list[str]:
    """The columns that Hugging Face's `datasets` has marked as images."""
    return [c.name for c in columns_of(schema, lambda _: []) if c.holds == "pictures"]


def video_columns(schema: pa.Schema) -> list[str]:
    """Those that it has marked as videos."""
    return [name for name, one in features_of(schema).items() if '"Video"' in json.dumps(one)]


def features_note(features: dict[str, Any]) -> dict[bytes, str] | None:
    """The schema metadata that tells `datasets` these column types."""
    return {_FEATURES: json.dumps({"info": {"features": features}})} if features else None


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column, in the narrowest type that holds all its values, or else as text."""
    schemas = list(schemas)
    types: dict[str, dict[pa.DataType, None]] = {}
    for schema in schemas:
        for field in schema:
            types.setdefault(field.name, {})[field.type] = None
    return pa.schema([(name, _widest(own)) for name, own in types.items()], _features(schemas))


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with a schema from `common_schema`. The columns that it lacks are null."""
    own = dict(zip(table.column_names, table.columns, strict=True))
    arrays = [
        _cast(own[field.name], field.type)
        if field.name in own
        else pa.nulls(table.num_rows, field.type)
        for field in schema
    ]
    return _table(arrays, schema, table.num_rows)


def array_of(values: list[Any]) -> pa.Array:
    """JSON values in the one type that they share, or else as text."""
    try:
        return pa.array([_storable(value) for value in values])
    except _MISFITS:
        return _as_text(values)


def _storable(value: Any) -> Any:
    """Neither Parquet nor DuckDB has a struct with no fields, so an empty object becomes null."""
    if isinstance(value, dict):
        return {name: _storable(item) for name, item in value.items()} or None
    return [_storable(item) for item in value] if isinstance(value, list) else value


def _as_text(values: Iterable[Any]) -> pa.Array:
    texts = [
        value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for value in values
    ]
    return pa.array(texts, pa.string())


def _parsed(array: pa.Array) -> pa.Array:
    """Text as numbers or booleans, if every value is plainly spelt as one."""
    if array.type == pa.string():
        texts = array.drop_null().to_pylist()
        for spelling, type in _SPELLINGS:
            if all(map(spelling.fullmatch, texts)):
                try:
                    return array.cast(type)
                except pa.ArrowInvalid:  # It is a whole number of over 64 bits.
                    break
    return array


def _widest(types: Collection[pa.DataType]) -> pa.DataType:
    # Times in several zones are the same instants in UTC.
    zones = {type.tz for type in types if pa.types.is_timestamp(type) and type.tz}
    if len(zones) > 1:
        types = [pa.timestamp(t.unit, "UTC") if getattr(t, "tz", None) else t for t in types]
    schemas = [pa.schema([("column", type)]) for type in types]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def _cast(column: pa.ChunkedArray, type: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if column.type == type:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), type)
    if type == pa.string():
        return _as_text(map(json_value, values_of(column)))
    # A safe cast would refuse a large integer that has to join a column of floats.
    return column.cast(type, safe=False)


def _features(schemas: Iterable[pa.Schema]) -> dict[bytes, bytes] | None:
    """The first note of Hugging Face's column types. Other notes describe one whole file."""
    notes = (schema.metadata or {} for schema in schemas)
    return next(({_FEATURES: note[_FEATURES]} for note in notes if _FEATURES in note), None)


def _table(arrays: list[Any], schema: pa.Schema, rows: int) -> pa.Table:
    if not arrays:
        return pa.table({"rows": pa.nulls(rows)}).select([])
    return pa.Table.from_arrays(arrays, schema=schema)
