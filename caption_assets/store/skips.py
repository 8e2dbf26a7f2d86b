"""What the results table shows of `skip`: the measures, and a row for each that it leaves out."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from caption_assets.settings.skipping import SkipThresholds
from caption_assets.store import result_files
from caption_assets.store.chunks import Chunk, Rows
from caption_assets.store.measures import BLOCK_ROWS, MeasuredRow, MeasureFiles, measured_rows
from caption_assets.store.records import Record, to_table
from caption_assets.store.snapshot import Snapshot

MEASURES = pa.schema(
    {
        "width": pa.int32(),
        "height": pa.int32(),
        "sharpness": pa.float64(),
        "duplicate_of": pa.string(),
    }
)
VERDICTS = pa.schema(
    {
        "row": pa.int64(),
        "reason": pa.string(),
        "duplicate_of": pa.string(),
        "kept_job_id": pa.string(),
    }
)
"""One shard's rows that are skipped or repeat another. A copy that stays in has no reason."""
_NEVER = datetime.fromtimestamp(0, UTC)


def explain(
    reason: str, row: MeasuredRow, thresholds: SkipThresholds, kept: str | None = None
) -> str:
    """The `detail` of a skipped row. `kept` names the row that it repeats."""
    if reason == "tiny":
        return f"It is {row.width} x {row.height} pixels, and a side is under {thresholds.tiny}."
    if reason == "blurry":
        return f"Its sharpness is {row.sharpness}, which is under {thresholds.blurry}."
    return f"It repeats {kept}."


class Skips:
    """Reads a snapshot's measures and verdicts, a chunk at a time."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._files = MeasureFiles(snapshot.dataset.storage)
        self._last_verdicts = "", VERDICTS.empty_table()

    def columns(self, chunk: Chunk, rows: Sequence[int] | Rows) -> pa.Table:
        """The `MEASURES` of these rows of the chunk, and nulls for a row that has none."""
        measured = _aligned(self._measures(chunk, ["row", "width", "height", "sharpness"]), rows)
        repeats = _aligned(self._verdicts(chunk), rows)["duplicate_of"]
        return measured.append_column("duplicate_of", repeats).select(MEASURES.names)

    def kept_job_ids(self, chunk: Chunk) -> dict[int, str]:
        """For each row that repeats another, the job_id of the copy that is kept."""
        verdicts = self._verdicts(chunk).select(["row", "kept_job_id"]).drop_null()
        return dict(zip(*verdicts.to_pydict().values(), strict=True))

    def records(self, chunk: Chunk) -> list[Record]:
        """Made up for the rows that `skip` leaves out. Any record that they have stays stored."""
        verdicts = self._verdicts(chunk)
        by_row = {one["row"]: one for one in verdicts.to_pylist() if one["reason"]}
        if not by_row:
            return []
        table, thresholds = self._measures(chunk), self._snapshot.settings.skip_thresholds
        made = []
        for one in measured_rows(table.filter(np.isin(table["row"].to_numpy(), list(by_row)))):
            verdict = by_row[one.row]
            kept = f"{verdict['duplicate_of']} ({verdict['kept_job_id']})"
            made.append(
                Record(
                    shard=chunk.shard.id,
                    row=one.row,
                    key=one.key,
                    raw_key=one.raw_key,
                    status="skipped",
                    reason=verdict["reason"],
                    detail=explain(verdict["reason"], one, thresholds, kept),
                    pictures=one.pictures,
                    metadata=one.metadata,
                    time=_NEVER,
                    host="",
                    run_id="",
                )
            )
        return made

    def added_to(self, chunk: Chunk, records: pa.Table) -> pa.Table:
        made = self.records(chunk)
        return pa.concat_tables([records, to_table(made)]).sort_by("row") if made else records

    def _measures(self, chunk: Chunk, columns: Sequence[str] | None = None) -> pa.Table:
        starts = range(chunk.start - chunk.start % BLOCK_ROWS, chunk.stop, BLOCK_ROWS)
        return pa.concat_tables(self._files.read(chunk.shard.id, at, columns) for at in starts)

    def _verdicts(self, chunk: Chunk) -> pa.Table:
        if (judged := chunk.place.judged) is None:
            return VERDICTS.empty_table()
        name, table = self._last_verdicts
        if name != judged.verdicts:
            data = self._snapshot.dataset.blobs.get(judged.verdicts)
            table = result_files.decode(data).combine_chunks()
            self._last_verdicts = judged.verdicts, table
        first, last = np.searchsorted(table["row"].to_numpy(), [chunk.start, chunk.stop])
        return table.slice(first, last - first)


def _aligned(table: pa.Table, rows: Sequence[int] | Rows) -> pa.Table:
    return table.take(pc.index_in(pa.array(rows, pa.int64()), table["row"].combine_chunks()))
