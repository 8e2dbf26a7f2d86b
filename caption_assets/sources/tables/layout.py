"""Works out from a text list's first lines its delimiter, its header, and where its rows start."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Literal

import msgspec

from caption_assets.errors import SourceError
from caption_assets.sources.tables import documents
from caption_assets.sources.tables.columns import URL, names_media, role_of_text
from caption_assets.sources.tables.delimited import (
    NO_DELIMITER,
    Records,
    references,
    split,
    used_width,
)
from caption_assets.sources.tables.lines import Line, TextFile, is_utf8, not_text, too_long
from caption_assets.sources.tables.opening import JSON_SUFFIXES, is_json

_HEAD_LINES = 500
_HEAD_BYTES = 1 << 22
_DELIMITERS = "\t,;|"
_DECLARED = re.compile(r'"?sep=([^"\r])"?[,;\t]*', re.IGNORECASE)
_NAME = re.compile(r"(?!(?i:null|none|nan|na|n/a)$)[#\s]*[^\W\d][\w .+()#-]{0,63}")

Cells = list[str]


class Layout(msgspec.Struct, frozen=True, omit_defaults=True):
    """How to read one text list. It is stored with the shard, whose row numbers depend on it."""

    ending: str
    delimiter: str | None
    """None for JSON lines, which have no `names` either."""
    names: list[str]
    start: int | None
    """The first row's offset. None if there are no rows."""
    standard: bool = False
    """Set for a file that is valid CSV throughout, though one of its quotes looks stray."""
    items: Literal["array", "sequence"] | None = None
    """Set for JSON whose rows are told apart by their brackets, and not by lines."""


def find_layout(
    file: TextFile,
    named: Sequence[str] = (),
    delimiter: str | None = None,
    header: int | None = None,
    *,
    standard: bool = False,
) -> Layout:
    """`named` are columns that the header is expected to have. The next two are the settings."""
    ending = file.line_ending()
    if is_json(file.name):
        opening, mark = documents.first_mark(file)
        if mark == b"[":
            return Layout(ending, None, [], opening + 1, items="array")
        if file.name.lower().endswith(JSON_SUFFIXES) or _opens_an_object(file.read_at(opening, 3)):
            return Layout(ending, None, [], 0, items="sequence")
    if file.sheet is not None:
        delimiter, standard = ",", True
    head = list(_head(file.lines(0, ending)))
    texts = [text for _, text in head if text and text.strip()]
    if head and head[0][1] is None:
        raise too_long(file.name)
    if is_json(file.name):
        return Layout(ending, None, [], 0)
    if not texts:
        return Layout(ending, NO_DELIMITER, [], None)
    if declared := _DECLARED.fullmatch(texts[0].strip(" ")):
        delimiter = delimiter or declared[1]
        head = [line for line in head if line[1] != texts[0]]
    elif not delimiter:
        delimiter = _delimiter(texts, is_csv=".csv" in file.name.lower()[-7:])
    if header:
        head = list(_head(islice(file.lines(0, ending), header - 1, None)))
    found = _records(head, delimiter, standard)
    if header and not found:
        raise SourceError(f"{file.name} has nothing on line {header}. Correct source.header.")
    expected = {name.strip().casefold() for name in named}
    names, start = _columns(found, delimiter, expected, header)
    if not all(map(is_utf8, names)):
        raise not_text(file.name)
    if len(names) < 2 and file.sheet is None:
        delimiter = _lone(texts, delimiter)
    return Layout(ending, delimiter, names, start, standard)


def _opens_an_object(head: bytes) -> bool:
    """Whether the first line is a lone brace, as it is where `jq` has laid each row out."""
    return head.startswith((b"{\n", b"{\r"))


def _head(lines: Iterator[Line]) -> Iterator[Line]:
    """The first lines, from the first that is not empty."""
    count = 0
    for offset, text in lines:
        if count or text is None or text.strip():
            yield offset, text
            count += 1
        if count >= _HEAD_LINES or (count > 2 and offset > _HEAD_BYTES) or text is None:
            return


def _lone(texts: list[str], delimiter: str) -> str:
    """One column needs its delimiter only if a spreadsheet has padded the rows with it."""
    padded = any(text.rstrip('" ').endswith(delimiter) for text in texts)
    return delimiter if padded or delimiter == "\t" else NO_DELIMITER


