"""Lance tables. Each is a folder, which is listed as one file and read by Lance's own library."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from caption_assets.digests import digest
from caption_assets.errors import SourceError
from caption_assets.extras import install_line
from caption_assets.sources.base import Shard, ShardReader
from caption_assets.sources.formats import Context, ShardFormat, SourceFile, Survey
from caption_assets.sources.tables.columnar import (
    GroupReader,
    Wanted,
    reporting_damage,
    survey_table,
    values_of,
)
from caption_assets.sources.tables.columns import SAMPLE_VALUES, Choice, filled
from caption_assets.sources.tables.rows import RowMaker

_GROUP_ROWS = 1024
_PICTURES_AT_ONCE = 16


def with_tables_as_files(files: list[SourceFile]) -> list[SourceFile]:
    """The same listing, with one entry in place of all the files of each Lance table."""
    manifests = (file.path for file in files if file.path.endswith(".manifest"))
    tables: dict[str, list[SourceFile]] = {
        path.partition(".lance/")[0]: [] for path in manifests if ".lance/_versions/" in path
    }
    if not tables:
        return files
    others: list[SourceFile] = []
    for file in files:
        folder, inside, _ = file.path.partition(".lance/")
        (tables.get(folder, others) if inside else others).append(file)
    return others + [_as_one(f"{folder}.lance", own) for folder, own in tables.items()]


def _as_one(path: str, files: list[SourceFile]) -> SourceFile:
    # Lance never rewrites a file, and gives its data files random names, so names tell the version.
    version = digest(sorted(file.path.removeprefix(path) for file in files))
    newest = max(files, key=lambda file: file.modified)
    size = sum(file.size for file in files)
    return replace(newest, path=path, size=size, version=version, raw=None, stamp="")


def _survey(context: Context, file: SourceFile, _count: bool) -> Survey:
    with reporting_damage(f"The Lance table {file.path}"):
        table = _Table(context, file)
        return survey_table(context, file, table, version=table.version, data=table.data_files())


def _reader(context: Context, file: SourceFile, shard: Shard) -> ShardReader:
    choice = Choice.stored_in(shard.details)
    with reporting_damage(f"The Lance table {file.path}"):
        table = _Table(context, file, shard.details["version"], choice)
        if table.data_files() != shard.details["data"]:
            raise SourceError(f"{file.path} has been replaced since it was listed. Run again.")
    return GroupReader(shard, None, table, RowMaker(context, file, choice))


class _Table:
    """One version of a table. Lance can start at any row, so groups are of a fixed size."""

    def __init__(
        self,
        context: Context,
        file: SourceFile,
        version: int | None = None,
        choice: Choice | None = None,
    ) -> None:
        try:
            import lance
        except ImportError:
            raise SourceError(f"Reading {file.path} needs Lance: {install_line('lance')}") from None
        root = getattr(context.tree, "root", "")
        if not (root and context.tree.local):
            raise SourceError(
                f"The Lance table {file.path} can be read only from a local or mounted disk. "
                "Download its folder, and give that as the source."
            )
        self._dataset = lance.dataset(os.path.join(root, file.path), version=version)
        self._choice = choice
        self.version: int = self._dataset.version
        rows = self._dataset.count_rows()
        self.starts = [*range(0, rows, _GROUP_ROWS), rows]

    def data_files(self) -> str:
        fragments = self._dataset.get_fragments()
        return digest([file.path for fragment in fragments for file in fragment.data_files()])

    def schema(self) -> pa.Schema:
        schema = self._scanner(None, 0, 1).projected_schema
        return schema.with_metadata(self._dataset.schema.metadata or {})

    def sample(self, name: str) -> list[Any]:
        return filled(values_of(self._scanner([name], 0, SAMPLE_VALUES).to_table().column(0)))

    def batches(self, group: int, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        assert self._choice
        if isinstance(wanted, tuple):
            names = list(wanted)
        else:
            # A struct of bytes and a path gives the row its key, so it is read for metadata too.
            schema = self._dataset.schema
            names = self._choice.metadata + [
                name
                for name in self._choice.pictures
                if wanted == "pictures" or schema.field(name).type.num_fields
            ]
        start, stop = self.starts[group : group + 2]
        yield from self._scanner(names, start, stop - start).to_batches()

    def spans(self, group: int, wanted: Wanted) -> list[tuple[int, int]]:
        return []  # Lance reads its own files.

    def _scanner(self, names: list[str] | None, start: int, rows: int) -> Any:
        return self._dataset.scanner(
            columns=names and list(dict.fromkeys(names)),
            offset=start,
            limit=rows,
            batch_size=_PICTURES_AT_ONCE,
            batch_readahead=1,
            io_buffer_size=64 << 20,
            blob_handling="all_binary",
            with_row_id=names == [],  # Lance refuses to read no column at all.
        )


LANCE = ShardFormat("lance", (".lance",), _survey, _reader)
