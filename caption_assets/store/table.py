"""The results table: the one answer to "what is this row's caption now".

It is the winning records, with the rules of `replace` applied and people's edits laid over them, as
one Arrow table for each chunk. The records in it are as they are stored.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from caption_assets.store import sql
from caption_assets.store.chunks import Chunk, Mask, Rows
from caption_assets.store.earlier import EarlierCaptions
from caption_assets.store.edits import BY_HAND, NOT_WANTED, laid_over, load_edits
from caption_assets.store.records import (
    AWAITS_REDO,
    Output,
    Record,
    content_hash,
    content_hashes,
    from_table,
    to_table,
)
from caption_assets.store.records import SCHEMA as RECORDS
from caption_assets.store.replacements import Replacements
from caption_assets.store.result_files import ResultFile
from caption_assets.store.scores import Judges
from caption_assets.store.skips import MEASURES, Skips
from caption_assets.store.snapshot import Snapshot

EARLIER_CAPTION = "earlier_caption"
"""The flag of a row that shows a caption from before its recipe changed, or before a `redo`."""

_TEXTS = pa.list_(pa.string())
_NO_RULES = Replacements()
_NO_JUDGES = Judges()
_CAPTION_FIELDS = ("reason", "flags", "outputs.list.element.stage", "outputs.list.element.text")
_CONTENT_FIELDS = ("pictures.list.element.sha256",)
_DERIVED = {
    "job_id": pa.string(),
    "content": pa.string(),
    "edit": pa.string(),
    "model_captions": _TEXTS,
    "captions": _TEXTS,
}
SCHEMA = pa.schema([*RECORDS, *_DERIVED.items(), *MEASURES])
"""A record's columns, and then: the row's `content_hash`; the edit that is in force; what the model
wrote, one text for each prompt, after `replace`; and the captions, which are those under the
edit. Last come the `MEASURES`, which are null unless `skip` or `measure` is set."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One row of the table, for code that goes row by row."""

    chunk: Chunk
    record: Record
    edit: str | None
    model_captions: list[str] = field(default_factory=list)
    replacements: Replacements = _NO_RULES
    judges: Judges = _NO_JUDGES
    sharpness: float | None = None
    duplicate_of: str | None = None

    @property
    def job_id(self) -> str:
        return self.chunk.job_id(self.record.row)

    @property
    def captions(self) -> list[str]:
        if self.edit is None:
            return self.model_captions
        return list(laid_over(self.edit, self.model_captions).values())

    @property
    def stored_captions(self) -> list[str]:
        """`model_captions` as they were before `replace`."""
        outputs = self.record.outputs if self.model_captions else ()
        return [o.text for o in outputs if o.stage == outputs[-1].stage and o.text is not None]

    @property
    def stage_outputs(self) -> Sequence[Output]:
        """Those in force. A row that waits for a new caption does not show its old one."""
        outputs = [one for one in self.record.outputs if not one.is_draft]
        if stages := self.replacements.stages:
            apply = self.replacements.apply
            outputs = [
                replace(one, text=apply(one.text)) if one.text and one.stage in stages else one
                for one in outputs
            ]
            outputs = [self.judges.requoted(one, apply) for one in outputs]
        if self.edit is not None and self.judges.of_caption:
            outputs = self.judges.under_edit(outputs, self.edit, self.model_captions)
        if self.record.status == "captioned":
            return outputs
        return [output for output in outputs if AWAITS_REDO not in output.flags]

    @property
    def outputs(self) -> dict[str, list[str]]:
        """What the steps wrote: each stage's field, with one text for each prompt."""
        fields: dict[str, list[str]] = {}
        for output in self.stage_outputs:
            if output.text is not None:
                fields.setdefault(output.field, []).append(output.text)
        return fields

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self.record.metadata))


