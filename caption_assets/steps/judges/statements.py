"""Cuts a caption into statements that can be judged one at a time, and puts the rest together."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from caption_assets.steps.text import count_words, sentence_ends, tag_ends

_LEAST_TAGS = 4
"""Fewer parts between commas may well be one sentence: "A big, old, rusty car"."""
_SENTENCE_WORDS = 5
"""Fewer words are a tag or a label. In JSON, they mean little without their field's name."""
_SEPARATOR = re.compile(r"[\s,;，、،；]*")


class Statement(NamedTuple):
    """A sentence, a line or a tag."""

    before: str
    """What separates it from the statement before it."""
    text: str


def statements(text: str) -> list[Statement]:
    text = text.strip()
    ends = [end for end in sentence_ends(text) if end < len(text)] or _tag_list_ends(text)
    found: list[Statement] = []
    for start, end in pairwise([0, *ends, len(text)]):
        piece = text[start:end]
        if found and not any(map(str.isalnum, piece)):
            found[-1] = found[-1]._replace(text=found[-1].text + piece)
        elif piece:
            gap = _SEPARATOR.match(piece)
            assert gap
            found.append(Statement(gap[0], piece[gap.end() :]))
    return found


def _tag_list_ends(text: str) -> list[int]:
    """A sentence that lists things is no tag list: "We see a road, cars, poles, wires and sky."."""
    ends = tag_ends(text)
    if len(ends) + 1 < _LEAST_TAGS:
        return []
    is_worded = count_words(text[: ends[0]]) >= _SENTENCE_WORDS or " and " in text[ends[-1] :]
    return [] if is_worded and text.endswith((".", "!")) else ends


def only(text: str, kept: Sequence[bool]) -> str:
    """The text with only some of its statements. A paragraph that keeps any keeps its start."""
    result, gap = "", ""
    for statement, keep in zip(statements(text), kept, strict=True):
        gap = max(statement.before, gap, key=lambda one: one.count("\n"))
        if keep:
            result, gap = result + (gap if result else "") + statement.text, ""
    return result


def json_as_lines(text: str) -> str:
    """A JSON caption as a line for each value. Text that is not JSON stays as it is."""
    try:
        return "\n".join(_lines(json.loads(text), ""))
    except (ValueError, RecursionError):
        return text


def _lines(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _lines(item, key.replace("_", " "))
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, name)
    elif value is not None and (text := str(value).strip()):
        text = ("yes" if value else "no") if isinstance(value, bool) else text
        yield f"{name}: {text}" if name and count_words(text) < _SENTENCE_WORDS else text
