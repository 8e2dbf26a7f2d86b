"""Turns one sheet of an Excel workbook into CSV, which is then read as any other list is."""

import csv
import datetime
import io
import logging
import re
import warnings
import zipfile
from bisect import bisect
from functools import lru_cache
from typing import Any

from caption_assets.errors import SourceError
from caption_assets.extras import install_line
from caption_assets.sources.tables.columns import URL, names_media, role_of_text

MAX_XML_BYTES = 128 << 20
"""About three million cells. openpyxl gives hyperlinks only with every cell in memory."""
_log = logging.getLogger(__name__)
_LINK_FORMULA = re.compile(r'=\s*(?:_xlfn\.)?(?:HYPERLINK|IMAGE)\(\s*"([^"]+)"\s*[,;)]', re.I)

Rows = dict[int, list[str]]
"""The rows that are not empty, by their numbers in Excel."""


def sheet_as_csv(data: bytes, name: str, sheet: str | None, *, say: bool) -> tuple[str, bytes]:
    """The sheet's title and text. With no `sheet`, it is the first visible one with pictures."""
    sheets = _sheets(data, name)
    if sheet is None:
        pictured = [title for title, (is_listing, _) in sheets.items() if is_listing]
        sheet = next(iter(pictured or sheets))
        if say and pictured[1:]:
            _log.warning(
                "Reading the sheet %r of %s, and not %s. To read another, set source.sheet.",
                *(sheet, name, ", ".join(map(repr, pictured[1:]))),
            )
    elif sheet not in sheets:
        raise SourceError(
            f"{name} has no sheet {sheet!r}. Set source.sheet to one of: {', '.join(sheets)}."
        )
    return sheet, sheets[sheet][1]


@lru_cache(maxsize=1)  # One run opens a list several times, and a workbook is slow to parse.
def _sheets(data: bytes, name: str) -> dict[str, tuple[bool, bytes]]:
    """By title, whether the sheet is visible and names pictures, and its text."""
    shown, formulas = _load(data, name, data_only=True), _load(data, name, data_only=False)
    sheets = {}
    for sheet in shown.worksheets:
        rows = _rows(sheet, formulas[sheet.title])
        has_pictures = any(role_of_text(cell) for row in rows.values() for cell in row)
        sheets[sheet.title] = has_pictures and sheet.sheet_state == "visible", _csv(rows)
    return sheets or {"": (False, b"")}


def _load(data: bytes, name: str, *, data_only: bool) -> Any:
    try:
        import openpyxl
    except ImportError:
        raise SourceError(f"Reading {name} needs openpyxl: {install_line('xlsx')}") from None
    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(m.file_size for m in members if "/media/" not in m.filename) <= MAX_XML_BYTES:
            # It warns of styles and extensions that it would drop if it saved the workbook.
            with warnings.catch_warnings(action="ignore"):
                return openpyxl.load_workbook(
                    io.BytesIO(data), data_only=data_only, read_only=not data_only
                )
    except Exception as error:  # openpyxl has no error class of its own for a damaged file.
        raise SourceError(
            f"{name} is damaged, has a password, or is not an .xlsx workbook ({error}). "
            "Open it in a spreadsheet program, and save it as .xlsx or CSV with no password."
        ) from error
    raise SourceError(
        f"{name} unpacks to over {MAX_XML_BYTES >> 20} MiB, which is the limit. Save it as CSV."
    )


def _rows(sheet: Any, formulas: Any) -> Rows:
    texts: dict[tuple[int, int], str] = {}
    links: dict[tuple[int, int], str] = {}
    # `iter_rows` would make up every empty cell as far as the last one that has a format.
    for place, cell in sheet._cells.items():
        if text := _text(cell):
            texts[place] = text
        if cell.hyperlink and (target := cell.hyperlink.target):
            links[place] = target
    formulas.reset_dimensions()
    for row in formulas.iter_rows():
        for cell in row:
            if cell.data_type == "f" and (found := _LINK_FORMULA.match(str(cell.value))):
                links[cell.row, cell.column] = found[1]
    texts |= _picture_links(texts, links)
    filled_rows = sorted({number for number, _ in texts})
    for merged in sheet.merged_cells.ranges:
        # A cell that is merged downwards holds for each of those rows.
        if shared := texts.get((merged.min_row, merged.min_col)):
            below = slice(*(bisect(filled_rows, n) for n in (merged.min_row, merged.max_row)))
            texts |= {(number, merged.min_col): shared for number in filled_rows[below]}
    rows: Rows = {}
    for (number, column), text in sorted(texts.items()):
        cells = rows.setdefault(number, [])
        cells += [""] * (column - 1 - len(cells)) + [text]
    return rows


def _picture_links(
    texts: dict[tuple[int, int], str], links: dict[tuple[int, int], str]
) -> dict[tuple[int, int], str]:
    """The links that stand for their cells. A title that links to a web page keeps its text."""
    headers: dict[int, int] = {}
    for (row, column), text in texts.items() if links else ():
        if names_media(text):
            headers.setdefault(column, row)
    pictured = {column for (_, column), link in links.items() if _is_picture_file(link)}
    has_others = bool(pictured or headers) or any(map(role_of_text, texts.values()))

    def stands(row: int, column: int, link: str) -> bool:
        text = texts.get((row, column), "")
        if role_of_text(text) and not text.endswith(("…", "...")):
            # Excel keeps a cell's old link when its text is edited, so a whole address wins.
            return bool(URL.match(link)) and not URL.match(text)
        if column in headers:
            return row > headers[column]
        return column in pictured or not has_others

    return {place: link for place, link in links.items() if stands(*place, link)}


def _is_picture_file(link: str) -> bool:
    return role_of_text(link.partition("?")[0].rpartition("/")[2]) == "path"


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, int) and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # A code such as 007.
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel shows 15 digits, so 0.1 + 0.2 is 0.3.
    return str(value).replace("_x000D_", "").strip()


def _csv(rows: Rows) -> bytes:
    """Empty rows are kept as empty lines, so that source.header is a row's number in Excel."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    width = max(map(len, rows.values()), default=0)
    margin = min((row.index(next(filter(None, row))) for row in rows.values()), default=0)
    for number in range(1, max(rows, default=0) + 1):
        row = rows.get(number)
        writer.writerow((row + [""] * (width - len(row)))[margin:] if row else [])
    return out.getvalue().encode(errors="replace")
