"""The `start` and `end` columns, which make a row a span of its video."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from caption_assets.errors import RowError
from caption_assets.media.video import Span
from caption_assets.sources import names
from caption_assets.sources.base import Clip, Row

SCENE_COLUMNS = ("start", "end")
_CLOCK = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?(\d{1,9}(?:[.,]\d*)?|\.\d+)", re.ASCII)
_SCIENTIFIC = re.compile(r"\d(?:\.\d*)?[eE][+-]?\d{1,2}", re.ASCII)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2},\d{3}", re.ASCII)
_ENDINGS = ("", "time", "sec", "seconds")
_MOST_SECONDS = 1e9


def span_columns(columns: Iterable[str]) -> tuple[str, str] | None:
    """`start` and `end`, in any letter case, or a pair such as `start_time` and `end_time`."""
    plain = {re.sub(r"[\W_]+", "", name).casefold(): name for name in columns}
    for ending in _ENDINGS:
        if {f"start{ending}", f"end{ending}"} <= plain.keys():
            return plain[f"start{ending}"], plain[f"end{ending}"]
    return None


def span_in(values: Mapping[str, Any], columns: tuple[str, str] | None) -> Span | None:
    """None for the whole video. An empty cell means its start or its end. Raises RowError."""
    if columns is None:
        return None
    start, end = (_seconds(name, values.get(name)) for name in columns)
    if end is not None and end <= (start or 0):
        raise RowError("bad_span", f"its end, {end:g} s, is not after its start, {start or 0:g} s")
    return Span(start or 0, end) if start or end else None


def span_key(key: str, span: Span | None) -> str:
    """`talk.mp4` becomes `talk@1.5-3.mp4`, which can name the file that the span is cut to."""
    if span is None:
        return key
    stem = names.stem(key) if names.is_row(key, "video") else key
    return f"{stem}@{span.spelt('-')}{key[len(stem) :]}"


def as_scene(row: Row, span: Span, is_whole: bool) -> Row:
    """A video of one scene stays whole, so it keeps its name and its caption, and is never cut."""
    row = replace(row, metadata=row.metadata | dict(zip(SCENE_COLUMNS, span, strict=True)))
    return row if is_whole else as_span(row, span)


def as_span(row: Row, span: Span) -> Row:
    clips = [replace(one, span=span) if isinstance(one, Clip) else one for one in row.pictures]
    return replace(row, key=span_key(row.key, span), raw_key=None, pictures=clips)


def _seconds(column: str, cell: Any) -> float | None:
    if cell is None or not str(cell).strip():
        return None
    if isinstance(cell, str) and _AMBIGUOUS.fullmatch(cell := cell.strip()):
        readings = f"{cell.replace(',', '.')} or {cell.replace(',', '')}"
        raise RowError("bad_span", f"column {column!r} holds {cell!r}; write it as {readings}")
    if isinstance(cell, str) and _SCIENTIFIC.fullmatch(cell):
        cell = float(cell)
    if type(cell) in (int, float) and 0 <= cell < _MOST_SECONDS:
        return round(float(cell), 3)
    if isinstance(cell, str) and (clock := _CLOCK.fullmatch(cell)):
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return round(hours * 3600 + minutes * 60 + seconds, 3)
    raise RowError(
        "bad_span",
        f"column {column!r} holds {str(cell)[:80]!r}; give seconds or H:MM:SS. If it is no time "
        "within the video, set source.spans to false",
    )
