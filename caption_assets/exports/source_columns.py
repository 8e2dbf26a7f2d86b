"""The source's columns in an export: in their own types, under free names, and without logins."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from caption_assets.errors import SourceError
from caption_assets.exports.column_names import free_names
from caption_assets.exports.rows import ExportRows
from caption_assets.intake.reading import Cursor
from caption_assets.logins import without_logins
from caption_assets.sources import typed
from caption_assets.sources.base import Shard
from caption_assets.sources.tables.columnar import features_of
from caption_assets.store.chunks import Chunk
from caption_assets.store.skips import Skips
from caption_assets.store.table import Entry, ResultsTable

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


class ExportedColumns:
    """The source's columns for an export's rows: from its tables, or else from stored records."""

    def __init__(self, rows: ExportRows) -> None:
        self._rows, self._snapshot = rows, rows.snapshot
        self._cursor = Cursor(rows.snapshot)
        self._stored_only = {
            s.id for s in rows.snapshot.shards if s.kind in typed.ARCHIVES_AND_FOLDERS
        }
        with closing(self):
            whole = typed.common_schema(dict.fromkeys(self._schemas()))
        features = features_of(whole)
        pictured = [name for name, one in features.items() if '"Image"' in json.dumps(one)]
        unwanted = () if rows.settings.pictures else pictured
        self.schema = pa.schema((f for f in whole if f.name not in unwanted), whole.metadata)

    def close(self) -> None:
        self._cursor.close()

    def of(self, chunk: Chunk, entries: Sequence[Entry]) -> list[pa.Array]:
        """One array for each field of `schema`. The entries are of one chunk, in row order."""
        if not self.schema.names:
            return []
        if chunk.shard.id in self._stored_only:
            table = self._stored(chunk.shard, entries, self.schema)
        else:
            rows = [entry.record.row for entry in entries]
            table = self._cursor.columns(chunk.shard, rows, self.schema)
        columns = typed.conformed(table, self.schema).columns
        return [column_without_logins(column.combine_chunks()) for column in columns]

    def _schemas(self) -> Iterator[pa.Schema]:
        results = ResultsTable(self._snapshot)
        for _, group in groupby(self._snapshot.chunks(), lambda chunk: chunk.shard.id):
            chunks = list(group)
            shard = chunks[0].shard
            yield from self._schemas_in_source(shard, chunks) or (
                self._stored(shard, table.entries()).schema for table in results.chunks(chunks)
            )

    def _schemas_in_source(self, shard: Shard, chunks: list[Chunk]) -> list[pa.Schema]:
        """A file that declares its types gives them. Any other must be read to find them."""
        if shard.id in self._stored_only:
            return []
        try:
            if typed.declares_types(shard):
                return [self._cursor.columns(shard, []).schema]
            return [self._cursor.columns(shard, self._rows_of(one)).schema for one in chunks]
        except SourceError:
            self._stored_only.add(shard.id)
            remark = "Changed or out of reach, so its columns are as they were stored, as JSON"
            self._rows.notes.add(f"{remark} types", shard.path)
            return []

    def _rows_of(self, chunk: Chunk) -> list[int]:
        """Those that the export may hold."""
        skipped = Skips(self._snapshot).records(chunk) if self._rows.settings.rows == "all" else []
        return sorted([*chunk.wanted().tolist(), *(record.row for record in skipped)])

    def _stored(
        self, shard: Shard, entries: Iterable[Entry], schema: pa.Schema | None = None
    ) -> pa.Table:
        records = [entry.metadata for entry in entries]
        return typed.stored_columns(self._snapshot.manifest.listing, shard, records, schema)


def renamed_beside(source: pa.Schema, ours: Iterable[str]) -> pa.Schema:
    """The source's schema and features, with `source_` before each name that is one of ours."""
    names = free_names(source.names, ours, "source_")
    features = {names[n]: one for n, one in features_of(source).items() if n in names}
    fields = [field.with_name(names[field.name]) for field in source]
    return pa.schema(fields, typed.features_note(features))


def column_without_logins(column: pa.Array) -> pa.Array:
    """The very same array, unless a URL somewhere in it holds a user name or a password."""
    if not has_login(column):
        return column
    return pa.array([_public(value) for value in column.to_pylist()], column.type)


def has_login(array: pa.Array) -> bool:
    """Whether a URL anywhere in it holds a user name or a password."""
    if array.type in _TEXT_TYPES:
        texts = array.cast(pa.large_string())
        suspects = texts.filter(pc.match_substring_regex(texts, r"//[^/?#\s]*@")).to_pylist()
        return any(without_logins(text) != text for text in suspects)
    if pa.types.is_struct(array.type):
        return any(map(has_login, array.flatten()))
    if pa.types.is_dictionary(array.type):
        return has_login(array.dictionary)
    return pa.types.is_nested(array.type) and has_login(array.values)


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _public(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_public, value))
    return without_logins(value) if isinstance(value, str) else value
