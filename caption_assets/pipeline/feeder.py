"""Which rows to caption next: claim a chunk, find what it lacks, and read those rows."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile

from caption_assets.engines.base import Notify
from caption_assets.intake.filtering import lifted_reasons
from caption_assets.pipeline.look_ahead import LookAhead, Wait
from caption_assets.pipeline.options import Options
from caption_assets.pipeline.records import NEXT_STAGE
from caption_assets.sources.base import Row, Shard
from caption_assets.store.chunks import Chunk
from caption_assets.store.claims import Claims, live_workers
from caption_assets.store.records import Record
from caption_assets.store.snapshot import Snapshot


@dataclass(eq=False)
class ChunkWork:
    """This run's work on one chunk that it has claimed."""

    chunk: Chunk
    left: int
    """Rows that this run means to do and has not yet."""
    priors: dict[int, Record]
    """Earlier records of the rows to do."""
    done: int = 0
    samples: list[tuple[str, str]] = field(default_factory=list)
    uncommitted: list[Record] = field(default_factory=list)


class Feeder:
    """Claims chunks and reads their missing rows. It blocks, so call it from one worker thread."""

    def __init__(
        self,
        snapshot: Snapshot,
        options: Options,
        claims: Claims,
        notify: Notify,
        reader: LookAhead,
        *,
        first: bool,
    ) -> None:
        """`first` is false for the passes that only carry rows on to a later local model."""
        self._snapshot = snapshot
        self._options = options
        self._claims = claims
        self._notify = notify
        self._first = first
        self._lifted = lifted_reasons(snapshot.settings)
        self._allowed = options.limit
        self._reader = reader

    def batches(
        self, chunks: Iterable[Chunk | Wait], busy: Callable[[], bool]
    ) -> Generator[tuple[ChunkWork, list[Row]] | None, None, None]:
        """Each task's rows, a few at a time. None means that it is waiting for another run."""
        try:
            here_before = self._workers() if self._options.read_ahead else set()
            held = yield from self._round(chunks)
            # Only the newest run reads ahead, so that exactly one run does.
            yield from self._round(
                takewhile(lambda _: self._workers() <= here_before, self._options.read_ahead)
            )
            told = False
            while held and self._allowed != 0:
                last_look = self._options.worker is not None and not busy()
                if not (told or busy() or last_look) and self._others_are_at_work():
                    self._notify(f"Waiting for {len(held)} chunk(s) that another run holds.")
                    told = True
                if not last_look:
                    time.sleep(self._snapshot.dataset.storage.poll_seconds)
                    yield None
                self._claims.look_again()
                before, held = len(held), (yield from self._round(held))
                if last_look and len(held) == before:
                    return
        finally:
            self._reader.close()

    def _others_are_at_work(self) -> bool:
        """Whether a chunk that is held may be another run's, and not a process's of this one."""
        workers = live_workers(self._snapshot.dataset.storage)
        return len(workers) == 1 or any(one.run_id != self._options.run_id for one in workers)

    def _workers(self) -> set[str]:
        return {worker.id for worker in live_workers(self._snapshot.dataset.storage)}

    def _round(
        self, chunks: Iterable[Chunk | Wait]
    ) -> Generator[tuple[ChunkWork, list[Row]], None, list[Chunk]]:
        """Feed the chunks that are free, and return the others."""
        held: list[Chunk] = []
        yield from self._reader.batches(self._claimed(chunks, held))
        return held

    def _claimed(
        self, chunks: Iterable[Chunk | Wait], held: list[Chunk]
    ) -> Iterator[tuple[ChunkWork, Shard, list[int]] | Wait]:
        for chunk in chunks:
            if not isinstance(chunk, Chunk):
                yield chunk
            elif self._claims.take(chunk):
                yield self._work_on(chunk)
            else:
                held.append(chunk)
            if self._allowed == 0:
                break

    def _work_on(self, chunk: Chunk) -> tuple[ChunkWork, Shard, list[int]]:
        files = self._snapshot.results.chunk_files(chunk)
        known = {r.row: r for r in self._snapshot.results.records(chunk, files)} if files else {}
        rows = [row for row in chunk.wanted().tolist() if self._is_due(known.get(row))]
        if self._allowed is not None:
            rows = rows[: self._allowed]
            self._allowed -= len(rows)
        task = ChunkWork(chunk, len(rows), {r: known[r] for r in rows if r in known})
        return task, chunk.shard, rows

    def _is_due(self, record: Record | None) -> bool:
        if not self._first:
            return record is not None and record.reason == NEXT_STAGE
        if record is None:
            return True
        if record.status in ("captioned", "skipped"):
            return False
        if record.status == "failed" and not (
            self._options.retry_failed or record.reason in self._lifted
        ):
            return False
        # Workers that start together would otherwise use up a row's attempts one after another.
        just_tried = record.attempts and self._options.began <= record.time <= datetime.now(UTC)
        return not just_tried or record.reason == NEXT_STAGE