class ChunkTable:
    """The table's rows for one chunk, in row order. Rows that no run has reached are absent."""

    def __init__(
        self,
        chunk: Chunk,
        records: pa.Table,
        edits: Mapping[str, str],
        replacements: Replacements = _NO_RULES,
        judges: Judges = _NO_JUDGES,
        skips: Skips | None = None,
    ) -> None:
        self.chunk = chunk
        self.records = records.combine_chunks()
        self._edits = edits
        self._replacements = replacements
        self._judges = judges
        self._skips = skips

    @cached_property
    def rows(self) -> Rows:
        return np.asarray(self.records["row"].to_numpy())

    @cached_property
    def contents(self) -> list[str | None]:
        return content_hashes(self.records["pictures"])

    @cached_property
    def edits(self) -> dict[int, str]:
        """Those in force, by their rows' positions in this table."""
        if not self._edits or self._edits.keys().isdisjoint(self.contents):
            return {}
        is_unwanted = pc.or_(
            pc.is_in(self.records["reason"], pa.array(NOT_WANTED)),
            pc.equal(self.records["status"], "skipped"),
        )
        has_edit = np.fromiter(map(self._edits.__contains__, self.contents), bool)
        found = np.flatnonzero(has_edit & ~as_mask(is_unwanted)).tolist()
        return {at: self._edits[content] for at in found if (content := self.contents[at])}

    @cached_property
    def stored_captions(self) -> pa.Array:
        """`model_captions` as they were before `replace`."""
        return _model_captions(self.records)

    @cached_property
    def model_captions(self) -> pa.Array:
        stored = self.stored_captions
        if not self._replacements.covers_captions:
            return stored
        replaced = self._replacements.apply_to_all(stored.values)
        return pa.ListArray.from_arrays(stored.offsets, replaced)

    @cached_property
    def captions(self) -> pa.Array:
        by_model = self.model_captions
        if not self.edits:
            return by_model
        under = by_model.take(list(self.edits)).to_pylist()
        laid = [list(texts.values()) for texts in map(laid_over, self.edits.values(), under)]
        order = np.arange(len(by_model))
        order[list(self.edits)] = len(by_model) + np.arange(len(laid))
        return pa.concat_arrays([by_model, pa.array(laid, _TEXTS)]).take(order)

    @cached_property
    def measures(self) -> pa.Table:
        """With the columns of `MEASURES`."""
        if self._skips:
            return self._skips.columns(self.chunk, self.rows)
        return pa.table(
            [pa.nulls(len(self.records), type) for type in MEASURES.types], MEASURES.names
        )

    @cached_property
    def table(self) -> pa.Table:
        """With the columns of `SCHEMA`."""
        derived = [
            pc.binary_join_element_wise(
                self.chunk.job_id_stem, self.records["row"].cast("string"), ""
            ),
            pa.array(self.contents, pa.string()),
            pa.array(map(self.edits.get, range(len(self.records))), pa.string()),
            self.model_captions,
            self.captions,
            *self.measures.columns,
        ]
        return pa.Table.from_arrays([*self.records.columns, *derived], schema=SCHEMA)

    def only(self, rows: Sequence[int] | Rows) -> "ChunkTable":
        records = self.records.filter(np.isin(self.rows, rows))
        return ChunkTable(
            self.chunk, records, self._edits, self._replacements, self._judges, self._skips
        )

    def where(self, condition: str, parameters: Mapping[str, Any] | None = None) -> Rows:
        """The rows that meet a DuckDB condition over `SCHEMA`, with `$name` for a parameter."""
        query = f"SELECT row FROM results WHERE {condition} ORDER BY row"
        return np.array(sql.query(query, parameters, results=self.table), np.int64).ravel()

    def entries(self, rows: Sequence[int] | Rows | None = None) -> Iterator[Entry]:
        if rows is not None and not len(rows):
            return
        table = self.table if rows is None else self.only(rows).table
        for start in range(0, len(table), 1000):
            part = table[start : start + 1000]
            records = from_table(part.select(RECORDS.names))
            edits, texts = part["edit"].to_pylist(), part["model_captions"].to_pylist()
            measures = part["sharpness"].to_pylist(), part["duplicate_of"].to_pylist()
            for record, edit, captions, *own in zip(records, edits, texts, *measures, strict=True):
                # Arrow gives a plain string, and the original may be a PartialEdit.
                original = edit and self._edits[content_hash(record.pictures)]
                yield Entry(
                    self.chunk, record, original, captions, self._replacements, self._judges, *own
                )


class JoinedTable(ChunkTable):
    """Several chunks' tables as one, so that a scan of small chunks pays once for each Arrow call.

    It is only for reading columns: `rows` are the caller's own numbers, and it has no job_ids.
    """

    def __init__(self, parts: Sequence[ChunkTable], rows: Rows) -> None:
        """The parts must have the same fields."""
        first, records = parts[0], pa.concat_tables(part.records for part in parts)
        records = records.set_column(records.schema.get_field_index("row"), "row", pa.array(rows))
        super().__init__(first.chunk, records, first._edits, first._replacements, first._judges)
        self._parts = parts

    @cached_property
    def measures(self) -> pa.Table:
        return pa.concat_tables(part.measures for part in self._parts)


