"""Captions that a row had before: under another recipe, or until a `redo` that is not yet done."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from caption_assets.store.chunks import Chunk, Rows
from caption_assets.store.edits import BY_HAND, NOT_WANTED
from caption_assets.store.records import (
    AWAITS_REDO,
    SUPERSEDED,
    Output,
    Record,
    content_hash,
    content_hashes,
    flags_of,
    from_table,
)
from caption_assets.store.results import Results
from caption_assets.store.snapshot import Snapshot


class EarlierCaptions:
    """Finds earlier captions for the rows that the recipe in force has not captioned."""

    def __init__(self, snapshot: Snapshot, only: Collection[str] | None = None) -> None:
        """`only` narrows the search to pictures with these content hashes."""
        self._snapshot = snapshot
        self._only = only

    def of(self, chunk: Chunk, records: pa.Table) -> dict[int, Record]:
        """By row, each as a captioned record. `records` are the chunk's own."""
        if self._only is not None and not self._only:
            return {}
        found, unmatched = self._in_place(chunk, records)
        for record in unmatched if self._others else ():
            if earlier := self._by_content.get(content_hash(record.pictures)):
                found[record.row] = earlier
        return found

    @cached_property
    def _others(self) -> list[Results]:
        recipes = Results.of_all_recipes(self._snapshot.dataset.storage)
        return [one for one in recipes if one.recipe_id != self._snapshot.results.recipe_id]

    def _in_place(self, chunk: Chunk, records: pa.Table) -> tuple[dict[int, Record], list[Record]]:
        """Those that the same rows of the same shard had, and the rows still to be looked for."""
        is_settled = pc.or_(
            pc.is_in(records["status"], pa.array(["captioned", "skipped"])),
            pc.is_in(records["reason"], pa.array(NOT_WANTED)),
        )
        lacking = np.setdiff1d(chunk.wanted(), records["row"].filter(is_settled).to_numpy())
        if not len(lacking):
            return {}, []
        own = {record.row: record for record in from_table(records.filter(pc.invert(is_settled)))}
        older = [r for other in self._others for r in self._among(other.table(chunk), lacking)]
        found = {}
        for record in [*sorted(older, key=lambda record: record.time), *own.values()]:
            now = own.get(record.row, record)
            same = not now.pictures or content_hash(now.pictures) == content_hash(record.pictures)
            if same and (captioned := as_captioned(record)):
                found[record.row] = captioned
        # A row that knows its own pictures needs no earlier record to find its edit.
        unmatched = [r for r in own.values() if r.pictures and r.row not in found]
        return found, unmatched if self._only is None else []

    def _among(self, table: pa.Table, rows: Rows) -> list[Record]:
        wanted = np.isin(table["row"].to_numpy(), rows)
        if self._only is not None:
            wanted &= np.array([c in self._only for c in content_hashes(table["pictures"])], bool)
        return from_table(table.filter(wanted))

    @cached_property
    def _by_content(self) -> dict[str, Record]:
        """For rows whose shard has changed since. It reads every result, so it comes last."""
        snapshot = self._snapshot
        wanted = {
            content_hash(record.pictures)
            for chunk, files in snapshot.stored()
            for record in self._in_place(chunk, snapshot.results.table(chunk, files=files))[1]
        }
        found: dict[str, Record] = {}
        for record in (record for results in self._others for record in results.every_record()):
            content = content_hash(record.pictures)
            is_newest = content not in found or found[content].time < record.time
            if content in wanted and is_newest and (captioned := as_captioned(record)):
                found[content] = captioned
        return found


def as_captioned(record: Record) -> Record | None:
    """The record with the caption that it holds, even if a `redo` has made its row missing."""
    if record.status == "captioned":
        return record
    if outputs := tuple(output for output in record.outputs if AWAITS_REDO in output.flags):
        flags = set(flags_of(outputs)) - {AWAITS_REDO}
        return replace(
            record,
            status="captioned",
            reason=None,
            detail=None,
            outputs=(*(output for output in record.outputs if output.is_superseded), *outputs),
            flags=tuple(sorted({*record.flags, *flags})),
        )
    return None


def awaiting_redo(record: Record) -> tuple[Output, ...]:
    """The model's caption of a row, marked to be kept only until the row has a new one."""
    captioned = as_captioned(record)
    outputs = captioned.outputs if captioned and BY_HAND not in captioned.flags else ()
    kept = (output for output in outputs if not output.is_superseded)
    return tuple(replace(o, flags=tuple(dict.fromkeys([*o.flags, AWAITS_REDO]))) for o in kept)


def superseded(record: Record) -> tuple[Output, ...]:
    """The row's reusable outputs, marked to be kept for reuse alone."""
    return tuple(
        output if output.is_superseded else replace(output, stage=output.stage + SUPERSEDED)
        for output in record.outputs
        if AWAITS_REDO not in output.flags
    )
