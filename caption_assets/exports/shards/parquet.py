"""Copies a Parquet file batch by batch, with a column of captions after its own."""

import hashlib
import json
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from caption_assets.exports.rows import ExportRows
from caption_assets.exports.shards.captions import RowCaption, ShardCaptions
from caption_assets.exports.source_columns import column_without_logins
from caption_assets.logins import without_logins
from caption_assets.media.clips import held_hash, url_of
from caption_assets.sources.base import Clip, Link, Row, Shard
from caption_assets.sources.formats import Context
from caption_assets.sources.shards import as_listed, file_of
from caption_assets.sources.tables.columnar import cells_of, reporting_damage
from caption_assets.sources.tables.columns import Choice
from caption_assets.sources.tables.parquet import open_parquet
from caption_assets.sources.tables.rows import RowMaker
from caption_assets.sources.trees import open_tree

_BATCH_BYTES = 8 << 20
_GROUP_BYTES = 48 << 20
_SPARK = b"org.apache.spark.sql.parquet.row.metadata"


class ParquetCopier:
    """Writes the copies of one dataset's Parquet files."""

    noun = "column"
    usual = "caption"

    def __init__(self, rows: ExportRows) -> None:
        snapshot = rows.snapshot
        tree = open_tree(snapshot.manifest.listing.root)
        self._context = Context(
            tree, as_listed(snapshot.settings.source, snapshot.shards[0]), snapshot.dataset.blobs
        )
        self._notes = rows.notes

    def spelt(self, name: str) -> str:
        return name

    def names_in(self, shard: Shard) -> list[str]:
        with self._context.tree.open(file_of(shard)) as stream, reporting_damage(shard.path):
            return list(open_parquet(stream).schema_arrow.names)

    def copy(self, shard: Shard, column: str, captions: ShardCaptions, path: Path) -> None:
        choice = Choice.stored_in(shard.details)
        maker = RowMaker(self._context, file_of(shard), choice)
        with self._context.tree.open(file_of(shard)) as stream:
            with reporting_damage(shard.path):
                source = open_parquet(stream)
            schema = _with_column(source.schema_arrow, column)
            start, waiting = 0, []
            with pq.ParquetWriter(path, schema, compression="zstd", write_page_index=True) as file:
                held = 0
                for batch in _batches(source, choice, shard.path):
                    if batch is not None:
                        texts = _captions_of(batch, start, maker, captions)
                        arrays = [*self._public_columns(batch, choice, shard), texts]
                        waiting.append(pa.RecordBatch.from_arrays(arrays, schema=schema))
                        start, held = start + len(batch), held + waiting[-1].nbytes
                    if waiting and (batch is None or held >= _GROUP_BYTES):
                        file.write_table(pa.Table.from_batches(waiting))
                        waiting, held = [], 0

    def _public_columns(
        self, batch: pa.RecordBatch, choice: Choice, shard: Shard
    ) -> Iterator[pa.Array]:
        """The source's own, but for the passwords in its pictures' URLs."""
        for name, own in zip(batch.schema.names, batch.columns, strict=True):
            public = column_without_logins(own) if name in choice.pictures else own
            if public is not own:
                self._notes.add_once("Took the logins out of the pictures' URLs", shard.path)
            yield public


def _batches(source: pq.ParquetFile, choice: Choice, name: str) -> Iterator[pa.RecordBatch | None]:
    """Every row, a few megabytes at a time. None marks the end of a row group."""
    # A repeated picture is stored once, so the stated size can be far too low.
    most = 32 if {"bytes", "base64"} & set(choice.pictures.values()) else 4096
    with reporting_damage(name):
        for group in range(source.num_row_groups):
            facts = source.metadata.row_group(group)
            fitting = _BATCH_BYTES * facts.num_rows // max(facts.total_byte_size, 1)
            yield from source.iter_batches(min(most, fitting) or 1, [group], use_threads=False)
            yield None


def _captions_of(
    batch: pa.RecordBatch, start: int, maker: RowMaker, captions: ShardCaptions
) -> pa.Array:
    telling = {*maker.choice.pictures, maker.choice.key, *(maker.span_columns or ())}
    columns = [place for place, name in enumerate(batch.schema.names) if name in telling]
    texts: list[str | None] = [None] * len(batch)
    for row, cells in enumerate(cells_of(batch.select(columns)), start):
        caption = captions.get(row)
        if caption and _describes(caption, maker.row(row, cells, pictures=True)):
            captions.place(row)
            texts[row - start] = caption.text
    return pa.array(texts, pa.string())


def _describes(caption: RowCaption, row: Row) -> bool:
    """Whether it is the row that was captioned. A file can change and keep its size and time."""
    if len(row.pictures) != len(caption.pictures):
        return False
    for picture, then in zip(row.pictures, caption.pictures, strict=True):
        if isinstance(picture, bytes):
            is_same = hashlib.sha256(picture).hexdigest() == then.sha256
        elif isinstance(picture, Clip) and isinstance(picture.file, Link):
            is_same = url_of(picture) == then.url
        elif isinstance(picture, Clip) and (held := held_hash(picture)):
            is_same = held == then.sha256
        elif isinstance(picture, Link):
            is_same = without_logins(picture.url) == then.url
        else:
            is_same = posixpath.basename(row.key) == posixpath.basename(caption.key)
        if not is_same:
            return False
    return True


def _with_column(schema: pa.Schema, name: str) -> pa.Schema:
    """The schema with one more column of text, also in the notes that other libraries keep."""
    notes = dict(schema.metadata or {})
    # Avro's readers would go by this note alone, and without it they go by the columns.
    for outdated in (b"parquet.avro.schema", b"avro.schema"):
        notes.pop(outdated, None)
    for key in notes.keys() & {b"huggingface", b"pandas", _SPARK}:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            note = json.loads(notes[key])
            if key == b"huggingface":
                note["info"]["features"][name] = {"dtype": "string", "_type": "Value"}
                note.pop("fingerprint", None)
            elif key == b"pandas":
                types = {"pandas_type": "unicode", "numpy_type": "object", "metadata": None}
                note["columns"].append({"name": name, "field_name": name} | types)
            else:
                field = {"name": name, "type": "string", "nullable": True, "metadata": {}}
                note["fields"].append(field)
            notes[key] = json.dumps(note).encode()
    return schema.append(pa.field(name, pa.string())).with_metadata(notes)
