"""Where every row stands, computed from the result files against the manifest."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from caption_assets.store.chunks import Chunk, Rows
from caption_assets.store.counts import Counts, SharedCounts, TallyCache, counted, signature
from caption_assets.store.result_files import PARTS, ResultFile
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.sql import query
from caption_assets.store.tally import Tally, add_up

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_ROWS = 250_000
_SAVE_SECONDS = 10
_WORTH_SHARING = 50
"""Whoever has had to read this many chunks leaves their tallies in the store for other hosts."""
COUNTED = ("status", "reason", "flags")
"""The columns that `count` reads."""

Listed = tuple[Chunk, list[ResultFile]]


def account(snapshot: Snapshot, chunks: Iterable[Chunk] | None = None) -> dict[Chunk, Tally]:
    """The tally of each chunk (by default, of all), in the order given."""
    wanted = list(snapshot.chunks() if chunks is None else chunks)
    if not (stored := snapshot.stored(wanted)):
        return {chunk: _untouched(chunk) for chunk in wanted}
    cache = TallyCache(snapshot)
    tallies = {chunk: cache.get(chunk, files) for chunk, files in stored}
    if unknown := [(chunk, files) for chunk, files in stored if tallies[chunk] is None]:
        for chunk, files, tally in _tallies_of(snapshot, unknown, cache.save):
            tallies[chunk] = tally
            cache.put(chunk, files, tally)
        cache.save()
    return {chunk: tallies.get(chunk) or _untouched(chunk) for chunk in wanted}


def tally_of(snapshot: Snapshot, chunks: Iterable[Chunk] | None = None) -> Tally:
    """Their sum."""
    return add_up(account(snapshot, chunks).values())


def _tallies_of(
    snapshot: Snapshot, listed: list[Listed], save: Callable[[], None]
) -> Iterator[tuple[Chunk, list[ResultFile], Tally]]:
    """From the store's counts where those hold, and otherwise from the result files."""
    shared, results = SharedCounts(snapshot), snapshot.results
    known, unread = shared.by_signature(), []
    for chunk, files in listed:
        if tally := known.get(signature(chunk, files)):
            yield chunk, files, tally
        else:
            unread.append((chunk, files))
    lasting: Counts = {}
    saved = time.monotonic()
    for batch in _batches(unread):
        # The threads only read. Counting is many short calls, and each would hand over the GIL.
        read = results.storage.map(
            lambda one: results.table_and_damage(one[0], COUNTED, one[1]), batch
        )
        for (chunk, files), (table, damaged) in zip(batch, read, strict=True):
            tally = msgspec.structs.replace(count(chunk, table), damaged=damaged)
            yield chunk, files, tally
            under_way = tally.missing and any(f"/{PARTS}/" in file.path for file in files)
            if not (tally.damaged or under_way):
                lasting |= counted(chunk, files, tally)
        # A sensor's tick can be cut off, and the next must not have to start over.
        if time.monotonic() - saved > _SAVE_SECONDS:
            save()
            saved = time.monotonic()
    if len(lasting) >= _WORTH_SHARING:
        shared.add(lasting)


def count(chunk: Chunk, records: "pa.Table") -> Tally:
    """Tally a chunk from its winning records.

    Arrow does it, so that a run never loads DuckDB's 50 MB.
    """
    import pyarrow.compute as pc

    statuses = _occurrences(records["status"])
    failed, retryable = (
        _occurrences(records["reason"].filter(pc.equal(records["status"], status)))
        if status in statuses
        else {}
        for status in ("failed", "retryable")
    )
    captioned, skipped = statuses.get("captioned", 0), chunk.skipped + statuses.get("skipped", 0)
    return Tally(
        total=chunk.total,
        captioned=captioned,
        failed=statuses.get("failed", 0),
        skipped=skipped,
        missing=chunk.total - skipped - captioned - statuses.get("failed", 0),
        reasons=failed,
        retryable=retryable,
        flags=_occurrences(pc.list_flatten(records["flags"])),
    )


def _occurrences(column: "pa.ChunkedArray") -> dict[str, int]:
    values, counts = column.value_counts().flatten()
    return dict(zip(map(str, values.to_pylist()), counts.to_pylist(), strict=True))


def missing_rows(snapshot: Snapshot, tallies: dict[Chunk, Tally]) -> Iterator[tuple[Chunk, Rows]]:
    """The rows that are neither captioned nor failed for good, one incomplete chunk at a time."""
    incomplete = [chunk for chunk, tally in tallies.items() if tally.missing]
    stored = dict(snapshot.stored(incomplete))
    for chunk in incomplete:
        rows = chunk.wanted()
        if files := stored.get(chunk):
            records = snapshot.results.table(chunk, (), files)
            is_settled = records["status"].to_numpy() != "retryable"
            rows = np.setdiff1d(rows, records["row"].to_numpy()[is_settled])
        yield chunk, rows


def outputs_by_endpoint(snapshot: Snapshot) -> dict[str, int]:
    import pyarrow as pa

    counts: Counter[str] = Counter()
    results = snapshot.results
    for batch in _batches(snapshot.stored(), 20_000):
        tables = results.storage.map(lambda one: results.table(one[0], ["outputs"], one[1]), batch)
        found = query(
            """SELECT output.endpoint, count(*) FROM (SELECT unnest(outputs) output FROM records)
               WHERE output.text IS NOT NULL GROUP BY ALL""",
            records=pa.concat_tables(tables),
        )
        counts.update(dict(found))
    return dict(counts.most_common())


def _untouched(chunk: Chunk) -> Tally:
    return Tally(total=chunk.total, skipped=chunk.skipped, missing=chunk.total - chunk.skipped)


def _batches(listed: list[Listed], most_rows: int = _BATCH_ROWS) -> Iterator[list[Listed]]:
    batch: list[Listed] = []
    rows = 0
    for item in listed:
        batch.append(item)
        rows += item[0].total
        if rows >= most_rows:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch
