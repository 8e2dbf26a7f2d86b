"""Parquet shards: surveyed from the footer, and read one row group at a time."""

import io
from collections.abc import Container, Iterator
from contextlib import closing
from itertools import accumulate, chain, islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from caption_assets.sources.base import Shard, ShardReader
from caption_assets.sources.formats import Context, ShardFormat, SourceFile, Survey
from caption_assets.sources.tables import pages
from caption_assets.sources.tables.columnar import (
    GroupReader,
    Wanted,
    reporting_damage,
    survey_table,
    values_of,
)
from caption_assets.sources.tables.columns import SAMPLE_VALUES, URL, Choice, filled
from caption_assets.sources.tables.rows import RowMaker

_BATCH_BYTES = 8 << 20
_SAMPLE_ROWS = 4096
_MAGIC = b"PAR1"


def open_parquet(stream: BinaryIO, footer: pq.FileMetaData | None = None) -> pq.ParquetFile:
    # With the defaults, pyarrow holds a whole row group in memory before it gives one row.
    return pq.ParquetFile(
        stream,
        metadata=footer,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        # Spark's INT96 times would wrap around in nanoseconds, which span only 1677 to 2262.
        coerce_int96_timestamp_unit="us",
    )


def _survey(context: Context, file: SourceFile, _count: bool) -> Survey:
    with context.tree.open(file) as stream, reporting_damage(file.path):
        return survey_table(context, file, _RowGroups(stream, open_parquet(stream)))


def _urls_in_footer(parquet: pq.ParquetFile, leaf: int) -> list[str]:
    """If a column's least and greatest values are URLs, so is every value between them."""
    if not parquet.num_row_groups or parquet.schema.column(leaf).logical_type.type != "STRING":
        return []
    statistics = parquet.metadata.row_group(0).column(leaf).statistics
    if statistics is None or not statistics.has_min_max:
        return []
    ends = [end.decode(errors="replace") for end in (statistics.min_raw, statistics.max_raw)]
    return ends if all(map(URL.match, ends)) else []


def _reader(context: Context, file: SourceFile, shard: Shard) -> ShardReader:
    choice = Choice.stored_in(shard.details)
    stream = context.tree.open(file)
    try:
        with reporting_damage(file.path):
            parquet = open_parquet(stream, _footer(stream, file.size))
            groups = _RowGroups(stream, parquet, choice, context.tree.local)
    except BaseException:
        stream.close()
        raise
    return GroupReader(shard, stream, groups, RowMaker(context, file, choice))


def _footer(stream: BinaryIO, size: int) -> pq.FileMetaData:
    """Fetches just the footer. pyarrow would take 64 KB, which can outweigh a small row group."""
    stream.seek(size - 8)
    tail = stream.read(8)
    length = int.from_bytes(tail[:4], "little")
    if tail[4:] != _MAGIC or length > size - 8:
        raise pa.ArrowInvalid("it does not end with a Parquet footer")
    stream.seek(size - 8 - length)
    return pq.read_metadata(io.BytesIO(_MAGIC + stream.read(length) + tail))