def _delimiter(texts: list[str], *, is_csv: bool) -> str:
    scores = {d: _score(texts, d, is_csv) for d in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    headed = scores[best][0]
    if not headed and 2 * sum("\t" in text for text in texts) > len(texts):
        return "\t"
    if any(scores[best]):
        return best
    # No URL holds a tab, so even one sets a caption apart.
    return "\t" if any("\t" in text for text in texts) else NO_DELIMITER


def _score(texts: list[str], delimiter: str, is_csv: bool) -> tuple[bool, int]:
    """Whether a header bears the delimiter out, and how cleanly it sets the pictures apart."""
    texts = [text or "" for _, text in _records(list(enumerate(texts)), delimiter)]
    rows = [split(text, delimiter) for text in texts]
    above = list(takewhile(lambda cells: not references(cells), rows))
    data = [cells for cells in rows if references(cells)]
    if not data:
        return False, sum(len(cells) > 1 for cells in rows)
    apart = [cells for cells in data if len(cells) > 1 and not _cuts_a_url(cells, is_csv)]
    width = _commonest(map(len, data))
    headed = any(
        len(cells) > 1
        and any(map(names_media, cells))
        # A comma and a space more likely belong to a title.
        and ", " not in text
        and (len(cells) == width or len(cells) in map(len, apart))
        for cells, text in zip(above, texts, strict=False)
    )
    if not headed and 2 * len(apart) <= len(data):
        return False, 0
    clean = (
        any(not set(cells[n]) & set(_DELIMITERS) for n in references(cells)) for cells in apart
    )
    return headed, len(apart) + sum(clean)


def _cuts_a_url(cells: Cells, is_csv: bool) -> bool:
    """As in https://host/w_100,h_100/cat.jpg."""
    first, rest = cells[0], ",".join(cells[1:])
    if not URL.match(first) or role_of_text(first.rpartition("/")[2]) == "path":
        return False
    if " " in rest or URL.match(rest) or not any(cells[1:]):
        return False
    return not is_csv or "?" in first or "/" in rest or role_of_text(rest) == "path"


def _records(head: list[Line], delimiter: str, standard: bool = False) -> list[Line]:
    """The width is not known yet, so the widest line's stands in for it."""
    widest = max((len(split(text, delimiter)) for _, text in head if text), default=1)
    return list(Records(iter(head), delimiter, widest, standard=standard))


def _columns(
    found: list[Line], delimiter: str, named: set[str], header_line: int | None
) -> tuple[Cells, int | None]:
    """The columns' names, and the first row's offset."""
    rows = [split(text or "", delimiter) for _, text in found]
    width = _commonest([len(cells) for cells in rows if references(cells)] or map(len, rows))
    pictured = _commonest((n for cells in rows for n in sorted(references(cells))), default=-1)
    above = list(takewhile(lambda cells: pictured not in references(cells), rows))
    header = 0 if header_line else _header(above, width, pictured, named)
    if header_line == 0:
        first, names = 0, _made_up_names(rows, pictured)
    elif header is None:
        first = next((n for n, cells in enumerate(above) if _is_row(cells, width)), len(above))
        names = _made_up_names(rows[first:], pictured)
    else:
        first = header + 1
        names = _distinct(rows[header], rows[first:])
    return names, found[first][0] if first < len(found) else None


def _header(above: list[Cells], width: int, pictured: int, named: set[str]) -> int | None:
    """Which of the records above the first picture is the header. Those before it are titles."""

    def is_named(cell: str) -> bool:
        return cell.casefold() in named or names_media(cell)

    def could_be(cells: Cells) -> bool:
        if any(cell.casefold() in named for cell in cells):
            return True
        if pictured < 0:
            return len(cells) >= width
        if width == 1:
            return is_named(cells[0]) or cells[0].isidentifier()
        if len(cells) <= max(pictured, 1):
            return False
        is_title = used_width(cells) == 1
        return is_named(cells[pictured]) or (
            not is_title and bool(_NAME.fullmatch(cells[pictured]))
        )

    def merit(number: int) -> tuple[bool, int, int]:
        cells = above[number]
        count = sum(map(bool, cells))
        known = any(map(is_named, cells)) and count >= min(2, width)
        return known, min(count, width), number if known and pictured >= 0 else -number

    return max((n for n, cells in enumerate(above) if could_be(cells)), key=merit, default=None)


def _is_row(cells: Cells, width: int) -> bool:
    """Tells a first row whose URL is broken from a title."""
    if cells[0].startswith("#"):
        return False
    if width == 1:
        return "/" in cells[0] and " " not in cells[0]
    return used_width(cells) >= min(2, width)


def _made_up_names(rows: list[Cells], pictured: int) -> Cells:
    widths = [used_width(cells) for cells in rows]
    # Captions that most rows lack are still a column; one row's surplus cells are not.
    width = max(_commonest(widths), min(2, max(widths, default=1)), pictured + 1)
    names = [f"column_{number + 1}" for number in range(width)]
    pictures = [cells for cells in rows if pictured in references(cells)]
    if pictures and _commonest(len(references(cells)) for cells in pictures) == 1:
        names = ["caption"] * 2 if width == 2 else names
        names[pictured] = "url" if URL.match(pictures[0][pictured]) else "path"
    return names


def _distinct(header: Cells, rows: list[Cells]) -> Cells:
    width = min(len(header), max(map(used_width, [header, *rows])))
    names: dict[str, None] = {}
    for number, cell in enumerate(header[:width], start=1):
        name = " ".join(cell.split()) or f"column_{number}"
        while name in names:
            name = f"{name}_{number}"
        names[name] = None
    return list(names)


def _commonest(numbers: Iterable[int], default: int = 1) -> int:
    counts = Counter(numbers)
    return max(counts, key=counts.__getitem__, default=default)
