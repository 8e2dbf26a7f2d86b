"""Splits lines into records of cells.

The `csv` module lets one stray quote swallow every line up to the next. Here a quote is taken as
text unless it closes properly and what it encloses is not itself a row. Nothing is carried from
one record to the next, so reading may start at any record's offset.
"""

import re
from collections import deque
from collections.abc import Iterator
from functools import cache

from caption_assets.sources.tables import lines as text_lines
from caption_assets.sources.tables.columns import role_of_text
from caption_assets.sources.tables.lines import Line

MAX_LINES_IN_RECORD = 1000
NO_DELIMITER = "\n"
"""For a list of one column, whose URLs may hold commas."""

_UNCLOSED = re.compile(r' *"(?:[^"]++|"")*+')


def records(lines: Iterator[Line], delimiter: str, width: int) -> Iterator[Line]:
    """The lines that are not empty, joined where a quoted cell runs over several."""
    ahead: deque[Line] = deque()
    filler = f' \t\n\xa0"{delimiter}' + (",;" if delimiter == NO_DELIMITER else "")
    while line := ahead.popleft() if ahead else next(lines, None):
        offset, text = line
        if text and '"' in text and delimiter != NO_DELIMITER and _parse(text, delimiter)[1]:
            text = _joined(text, ahead, lines, delimiter, width)
        if text is None or text.strip(filler):
            yield offset, text


def split(text: str, delimiter: str) -> list[str]:
    cells = _parse(text, delimiter)[0] if '"' in text else text.split(delimiter)
    return [cell.strip() for cell in cells]


def references(cells: list[str]) -> set[int]:
    """Which of the cells are URLs or pictures' paths."""
    return {number for number, cell in enumerate(cells) if role_of_text(cell)}


def used_width(cells: list[str]) -> int:
    """Spreadsheets pad rows with empty cells."""
    return max((number + 1 for number, cell in enumerate(cells) if cell), default=0)


@cache
def _quoted(delimiter: str) -> re.Pattern[str]:
    return re.compile(rf' *"((?:[^"]++|"")*+)" *(?={re.escape(delimiter)}|\Z)')


def _parse(text: str, delimiter: str) -> tuple[list[str], bool]:
    """The cells, and whether one of them opens a quote that is still open at the end."""
    cells, is_open, start = [], False, 0
    while start <= len(text):
        if quoted := _quoted(delimiter).match(text, start):
            cells.append(quoted[1].replace('""', '"'))
            end = quoted.end()
        else:
            is_open = is_open or bool(_UNCLOSED.fullmatch(text, start))
            end = text.find(delimiter, start)
            end = len(text) if end < 0 else end
            cells.append(text[start:end])
        start = end + 1
    return cells, is_open


def _joined(
    first: str, ahead: deque[Line], lines: Iterator[Line], delimiter: str, width: int
) -> str:
    """The record that `first` opens, taken from `ahead`; or `first` alone if its quote is stray."""
    parts, size = [first], len(first)
    for taken in range(MAX_LINES_IN_RECORD - 1):
        if taken == len(ahead):
            if (line := next(lines, None)) is None:
                break
            ahead.append(line)
        text = ahead[taken][1]
        if text is None or (size := size + len(text)) > text_lines.MAX_LINE_BYTES:
            break
        parts.append(text)
        if _UNCLOSED.fullmatch(f'"{text}'):
            if _row_references(text, delimiter, width):
                break
        elif not _quoted(delimiter).match(f'"{text}'):
            break
        elif not _parse(f'"{text}', delimiter)[1]:
            if not _is_one_row(parts, delimiter, width):
                break
            for _ in parts[1:]:
                ahead.popleft()
            return "\n".join(parts)
    return first


def _is_one_row(parts: list[str], delimiter: str, width: int) -> bool:
    """The last line may look like a row only by holding the picture that the first line lacks."""
    cells = _parse("\n".join(parts), delimiter)[0]
    own = references([cell if "\n" not in cell else "" for cell in cells])
    gained = own - references(split(parts[0], delimiter))
    last = _row_references(parts[-1], delimiter, width)
    fits = used_width([cell.strip() for cell in cells]) <= width
    return fits and (not last or bool(gained))


def _row_references(text: str, delimiter: str, width: int) -> set[int]:
    cells = text.split(delimiter)
    return references([cell.strip('" ') for cell in cells]) if len(cells) >= width else set()
