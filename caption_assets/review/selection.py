"""Choosing rows by their stored records. Columns are filtered before any record is built."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from caption_assets.recipe.text import count_words
from caption_assets.store.chunks import Chunk, Mask, Rows
from caption_assets.store.entries import Entry
from caption_assets.store.records import PictureInfo, content_hash, from_table
from caption_assets.store.revision import Revision


@dataclass(frozen=True, kw_only=True)
class Query:
    """A row must meet every condition that is given."""

    keys: Sequence[str] = ()
    """Globs, or whole keys. Any one will do."""
    caption: str = ""
    anywhere: str = ""
    """In a caption or the key. Both searches ignore letter case."""
    status: str = ""
    edited: bool = False
    reason: str = ""
    flag: str = ""
    min_words: int | None = None
    max_words: int | None = None


class Sheet:
    """One chunk's winning records as columns, with people's edits laid over them."""

    def __init__(self, chunk: Chunk, table: pa.Table, field: str, edits: Mapping[str, str]) -> None:
        """`field` is the last stage's."""
        self.chunk = chunk
        self.table = table
        self._field = field
        self._edits = edits

    @cached_property
    def rows(self) -> Rows:
        return np.asarray(self.table["row"].to_numpy())

    @cached_property
    def contents(self) -> list[str | None]:
        """Each row's `content_hash`, or None where its pictures were never read."""
        hashes, owners = self.flat("pictures", "sha256")
        groups: list[list[str]] = [[] for _ in self.rows]
        for owner, sha256 in zip(owners.tolist(), hashes.to_pylist(), strict=True):
            groups[owner].append(sha256)
        return [_content(group) for group in groups]

    @cached_property
    def edited(self) -> Mask:
        if not self._edits:
            return self._nothing()
        return np.array([content in self._edits for content in self.contents], bool)

    @cached_property
    def captions(self) -> tuple[pa.Array, Rows]:
        """Every caption in force, and the position of the row that each belongs to."""
        texts, owners = self.flat("outputs", "text")
        fields, _ = self.flat("outputs", "field")
        done = self.equal("status", "captioned")
        kept = _mask(pc.equal(fields, self._field)) & _mask(texts.is_valid())
        kept &= (done & ~self.edited)[owners]
        by_hand = np.flatnonzero(done & self.edited)
        written = pa.array([self._edits[self.contents[at] or ""] for at in by_hand], pa.string())
        return pa.concat_arrays([texts.filter(kept), written]), np.append(owners[kept], by_hand)

    def equal(self, column: str, value: str) -> Mask:
        return _mask(pc.equal(self.table[column], value))

    def flagged(self, flag: str) -> Mask:
        flags, owners = self.flat("flags")
        return self._any(owners[_mask(pc.equal(flags, flag))])

    def matching(self, query: Query) -> Rows:
        """The positions of the rows that meet the query."""
        keep = ~self._nothing()
        for column, value in (("status", query.status), ("reason", query.reason)):
            if value:
                keep &= self.equal(column, value)
        if query.flag:
            keep &= self.flagged(query.flag)
        if query.edited:
            keep &= self.edited
        if query.caption:
            keep &= self._says(query.caption)
        if query.anywhere:
            keep &= self._says(query.anywhere) | _contains(self.table["key"], query.anywhere)
        if query.keys:
            keep &= self._named(query.keys)
        if query.min_words is not None or query.max_words is not None:
            keep &= self._as_long_as(query, keep)
        return np.flatnonzero(keep)

    def entries(self, positions: Sequence[int] | Rows) -> list[Entry]:
        records = from_table(self.table.take(pa.array(positions, pa.int64())))
        return [Entry(self.chunk, r, self._edits.get(content_hash(r.pictures))) for r in records]

    def _says(self, text: str) -> Mask:
        captions, owners = self.captions
        return self._any(owners[_contains(captions, text)])

    def _named(self, globs: Sequence[str]) -> Mask:
        # Brackets are common in file names, so a glob also stands for itself.
        forms = [(fnmatch.translate(g), re.escape(g) + r"\Z") for g in map(plain_key, globs)]
        pattern = re.compile("|".join(form for both in forms for form in both))
        keys = self.table["key"].to_pylist()
        return np.array([bool(pattern.match(plain_key(key))) for key in keys], bool)

    def _as_long_as(self, query: Query, among: Mask) -> Mask:
        captions, owners = self.captions
        wanted = among[owners]
        words = np.array([count_words(text) for text in captions.filter(wanted).to_pylist()])
        most = np.inf if query.max_words is None else query.max_words
        return self._any(owners[wanted][(words >= (query.min_words or 0)) & (words <= most)])

    def flat(self, column: str, member: str | None = None) -> tuple[pa.Array, Rows]:
        """The items of a column of lists, and the position of the row that each belongs to."""
        lists = self.table[column].combine_chunks()
        items = lists.flatten()
        owners = pc.list_parent_indices(lists).to_numpy()
        return (items.field(member) if member else items), owners

    def _any(self, positions: Rows) -> Mask:
        mask = self._nothing()
        mask[positions] = True
        return mask

    def _nothing(self) -> Mask:
        return np.zeros(len(self.table), bool)


def sheets(
    revision: Revision, edits: Mapping[str, str], chunks: Sequence[Chunk] | None = None
) -> Iterator[Sheet]:
    """The chunks that have any records, one at a time."""
    field = revision.recipe.stages[-1].field
    for chunk, files in revision.stored(chunks):
        if len(table := revision.results.table(chunk, files=files)):
            yield Sheet(chunk, table, field, edits)


def entry_at(revision: Revision, edits: Mapping[str, str], chunk: Chunk, row: int) -> Entry | None:
    for sheet in sheets(revision, edits, [chunk]):
        return next(iter(sheet.entries(np.flatnonzero(sheet.rows == row))), None)
    return None


def plain_key(key: str) -> str:
    """macOS stores an accent apart from its letter, and keyboards type the two as one."""
    return unicodedata.normalize("NFC", key)


def _content(hashes: list[str]) -> str | None:
    if len(hashes) < 2:
        return hashes[0] if hashes else None
    return content_hash(PictureInfo(sha256=sha256, bytes=0) for sha256 in hashes)


def _contains(texts: pa.Array, text: str) -> Mask:
    return _mask(pc.match_substring(texts, text.encode(errors="replace"), ignore_case=True))


def _mask(answers: pa.Array) -> Mask:
    return np.asarray(answers.fill_null(False).to_numpy(zero_copy_only=False), bool)
