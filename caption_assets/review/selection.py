"""Choosing rows of the results table by what a person asks of the gallery or a command."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from caption_assets.errors import UsageError
from caption_assets.review.columns import ReviewColumn, column_named, word_counts
from caption_assets.review.current import Current
from caption_assets.review.scores import caption_flags
from caption_assets.review.tags import has_tag
from caption_assets.store import sql
from caption_assets.store.chunks import Mask, Rows
from caption_assets.store.replacements import any_case
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import ChunkTable, Entry, as_mask

Mark = Literal["", "edited", "reviewed", "unreviewed", "left_out", "exported"]

_CONDITION = re.compile(r"\s*(.+?)\s*(<=|>=|!=|<|>|=|~)\s*(.*?)\s*", re.DOTALL)
_URL = re.compile(r'https?://[^"]+')
_COMPARISONS = {
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
    "=": pc.equal,
    "!=": pc.not_equal,
}
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"
_pattern = lru_cache(maxsize=64)(lambda text: any_case(plain_key(text)))


class ColumnTest(NamedTuple):
    """A test of one column, such as `match < 0.2` or `folder ~ cats`."""

    column: ReviewColumn
    operator: str
    value: str

    @classmethod
    def parse(cls, snapshot: Snapshot, text: str) -> "ColumnTest":
        if not (parts := _CONDITION.fullmatch(plain_key(text))):
            raise UsageError(
                f"Cannot filter by '{text}'. Give a column, one of < <= > >= = != ~ (contains), "
                "and a value, as in: words > 40"
            )
        column = column_named(snapshot, parts[1])
        if column.is_number and (parts[2] == "~" or not re.match(_NUMBER, parts[3])):
            raise UsageError(f"'{column.name}' holds numbers. Compare it with one, by < > or =.")
        return cls(column, parts[2], parts[3])

    def holds(self, table: ChunkTable, now: Current) -> Mask:
        values = self.column.values(table, now.edits)
        if self.operator == "~":
            return as_mask(pc.match_substring_regex(values, _pattern(self.value)))
        if re.match(_NUMBER, self.value):
            return as_mask(_COMPARISONS[self.operator](as_numbers(values), float(self.value)))
        return as_mask(_COMPARISONS[self.operator](values, self.value))


@dataclass(frozen=True, kw_only=True)
class Query:
    """A person's conditions on rows. A row must meet every one that is given."""

    keys: Sequence[str] = ()
    """Globs, or whole keys. Any one will do."""
    key: str = ""
    caption: str = ""
    anywhere: str = ""
    """In a caption, the key or a URL. All the searches ignore letter case."""
    without: str = ""
    """In none of the captions."""
    tag: str = ""
    status: str = ""
    mark: Mark = ""
    reason: str = ""
    flag: str = ""
    min_words: int | None = None
    max_words: int | None = None
    conditions: Sequence[ColumnTest] = ()

    def fields(self) -> set[str]:
        """What it reads of the records, besides the captions."""
        needed = {name for one in self.conditions for name in one.column.fields}
        if self.keys or self.key or self.mark:
            needed |= {"key", "pictures"}
        if self.anywhere:
            needed |= {"key", "pictures.list.element.url", "metadata"}
        return needed

    def rows_of(self, table: ChunkTable, now: Current) -> Rows:
        return table.rows[self.matches(table, now)]

    def matches(self, table: ChunkTable, now: Current) -> Mask:
        found = np.ones(len(table.records), bool)
        for test in self._tests(table, now) if len(found) else ():
            found &= test
            if not found.any():
                break
        return found

    def entries(self, now: Current) -> Iterator[Entry]:
        """Every row that matches, in source order."""
        return (one for table in now.tables() for one in table.entries(self.rows_of(table, now)))

    def _tests(self, table: ChunkTable, now: Current) -> Iterator[Mask]:
        records = table.records
        for name, value in (("status", self.status), ("reason", self.reason)):
            if value:
                yield as_mask(pc.equal(records[name], plain_key(value)))
        if self.flag:
            yield _any(records["flags"], lambda flags: pc.equal(flags, plain_key(self.flag)))
        if self.flag and table.edits and self.flag in caption_flags(now.snapshot):
            yield ~np.array(list(map(now.edits.is_rewritten, table.contents)), bool)
        if self.mark:
            yield _marked(self.mark, table, now)
        if self.key or self.keys:
            yield self._has_key(table)
        for text in filter(None, (self.caption, self.tag)):
            yield _in_a_caption(text, table)
        if self.without:
            yield ~_in_a_caption(self.without, table)
        if self.anywhere:
            yield _in_a_caption(self.anywhere, table) | _in_a_name(self.anywhere, table)
        if self.tag:
            tagged = (has_tag(text, self.tag) for text in table.captions.values.to_pylist())
            yield _any(table.captions, lambda _: pa.array(tagged, pa.bool_()))
        if self.min_words is not None or self.max_words is not None:
            yield _any(table.captions, self._has_length)
        for condition in self.conditions:
            yield condition.holds(table, now)

    def _has_length(self, texts: pa.Array) -> pa.Array:
        words, most = word_counts(texts).to_numpy(), self.max_words
        return pa.array((words >= (self.min_words or 0)) & (most is None or words <= most))

    def _has_key(self, table: ChunkTable) -> Mask:
        # Brackets are common in file names, so a glob also stands for itself.
        query = """SELECT row FROM (SELECT row, nfc_normalize(key) AS key FROM records)
            WHERE key = $key
            OR list_bool_or([key GLOB one OR key = one FOR one IN $keys::TEXT[]])"""
        given = {"key": plain_key(self.key) or None, "keys": list(map(plain_key, self.keys))}
        found = sql.query(query, given, records=table.records.select(["row", "key"]))
        return np.isin(table.rows, [row for (row,) in found])


