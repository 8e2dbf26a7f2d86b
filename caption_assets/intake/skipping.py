"""`skip`, decided for the whole dataset and written into its manifest, as `where` is.

Every worker and backfill therefore sees the same rows left out, and no record has to be undone
when the decision changes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.errors import RowError
from caption_assets.intake.judging import COLUMNS, REASONS, Judge
from caption_assets.intake.measuring import (
    BlockReader,
    Measurer,
    Notify,
    for_measuring,
    measure_row,
)
from caption_assets.media.image.duplicates import KEPT
from caption_assets.media.loader import MediaLoader
from caption_assets.settings.dataset import Settings
from caption_assets.sources.base import Row
from caption_assets.sources.folders import KIND as LOOSE
from caption_assets.store import result_files
from caption_assets.store.chunks import Chunk, encode_mask
from caption_assets.store.datasets import Dataset
from caption_assets.store.edits import Edits, EditState, address
from caption_assets.store.manifest import Judged, Manifest
from caption_assets.store.measures import (
    BLOCK_ROWS,
    FOLDER,
    MeasureFiles,
    measured_rows,
    measures_table,
)
from caption_assets.store.skips import VERDICTS, explain
from caption_assets.store.snapshot import Snapshot

_SETTLED = f"{FOLDER}/settled"
"""A digest of the last verdicts and all that they came from, so that they are not made twice."""


def with_skips(
    dataset: Dataset,
    draft: Manifest,
    settings: Settings,
    latest: Manifest | None,
    notify: Notify,
    *,
    measure: bool,
    rescan: bool = False,
) -> Manifest:
    """`draft`, with its verdicts. Without `measure`, only blobs are written, and a row that has no
    measures yet stays in."""
    snapshot = Snapshot(dataset, replace(draft, chunk_size=BLOCK_ROWS, recipe_id=FOLDER))
    snapshot.settings = settings  # dataset.yaml is not saved yet.
    edits = Edits(dataset.storage).state()
    judged = {id: p.judged for id, p in latest.places.items() if p.judged} if latest else {}
    if rescan or _stored_digest(dataset) != _digest(snapshot, edits, judged):
        if measure:
            Measurer(snapshot, notify, retry_failed=rescan).run()
        judging = _Judging(snapshot, edits)
        judged = judging.verdicts(draft.chunk_size)
        judging.tell(notify)
        if measure and not (judging.unmeasured or judging.to_try_again):
            dataset.storage.write(_SETTLED, _digest(snapshot, edits, judged).encode())
    places = {id: replace(place, judged=judged.get(id)) for id, place in draft.places.items()}
    return replace(draft, places=places)


async def keep_from_model(sample: Sequence[Row], settings: Settings, notify: Notify) -> None:
    """Judge a sample by itself, and give each row that is to be skipped that as its problem."""
    async with MediaLoader(for_measuring(settings), notify) as loader:
        every = [(row, await measure_row(row, loader)) for row in sample]
    found = [(row, measured) for row, measured in every if not measured.problem]
    judge = Judge(settings, len(found))
    judge.add(measures_table(measured for _, measured in found))
    for (row, measured), code, leader in zip(found, *judge.verdicts(), strict=True):
        if reason := REASONS[code]:
            detail = explain(reason, measured, settings.skip_thresholds, found[leader][0].key)
            row.problem = RowError(reason, detail)


def _stored_digest(dataset: Dataset) -> str | None:
    with suppress(FileNotFoundError):
        return dataset.storage.read(_SETTLED).decode(errors="replace")
    return None


def _digest(snapshot: Snapshot, edits: EditState, judged: dict[str, Judged]) -> str:
    files, settings = MeasureFiles(snapshot.dataset.storage), snapshot.settings
    return digest(
        [
            (msgspec.to_builtins((s, snapshot.place(s))), files.listed(s.id))
            for s in snapshot.shards
        ],
        snapshot.manifest.settings["chunk_size"],
        settings.model_dump(mode="json", include={"skip", "skip_thresholds", "download"}),
        settings.placeholders,
        sorted(edits.captions),
        sorted(edits.addresses.items()),
        sorted(msgspec.to_builtins(judged).items()),
    )


class _Judging:
    """Puts every measured row before the judge, and writes each shard's verdicts."""

    def __init__(self, snapshot: Snapshot, edits: EditState) -> None:
        self._snapshot, self._edits = snapshot, edits
        self._reader = BlockReader(snapshot)
        self._blocks = list(snapshot.chunks())
        most = sum(block.total - block.skipped for block in self._blocks)
        self._judge = Judge(snapshot.settings, most)
        self._rows = np.empty(most, np.int32)
        """For each place, its row within its block."""
        self._starts = [0]
        """Each block's first place."""
        self._edited_seen: set[str] = set()
        self.unmeasured = self.to_try_again = self._unreadable = 0
        for block in self._blocks:
            self._take_in(block)

    def tell(self, notify: Notify) -> None:
        if self.unmeasured:
            notify(f"{self.unmeasured:,} row(s) are not measured yet, and a run may skip them too.")
        if self._unreadable:
            notify(f"{self._unreadable:,} row(s) could not be measured, and so are not skipped.")
        if self._judge.spared:
            notify(f"{self._judge.spared:,} row(s) are not skipped, as they have a person's edit.")

    def verdicts(self, chunk_size: int) -> dict[str, Judged]:
        """By shard, for those that have any. `chunk_size` is the dataset's, for job_ids."""
        codes, leaders = self._judge.verdicts()
        kept = np.unique(leaders[leaders != KEPT])
        names = pa.concat_tables(self._names(kept, chunk_size))
        places = np.flatnonzero((codes != 0) | (leaders != KEPT))
        judged = {}
        for shard_id, group in groupby(self._by_block(places), lambda found: found[0].shard.id):
            _, some, rows = zip(*group, strict=True)
            own = np.concatenate(some)
            at = pa.array(np.searchsorted(kept, leaders[own]), mask=leaders[own] == KEPT)
            reasons = pa.array(REASONS).take(codes[own])
            columns = [np.concatenate(rows), reasons, *names.take(at).columns]
            judged[shard_id] = self._stored(shard_id, pa.table(columns, schema=VERDICTS))
        return judged

    def _take_in(self, block: Chunk) -> None:
        more = ["key", "pictures"] if self._edits.captions else []
        table = self._reader.read(block, [*COLUMNS, "content", "tries_left", *more])
        table = table.filter(np.isin(table["row"].to_numpy(), block.wanted()))
        self.unmeasured += block.total - block.skipped - len(table)
        self.to_try_again += int(np.count_nonzero(table["tries_left"].to_numpy()))
        self._unreadable += table["signature"].null_count
        # A placeholder is to fail, in every row that shows it.
        placeholders = pa.array(self._snapshot.settings.placeholders, pa.string())
        is_placeholder = pc.is_in(table["content"], placeholders)
        table = table.filter(pc.and_not(table["signature"].is_valid(), is_placeholder))
        self._judge.add(table, list(self._edited(block, table)) if more else ())
        self._rows[self._starts[-1] : self._judge.rows] = table["row"].to_numpy() - block.start
        self._starts.append(self._judge.rows)

    def _edited(self, block: Chunk, table: pa.Table) -> Iterator[int]:
        """The first row of each edited picture, and rows that may inherit an edit in the run."""
        edits, shard_name = self._edits, None if block.shard.kind == LOOSE else block.place.name
        for place, row in enumerate(measured_rows(table)):
            if row.content not in edits.captions:
                earlier = edits.addresses.get(address(row, shard_name))
                if earlier in edits.captions and row.content not in edits.withdrawn:
                    yield place
            elif row.content not in self._edited_seen:
                self._edited_seen.add(row.content)
                yield place

    def _by_block(self, places: np.ndarray) -> Iterator[tuple[Chunk, np.ndarray, np.ndarray]]:
        """Each block that has any of these ascending places, with those and their rows."""
        parts = np.split(places, np.searchsorted(places, self._starts[1:]))
        for block, own in zip(self._blocks, parts, strict=False):
            if len(own):
                yield block, own, self._rows[own].astype(np.int64) + block.start

    def _names(self, places: np.ndarray, chunk_size: int) -> Iterator[pa.Table]:
        """The key and the job_id of each."""
        yield (empty := VERDICTS.empty_table().select(["duplicate_of", "kept_job_id"]))
        for block, _, rows in self._by_block(places):
            table = self._reader.read(block, ["key"])
            keys = table["key"].take(pc.index_in(rows, table["row"].combine_chunks()))
            ids = [replace(block, number=row // chunk_size).job_id(row) for row in rows.tolist()]
            yield pa.table([keys, ids], schema=empty.schema)

    def _stored(self, shard_id: str, verdicts: pa.Table) -> Judged:
        blobs, count = self._snapshot.dataset.blobs, self._snapshot.shard(shard_id).rows or 0
        skipped = verdicts.filter(verdicts["reason"].is_valid())
        mask = np.zeros(count, bool)
        mask[skipped["row"].to_numpy()] = True
        return Judged(
            skipped=blobs.put(encode_mask(mask)),
            verdicts=blobs.put(result_files.encode(verdicts, 0, count)[1]),
            counts=dict(sorted(Counter(skipped["reason"].to_pylist()).items())),
        )
