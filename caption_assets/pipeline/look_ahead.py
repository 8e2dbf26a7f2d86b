"""Reads claimed chunks in order. From a remote source, it starts on the next shards early."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from caption_assets.host import background_threads
from caption_assets.intake.reading import Cursor
from caption_assets.sources.base import Row, Shard
from caption_assets.sources.downloads import Downloads
from caption_assets.store.snapshot import Snapshot

T = TypeVar("T")
Wait = Future[Any]
"""Among chunks, it says that asking for the next one would block until it is done."""

MOST_CHUNKS = 4
"""The one being read, and those behind it."""
_BATCH_ROWS = 32
_BATCH_BYTES = 8 << 20


@dataclass
class _Reading(Generic[T]):
    """One chunk's rows, on their way."""

    task: T
    cursor: Cursor
    batches: Iterator[list[Row]]
    first: Future[list[Row]] | None
    """The first batch, where another thread has opened the shard and is waiting for it."""


class LookAhead:
    """Use it from one thread. It takes a chunk early only when under `rows_ahead()` rows are left
    to read, so that a slow run does not hold chunks that other runs could do."""

    def __init__(
        self, snapshot: Snapshot, downloads: Downloads, rows_ahead: Callable[[], int]
    ) -> None:
        self._snapshot, self._downloads, self._rows_ahead = snapshot, downloads, rows_ahead
        self._is_remote = snapshot.manifest.listing.is_remote
        self._threads = background_threads(MOST_CHUNKS, "open")
        self._cursor, self._shard_id = Cursor(snapshot, downloads), ""

    def batches(
        self, chunks: Iterator[tuple[T, Shard, list[int]] | Wait]
    ) -> Generator[tuple[T, list[Row]], None, None]:
        """Each task with its rows, a few at a time. A task with no rows comes once."""
        queue: deque[_Reading[T]] = deque()
        unread = 0
        fault: Exception | None = None
        wait: Wait | None = None

        def take_chunk() -> bool:
            """It waits for a chunk only if there are no rows to read meanwhile."""
            nonlocal unread, fault, wait
            try:
                while True:
                    if queue and wait and not wait.done():
                        return False
                    if not isinstance(found := next(chunks), Future):
                        break
                    wait = found
            except StopIteration:
                return False
            except Exception as error:  # noqa: BLE001 - It is raised after the rows before it.
                fault = error
                return False
            task, shard, rows = found
            previous = self._cursor
            queue.append(self._start(task, shard, rows))
            if len(queue) == 1 and previous is not self._cursor:
                previous.close()
            unread += len(rows)
            return True

        try:
            while queue or take_chunk():
                reading = queue[0]
                batch = reading.first.result() if reading.first else next(reading.batches)
                reading.first = None
                while True:
                    yield reading.task, batch
                    unread -= len(batch)
                    while self._has_room(len(queue), unread) and take_chunk():
                        pass
                    if not (batch := next(reading.batches, [])):
                        break
                queue.popleft()
                if queue and queue[0].cursor is not reading.cursor:
                    reading.cursor.close()
        finally:
            if queue:
                self._cursor, self._shard_id = Cursor(self._snapshot, self._downloads), ""
                _abandon(queue)
        if fault:
            raise fault

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self._cursor.close()

    def _has_room(self, chunks: int, unread: int) -> bool:
        return self._is_remote and chunks < MOST_CHUNKS and unread < self._rows_ahead()

    def _start(self, task: T, shard: Shard, rows: list[int]) -> _Reading[T]:
        """The chunks of one shard share a cursor, so each waits for the one before it."""
        is_new = bool(rows) and shard.id != self._shard_id
        if is_new:
            self._cursor, self._shard_id = Cursor(self._snapshot, self._downloads), shard.id
        batches = _batches(self._cursor, shard, rows)
        first = self._threads.submit(next, batches) if is_new and self._is_remote else None
        return _Reading(task, self._cursor, batches, first)


def _batches(cursor: Cursor, shard: Shard, rows: list[int]) -> Iterator[list[Row]]:
    if not rows:
        yield []
        return
    batch: list[Row] = []
    size = 0
    for row in cursor.read(shard, rows):
        batch.append(row)
        size += sum(len(picture) for picture in row.pictures if isinstance(picture, bytes))
        if len(batch) == _BATCH_ROWS or size > _BATCH_BYTES or row.index == rows[-1]:
            yield batch
            batch, size = [], 0


def _abandon(queue: deque[_Reading[T]]) -> None:
    """Close the cursors, each once no other thread is reading from it."""
    busy = {reading.cursor: reading.first for reading in queue if reading.first}
    for cursor in {reading.cursor for reading in queue}:
        if cursor in busy:
            busy[cursor].add_done_callback(lambda _, cursor=cursor: cursor.close())  # type: ignore[misc]
        else:
            cursor.close()