def plain_key(key: str) -> str:
    """macOS stores an accent apart from its letter, and keyboards type the two as one."""
    return unicodedata.normalize("NFC", key.encode(errors="replace").decode())


def as_numbers(values: pa.Array) -> pa.Array:
    """A source's column is text here, and has a number wherever the text is one."""
    if not pa.types.is_string(values.type):
        return values
    return pc.if_else(pc.match_substring_regex(values, _NUMBER), values, None).cast(pa.float64())


def _marked(mark: Mark, table: ChunkTable, now: Current) -> Mask:
    found, edits = np.zeros(len(table.records), bool), now.edits
    if mark == "edited":
        found[list(table.edits)] = True
        return found
    is_review = mark in ("reviewed", "unreviewed")
    marks = edits.reviewed if is_review else edits.left_out
    for at, content in enumerate(table.contents if marks else ()):
        if content in marks and is_review:
            found[at] = edits.is_reviewed(content, table.stored_captions[at].as_py())
        elif content in marks:
            found[at] = now.left_out.covers(content, table.records["key"][at].as_py())
    if mark == "exported":
        return ~found & as_mask(pc.greater(pc.list_value_length(table.captions), 0))
    return ~found if mark == "unreviewed" else found


def _in_a_caption(text: str, table: ChunkTable) -> Mask:
    return _any(table.captions, lambda texts: pc.match_substring_regex(texts, _pattern(text)))


def _in_a_name(text: str, table: ChunkTable) -> Mask:
    records, pattern = table.records, _pattern(text)
    found = as_mask(pc.match_substring_regex(records["key"], pattern))
    found |= _any(records["pictures"], lambda p: pc.match_substring_regex(p.field("url"), pattern))
    # A row whose download failed has no picture, so its URL is only among the source's columns.
    unread = np.flatnonzero(as_mask(pc.equal(pc.list_value_length(records["pictures"]), 0)))
    if len(unread):
        urls = [" ".join(_URL.findall(one)) for one in records["metadata"].take(unread).to_pylist()]
        found[unread] |= as_mask(pc.match_substring_regex(pa.array(urls, pa.string()), pattern))
    return found


def _any(lists: pa.Array | pa.ChunkedArray, test: Callable[[pa.Array], pa.Array]) -> Mask:
    """For each list, whether `test` is true of any of its items."""
    lists = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    found = np.zeros(len(lists), bool)
    found[pc.list_parent_indices(lists).to_numpy()[as_mask(test(lists.flatten()))]] = True
    return found