class ResultsTable:
    """The results table of a whole snapshot. An edit shows even on a row with no caption."""

    def __init__(
        self, snapshot: Snapshot, edits: Mapping[str, str] | None = None, *, earlier: bool = False
    ) -> None:
        """With `earlier`, a row that has no caption shows the last one that it had."""
        self.snapshot = snapshot
        self._edits = load_edits(snapshot.dataset.storage) if edits is None else edits
        self._replacements = Replacements.of(snapshot)
        self._judges = Judges.of(snapshot.recipe, self._replacements.stages)
        self._skips = Skips(snapshot) if snapshot.is_measured else None
        self._shows_earlier = earlier
        self._earlier = EarlierCaptions(snapshot, None if earlier else self._edits)

    @cached_property
    def _looks_back(self) -> bool:
        """Whether a row may need an earlier record, for its caption or to find its edit."""
        if self._shows_earlier or not self._edits:
            return self._shows_earlier
        recipes = self.snapshot.dataset.storage.folders("results")
        return any(recipe != self.snapshot.results.recipe_id for recipe in recipes)

    def chunks(self, chunks: Iterable[Chunk] | None = None) -> Iterator[ChunkTable]:
        """Those that have any row, in the order given or else in source order."""
        snapshot = self.snapshot
        wanted = list(snapshot.chunks() if chunks is None else chunks)
        stored = dict(snapshot.stored(wanted))
        for chunk in wanted:
            if len((table := self.read(chunk, stored.get(chunk, []))).records):
                yield table

    def read(
        self, chunk: Chunk, files: list[ResultFile], fields: Collection[str] | None = None
    ) -> ChunkTable:
        """One chunk. `fields` makes it quicker: the table then has only its `captions`, those
        fields of its `records`, and its `contents` if `pictures` is among them."""
        results, records = self.snapshot.results, None
        has_skips = bool(chunk.skipped and chunk.place.judged)
        if fields is not None and not has_skips:
            needed = [*_CAPTION_FIELDS, *fields, *(_CONTENT_FIELDS if self._edits else ())]
            records = results.table(chunk, needed, files)
            is_done = len(records) == chunk.total - chunk.skipped
            if self._looks_back and not (is_done and _all_captioned(records)):
                records = None
        if records is None:
            records = results.table(chunk, files=files)
            if self._looks_back and (earlier := self._earlier.of(chunk, records)):
                records = self._with_earlier(records, earlier)
        if has_skips and self._skips:
            records = self._skips.added_to(chunk, records)
        return ChunkTable(
            chunk, records, self._edits, self._replacements, self._judges, self._skips
        )

    def entries(self, chunks: Iterable[Chunk] | None = None) -> Iterator[Entry]:
        return (entry for table in self.chunks(chunks) for entry in table.entries())

    def entry(self, chunk: Chunk, row: int) -> Entry | None:
        return next((entry for one in self.chunks([chunk]) for entry in one.entries([row])), None)

    def _with_earlier(self, records: pa.Table, earlier: Mapping[int, Record]) -> pa.Table:
        """A row keeps its own status, and takes its pictures and caption from its earlier self."""
        replaced = np.isin(records["row"].to_numpy(), list(earlier))
        own = {record.row: record for record in from_table(records.filter(replaced))}
        made = []
        for row, then in earlier.items():
            missing = replace(then, status="retryable", detail=None, flags=(), outputs=())
            now = replace(own.get(row, missing), pictures=then.pictures)
            if self._shows_earlier and BY_HAND not in then.flags:
                now = replace(now, outputs=then.outputs, flags=(*then.flags, EARLIER_CAPTION))
            made.append(now)
        return pa.concat_tables([records.filter(~replaced), to_table(made)]).sort_by("row")


def entries(snapshot: Snapshot, chunks: Iterable[Chunk] | None = None) -> Iterator[Entry]:
    """Every row that has a record or an edit, of any status, in source order."""
    return ResultsTable(snapshot).entries(chunks)


def _model_captions(records: pa.Table) -> pa.Array:
    """The texts of each finished row's last stage: a record has its caption's outputs last."""
    outputs, flags = records["outputs"].combine_chunks(), records["flags"].combine_chunks()
    is_done = as_mask(pc.equal(records["status"], "captioned"))
    for flag, shows in ((EARLIER_CAPTION, True), (BY_HAND, False)):
        flagged = pc.list_parent_indices(flags).filter(pc.equal(flags.flatten(), flag))
        is_done[flagged.to_numpy()] = shows
    owners, texts = pc.list_parent_indices(outputs).to_numpy(), outputs.flatten().field("text")
    stages = outputs.flatten().field("stage").dictionary_encode().indices.to_numpy()
    last = np.searchsorted(owners, owners, side="right") - 1
    kept = is_done[owners] & (stages == stages[last]) & as_mask(texts.is_valid())
    offsets = np.searchsorted(owners[kept], np.arange(len(records) + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, texts.filter(kept))


def _all_captioned(records: pa.Table) -> bool:
    return bool(as_mask(pc.equal(records["status"], "captioned")).all())


def column_by_chunk(snapshot: Snapshot, name: str) -> Iterator[Any]:
    """One column of the results table, a chunk at a time."""
    return (table.records[name] for table in ResultsTable(snapshot).chunks())


def most_pictures(snapshot: Snapshot) -> int:
    """How many pictures the row with the most of them has."""
    tables = column_by_chunk(snapshot, "pictures")
    return max((pc.max(pc.list_value_length(one)).as_py() or 0 for one in tables), default=0)


def as_mask(answers: pa.Array | pa.ChunkedArray) -> Mask:
    """A null counts as false."""
    known = answers.fill_null(False) if answers.null_count else answers
    return np.array(known.to_numpy(zero_copy_only=False), bool)