class _RowGroups:
    """The row groups of one file, each read in batches of a few megabytes."""

    def __init__(
        self,
        stream: BinaryIO,
        parquet: pq.ParquetFile,
        choice: Choice | None = None,
        local: bool = False,
    ) -> None:
        self._stream, self._parquet, self._local = stream, parquet, local
        sizes = (parquet.metadata.row_group(n).num_rows for n in range(parquet.num_row_groups))
        self.starts = list(accumulate(sizes, initial=0))
        self._paths: list[list[str]] = parquet.reader.column_paths
        self._metadata_leaves: list[int] = []
        self._all_leaves: list[int] = []
        pictures, metadata = (choice.pictures, choice.metadata) if choice else ({}, [])
        for leaf, path in enumerate(self._paths):
            if path[0] in metadata or (path[0] in pictures and path[1:][-1:] == ["path"]):
                self._metadata_leaves.append(leaf)
            if path[0] in metadata or path[0] in pictures:
                self._all_leaves.append(leaf)

    def schema(self) -> pa.Schema:
        return self._parquet.schema_arrow

    def sample(self, name: str) -> list[Any]:
        leaves = self._leaves((name,))
        if urls := _urls_in_footer(self._parquet, leaves[0]):
            return urls
        values: list[Any] = []
        groups = (self._read(8, group, leaves) for group in range(self._parquet.num_row_groups))
        for number, batch in enumerate(chain.from_iterable(groups)):
            values += filled(values_of(batch.column(0)))
            # Pictures are large, and one batch of them tells as much as many.
            enough = len(values) >= SAMPLE_VALUES or (values and not isinstance(values[0], str))
            if enough or number * 8 >= _SAMPLE_ROWS:
                break
        return values

    def spans(self, group: int, wanted: Wanted) -> list[tuple[int, int]]:
        columns = map(self._parquet.metadata.row_group(group).column, self._leaves(wanted))
        return [(pages.start_of(column), column.total_compressed_size) for column in columns]

    def batches(self, group: int, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        leaves = self._leaves(wanted)
        as_stored = leaves if isinstance(wanted, tuple) else self._metadata_leaves
        facts = self._parquet.metadata.row_group(group)
        size = sum(facts.column(leaf).total_uncompressed_size for leaf in leaves)
        # A repeated picture is stored once, so the stated size can be far too low.
        most = 1024 if leaves == as_stored else 32
        rows = min(most, max(1, _BATCH_BYTES * facts.num_rows // max(size, 1)))
        return self._read(rows, group, leaves, as_stored)

    def _leaves(self, wanted: Wanted) -> list[int]:
        if isinstance(wanted, tuple):
            return [leaf for leaf, path in enumerate(self._paths) if path[0] in wanted]
        return self._all_leaves if wanted == "pictures" else self._metadata_leaves

    def _read(
        self, rows: int, group: int, leaves: list[int], as_stored: Container[int] = ()
    ) -> Iterator[pa.RecordBatch]:
        """The leaves in `as_stored` keep their types, so they never go through our page reader."""
        large = [leaf for leaf in leaves if leaf not in as_stored and self._is_large(group, leaf)]
        others = [leaf for leaf in leaves if leaf not in large]
        # By number: ParquetFile's own method takes a dot in a column's name for nesting.
        reader = self._parquet.reader
        batches = reader.iter_batches(rows, [group], column_indices=others, use_threads=False)
        for leaf in large:
            batches = self._with_leaf(batches, group, leaf)
        yield from batches

    def _is_large(self, group: int, leaf: int) -> bool:
        """Whether it can hold pictures, in a page too large to leave to pyarrow."""
        facts = self._parquet.metadata.row_group(group).column(leaf)
        if facts.total_uncompressed_size <= pages.LARGE_PAGE_BYTES:
            return False
        path, column = self._paths[leaf], self._parquet.schema.column(leaf)
        is_picture = path[-1] == "bytes" or self._leaves((path[0],)) == [leaf]
        return is_picture and pages.is_needed(self._stream, facts, column, self._local)

    def _with_leaf(
        self, batches: Iterator[pa.RecordBatch], group: int, leaf: int
    ) -> Iterator[pa.RecordBatch]:
        """Add the pictures that pyarrow was not asked for. Each cell becomes a list of them."""
        name, column = self._paths[leaf][0], self._parquet.schema.column(leaf)
        facts = self._parquet.metadata.row_group(group).column(leaf)
        with closing(pages.values_by_row(self._stream, facts, column)) as rows:
            for batch in batches:
                cells: list[Any] = list(islice(rows, batch.num_rows))
                if len(cells) < batch.num_rows:
                    raise pa.ArrowInvalid("a column has fewer rows than its group")
                if column.logical_type.type == "STRING":
                    cells = [[v.decode(errors="replace") if v else None for v in c] for c in cells]
                if name in batch.schema.names:
                    cells = list(map(_beside_paths, cells, values_of(batch[name])))
                    batch = batch.drop_columns(name)
                yield batch.append_column(name, pa.array(cells))


def _beside_paths(pictures: list[bytes | None], cell: Any) -> list[dict[str, Any]]:
    """`cell` is a struct, or a list of them, that was read without its `bytes`."""
    structs = cell if isinstance(cell, list) and cell else [cell]
    return [
        {"path": (struct or {}).get("path"), "bytes": picture}
        for struct, picture in zip(structs, pictures, strict=True)
    ]


PARQUET = ShardFormat("parquet", (".parquet", ".pq"), _survey, _reader)
