"""Writes records to the store: as parts while a chunk is under way, and sealed when it is over."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from caption_assets.pipeline.feeder import ChunkWork
from caption_assets.pipeline.options import ChunkReport
from caption_assets.pipeline.repeats import Place, flag_stored
from caption_assets.store.accounting import COUNTED, count
from caption_assets.store.change_token import note_change
from caption_assets.store.claims import Claims
from caption_assets.store.counts import Counts, SharedCounts, counted
from caption_assets.store.records import Record
from caption_assets.store.reuse import ReuseIndex
from caption_assets.store.snapshot import Snapshot

_MOST_WRITES_BEHIND = 64
_SAMPLES = 3
_INDEX_SECONDS = 10
"""Chunks that are sealed within this time share a key file and a file of counts."""


class Committer:
    """Writes a run's records to the store, and seals each chunk that is over.

    Called from the event loop. One thread does the writing, so a seal follows its parts.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        claims: Claims,
        reuse: ReuseIndex,
        report: Callable[[ChunkReport], None],
    ) -> None:
        self._results = snapshot.results
        self._claims = claims
        self._reuse = reuse
        self._shared_counts = SharedCounts(snapshot)
        self._counts: Counts = {}
        self._indexed = time.monotonic()
        self._report = report
        self._thread = ThreadPoolExecutor(1, "commit")
        self._writes: list[Future[None]] = []
        self._open: set[ChunkWork] = set()
        self._has_records = False

    def add(self, task: ChunkWork, record: Record) -> None:
        self._has_records = True
        task.uncommitted.append(record)
        is_wanted = record.status == "captioned" and len(task.samples) < _SAMPLES
        if is_wanted and record.outputs and (text := record.outputs[-1].text):
            task.samples.append((record.key, text))
        task.done += 1
        task.left -= 1
        self._open.add(task)
        if not task.left:
            self.finish(task)

    def finish(self, task: ChunkWork) -> None:
        self._open.discard(task)
        self._writes.append(self._thread.submit(self._seal, task, _take(task)))

    def commit_parts(self) -> None:
        for task in self._open:
            self._writes.append(self._thread.submit(self._commit, _take(task)))
        self._open.clear()
        if time.monotonic() - self._indexed >= _INDEX_SECONDS:
            self._indexed = time.monotonic()
            self._writes.append(self._thread.submit(self._index))

    def flag_repeats(self, places: list[Place]) -> None:
        """Flag rows that were added earlier, whether or not their chunks are sealed."""
        self.commit_parts()
        self._writes.append(self._thread.submit(flag_stored, self._results, places))

    def check(self) -> None:
        """Raise the first fault that the writing thread has met."""
        while self._writes and self._writes[0].done():
            self._writes.pop(0).result()

    async def keep_up(self) -> None:
        """Wait while the store is too far behind."""
        if len(self._writes) > _MOST_WRITES_BEHIND:
            await asyncio.shield(asyncio.wrap_future(self._writes[-_MOST_WRITES_BEHIND]))

    async def close(self) -> None:
        self.commit_parts()
        self._writes.append(self._thread.submit(self._index))
        if self._has_records:
            self._writes.append(self._thread.submit(note_change, self._results.storage))
        await asyncio.to_thread(self._thread.shutdown)
        self.check()

    def _commit(self, records: list[Record]) -> None:
        self._results.write_part(records)

    def _seal(self, task: ChunkWork, records: list[Record]) -> None:
        chunk = task.chunk
        if task.done and (path := self._results.seal(chunk, records)):
            self._reuse.note_sealed(path)
        files = self._results.chunk_files(chunk)
        table, damaged = self._results.table_and_damage(chunk, COUNTED, files)
        self._claims.release(chunk)
        tally = count(chunk, table)
        if task.done and not damaged:
            self._counts |= counted(chunk, files, tally)
        self._report(ChunkReport(chunk, tally, task.done, tuple(task.samples)))

    def _index(self) -> None:
        counts, self._counts = self._counts, {}
        self._shared_counts.add(counts)
        self._reuse.save()


def _take(task: ChunkWork) -> list[Record]:
    records, task.uncommitted = task.uncommitted, []
    return records
