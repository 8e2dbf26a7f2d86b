"""The metadata file beside a folder's pictures."""

import logging
import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from caption_assets.errors import RowError, SourceError
from caption_assets.sources.tables.columnar import cells_of, has_binary, reporting_damage
from caption_assets.sources.tables.columns import filled, plain_name
from caption_assets.sources.tables.layout import find_layout
from caption_assets.sources.tables.lines import not_text
from caption_assets.sources.tables.opening import open_text
from caption_assets.sources.tables.parquet import open_parquet
from caption_assets.sources.tables.records import cells_in, records_from, standard_layout
from caption_assets.sources.tables.rows import json_value

_log = logging.getLogger(__name__)
_ONE_OF_SEVERAL = re.compile(r"[_ ]file[_ ]names?\s*$", re.IGNORECASE)


def read_metadata_file(
    stream: BinaryIO,
    name: str,
    encoding: str | None = None,
    is_there: Callable[[str], bool] | None = None,
) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Each row's file names, relative to the metadata file's folder, and its other columns.

    A row that is malformed or names no file is left out, with a warning. Raises SourceError if the
    file is damaged, is not text, or has no column of file names. `is_there` says whether a file
    name is a picture's.
    """
    is_parquet = name.lower().endswith(".parquet")
    columns: dict[str, None] = {}
    problems: list[str] = []
    used = left_out = 0
    rows = list(_parquet_rows(stream, name) if is_parquet else _text_rows(stream, name, encoding))
    remarks = _only_remarks(rows, is_there) if is_there else set()
    for cells in rows:
        if isinstance(cells, dict):
            naming = [column for column in _naming_columns(cells) if column not in remarks]
            if files := [_path(v) for v in filled(cells[column] for column in naming)]:
                used += 1
                yield files, {c: json_value(v) for c, v in cells.items() if c not in naming}
                continue
            columns = columns or dict.fromkeys(cells)
        left_out += 1
        problems = problems or [cells if isinstance(cells, str) else "it names no file"]
    if columns and not used and not _naming_columns(columns):
        raise SourceError(
            f"{name} has no column 'file_name'. Its columns: {', '.join(columns)}. "
            "Give that name to the column of the files' paths, or give this list itself as the "
            "source."
        )
    if left_out and not used:
        raise SourceError(f"No row of {name} can be read. The first: {problems[0]}.")
    if left_out:
        _log.warning("%s: %d of its rows were ignored. The first: %s.", name, left_out, problems[0])


def _naming_columns(cells: dict[str, Any]) -> list[str]:
    return [
        column
        for column in cells
        if plain_name(column) in ("filename", "filenames") or _ONE_OF_SEVERAL.search(column)
    ]


def _only_remarks(rows: Iterable[object], is_there: Callable[[str], bool]) -> set[str]:
    """Columns such as `original_file_name`, beside `file_name`, whose files are never there."""
    found: dict[str, bool] = {}
    for cells in (row for row in rows if isinstance(row, dict)):
        naming = _naming_columns(cells)
        others = [column for column in naming if _ONE_OF_SEVERAL.search(column)]
        own = {_path(v) for v in filled(cells[c] for c in naming if c not in others)}
        for column in others if own else ():
            for path in set(map(_path, filled([cells[column]]))) - own:
                found[column] = found.get(column) or is_there(path)
    return {column for column, is_found in found.items() if not is_found}


def _path(value: Any) -> str:
    return posixpath.normpath(str(value).strip().replace("\\", "/"))


def _text_rows(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[dict[str, Any] | str]:
    """Each row's cells, or what is wrong with it."""
    file = open_text(stream, name, encoding, None)
    layout = find_layout(file, ["file_name"])
    if layout.delimiter:
        records = records_from(file, layout, layout.start)
        deque(records, maxlen=0)  # Only a pass over the whole file shows a quote that looks stray.
        layout = standard_layout(file, records, ["file_name"]) or layout
    for _, text in records_from(file, layout, layout.start):
        try:
            yield cells_in(text, layout)
        except RowError as problem:
            if problem.reason == "not_utf8":
                raise not_text(name) from None
            yield problem.detail
    file.report_encoding()


def _parquet_rows(stream: BinaryIO, name: str) -> Iterator[dict[str, Any] | str]:
    with reporting_damage(name):
        parquet = open_parquet(stream)
        wanted = [field.name for field in parquet.schema_arrow if not has_binary(field.type)]
        for batch in parquet.iter_batches(1024, columns=wanted, use_threads=False):
            yield from cells_of(batch)
