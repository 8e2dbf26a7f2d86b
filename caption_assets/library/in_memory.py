"""A `datasets.Dataset` or an Arrow table as a source, by way of Parquet files in the store."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from caption_assets.errors import SourceError, UsageError
from caption_assets.exports.source_columns import has_login
from caption_assets.sources.locations import is_url, is_web
from caption_assets.sources.tables.columnar import has_binary, values_of
from caption_assets.sources.typed import common_schema, picture_columns, video_columns
from caption_assets.store.storage import Storage

_FILE_BYTES = 64 << 20
_GROUP_BYTES = 8 << 20


class InMemorySource:
    """The rows in their present order, read a few at a time. It can be read many times."""

    def __init__(self, source: Any) -> None:
        self._data, schema = _opened(source)
        if len(set(schema.names)) < len(schema):
            raise SourceError(f"Two of the source's columns have one name: {schema.names}.")
        if not len(self._data):
            raise SourceError("The source has no rows.")
        self._schema = common_schema([schema])
        self.pictures = picture_columns(schema) or video_columns(schema)
        """The columns with the Image feature, or else those with the Video feature."""
        self._embeds_bytes = any(has_binary(field.type) for field in schema)

    def version(self) -> str:
        """A hash of the rows, their order and their types, and of the files that they name."""
        with _Hasher() as hasher, pa.ipc.new_stream(hasher, self._schema) as stream:
            for table in self._tables():
                stream.write_table(table)
        return hasher.hash.hexdigest()[:24]

    def default_name(self) -> str:
        """The same for the same rows in any order, so that other data never shares it."""
        encode = msgspec.msgpack.Encoder(enc_hook=str).encode
        total = 0
        for table in self._tables():
            rows = zip(*map(values_of, table.columns), strict=True)
            total += sum(xxhash.xxh3_64_intdigest(encode(row)) for row in rows)
        return f"data-{total % (1 << 48):012x}"

    def write(self, folder: Storage) -> None:
        """Write the files that the folder lacks. Each appears whole or not at all."""
        present = {file.name for file in folder.files("")}
        for number, table in enumerate(self._files()):
            if (name := f"part-{number:05}.parquet") not in present:
                sink = pa.BufferOutputStream()
                rows = max(1, len(table) * _GROUP_BYTES // max(table.nbytes, 1))
                try:
                    pq.write_table(table, sink, row_group_size=rows, write_batch_size=32)
                except pa.ArrowNotImplementedError as error:
                    raise SourceError(f"{error}. Drop that column, or cast it.") from None
                folder.write(name, sink.getvalue().to_pybytes())

    def _files(self) -> Iterator[pa.Table]:
        held: list[pa.Table] = []
        size = 0
        for table in self._tables():
            held.append(table)
            if (size := size + table.nbytes) >= _FILE_BYTES:
                yield pa.concat_tables(held)
                held, size = [], 0
        if held:
            yield pa.concat_tables(held)

    def _tables(self) -> Iterator[pa.Table]:
        step = 32 if self._embeds_bytes else 4096
        for start in range(0, len(self._data), step):
            table = self._data[start : start + step]
            columns = [
                _with_files_read(table[name]) if name in self.pictures else table[name]
                for name in self._schema.names
            ]
            for name, column in zip(self._schema.names, columns, strict=True):
                if any(map(has_login, column.chunks)):
                    raise SourceError(
                        f"A URL in the column '{name}' holds a login, and this table would be "
                        "copied into the store. Save it as a Parquet file, and give that path."
                    )
            yield pa.Table.from_arrays(columns, schema=self._schema)


class _Hasher(io.RawIOBase):
    """A file that keeps only the hash of what is written to it."""

    def __init__(self) -> None:
        self.hash = xxhash.xxh3_128()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return len(data)


def _opened(source: Any) -> tuple[Any, pa.Schema]:
    """Something whose slices are Arrow tables, and its schema."""
    # A caller who has a Dataset has imported the library, and others need not pay for it.
    if datasets := sys.modules.get("datasets"):
        if isinstance(source, datasets.Dataset):
            return source.with_format("arrow"), source.features.arrow_schema
        if isinstance(source, datasets.DatasetDict):
            raise UsageError(f"Give one split, as in source[{next(iter(source), 'train')!r}].")
    if not hasattr(source, "__arrow_c_stream__"):
        raise UsageError(
            f"The source cannot be of type {type(source).__name__}. Give a path, a URL, a Hub "
            "dataset's name, a datasets.Dataset or an Arrow table."
        )
    table = source if isinstance(source, pa.Table) else pa.table(source)
    return table, table.schema


def _with_files_read(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """An Image column may hold only paths, whose files can lie anywhere and can change."""
    if pa.types.is_struct(column.type) and column.flatten()[1].null_count == len(column):
        return column
    return pa.chunked_array([[_read(cell) for cell in column.to_pylist()]], column.type)


def _read(cell: Any) -> Any:
    if isinstance(cell, list):
        return [_read(item) for item in cell]
    if not cell or not (path := cell.get("path")):
        return cell
    if cell.get("bytes"):
        return cell | {"path": _shortened(path)}
    if is_web(path):
        return cell  # The run downloads it, with its guards and retries.
    opener: Any = open
    if is_url(path):
        from datasets.utils.file_utils import xopen  # type: ignore[import-untyped]

        opener = xopen
    with (
        suppress(FileNotFoundError, IsADirectoryError, PermissionError),
        opener(path, "rb") as file,
    ):
        return cell | {"bytes": file.read(), "path": _shortened(path)}
    return cell  # Its row will fail, with a reason.


def _shortened(path: str) -> str:
    """It becomes the row's key, which exports show, so it must not give away a home folder."""
    if not os.path.isabs(path):
        return path
    file, here = Path(path), Path.cwd()
    return file.relative_to(here).as_posix() if file.is_relative_to(here) else file.name
