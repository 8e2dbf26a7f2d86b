"""One pass over the chunks. Reading, fetching, decoding, asking and writing all overlap."""

import asyncio
import functools
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from threading import Event as Flag

from caption_assets.errors import BudgetSpent, StoreError
from caption_assets.host import background_threads
from caption_assets.pipeline.committer import Committer
from caption_assets.pipeline.edit_offers import EditOffers
from caption_assets.pipeline.feeder import ChunkWork, Feeder
from caption_assets.pipeline.look_ahead import LookAhead, Wait
from caption_assets.pipeline.money.meter import Meter
from caption_assets.pipeline.money.terms import limits_of
from caption_assets.pipeline.options import Event, Notice, Options, Progress
from caption_assets.pipeline.records import NEXT_STAGE, RowWork
from caption_assets.pipeline.repeats import REPEATED, RepeatWatch
from caption_assets.pipeline.rows import RowPipeline
from caption_assets.pipeline.runtime import import_for_rows
from caption_assets.pipeline.stage_engines import StageEngines
from caption_assets.pipeline.window import Window
from caption_assets.sources.base import Row
from caption_assets.sources.downloads import Downloads
from caption_assets.steps.base import Stage
from caption_assets.store.chunks import Chunk
from caption_assets.store.claims import HEARTBEAT_SECONDS, Claims
from caption_assets.store.edits import BY_HAND
from caption_assets.store.records import Record
from caption_assets.store.reuse import ReuseIndex
from caption_assets.store.snapshot import Snapshot

_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Run:
    """What the passes of one run share."""

    snapshot: Snapshot
    options: Options
    reuse: ReuseIndex
    progress: Progress
    emit: Callable[[Event], None]
    stop: Flag

    def notify(self, text: str) -> None:
        self.emit(Notice(text))

    def is_ending(self) -> bool:
        return self.stop.is_set() or self.options.drain.is_set()


class Pass:
    """Runs the stages that share a local model over every chunk. Most recipes need one pass."""

    def __init__(
        self, run: Run, stages: Sequence[Stage], claims: Claims, downloads: Downloads
    ) -> None:
        settings = run.snapshot.settings
        first = stages[0] is run.snapshot.recipe.stages[0]
        self._run = run
        self._claims = claims
        meter = Meter(run.snapshot, limits_of(run.snapshot, run.options), run.notify)
        self._spent_before = run.progress.spent
        self._engines = StageEngines(
            run.snapshot, stages, run.notify, meter, linger=run.options.linger
        )
        self._window = Window(self._engines.capacity, 2 * settings.download.concurrency)
        reader = LookAhead(run.snapshot, downloads, lambda: self._window.most_ready)
        self._feeder = Feeder(run.snapshot, run.options, claims, run.notify, reader, first=first)
        self._pipeline = RowPipeline(run.snapshot, run.options, run.reuse, run.notify)
        self._committer = Committer(run.snapshot, claims, run.reuse, run.emit)
        self._repeats = RepeatWatch(run.snapshot.recipe)
        self._offers = EditOffers(run.snapshot)
        self._rows: set[asyncio.Task[None]] = set()
        self._fault: BaseException | None = None
        self._out_of_money: BudgetSpent | None = None
        self._reasons_told: set[str | None] = {None, NEXT_STAGE, "when"}

    async def over(self, chunks: Iterable[Chunk | Wait]) -> None:
        """Whatever ends the pass, every finished row is committed before this returns."""
        async with AsyncExitStack() as stack:
            stack.callback(self._note_spending)
            stack.push_async_callback(self._engines.close)
            await stack.enter_async_context(self._pipeline)
            stack.push_async_callback(self._offers.tell, self._run.notify)
            stack.push_async_callback(self._committer.close)
            feeding = asyncio.create_task(self._feed(chunks))
            beating = asyncio.create_task(self._beat())
            try:
                await self._supervise(feeding)
            finally:
                tasks = [feeding, beating, *self._rows]
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _supervise(self, feeding: asyncio.Task[None]) -> None:
        run = self._run
        committed = time.monotonic()
        while (self._rows or not feeding.done()) and not run.stop.is_set() and not self._fault:
            self._engines.share(run.options.sharing())
            await asyncio.sleep(_TICK_SECONDS)
            if run.options.drain.is_set():
                feeding.cancel()
                self._engines.drain()
            if self._out_of_money:
                feeding.cancel()
            self._note_spending()
            self._window.resize()
            self._committer.check()
            if time.monotonic() - committed >= run.snapshot.dataset.storage.commit_seconds:
                committed = time.monotonic()
                self._committer.commit_parts()
            await asyncio.to_thread(run.reuse.journal.flush)
        if fault := self._fault or self._out_of_money:
            raise fault
        # A fault of the source is raised only now, so that the rows read before it are finished.
        if feeding.done() and not feeding.cancelled():
            feeding.result()

    def _note_spending(self) -> None:
        self._run.progress.spent = self._spent_before + self._engines.meter.spent

    async def _feed(self, chunks: Iterable[Chunk | Wait]) -> None:
        # Here, and not before the pass, so that its heartbeats go on however long this takes.
        await asyncio.to_thread(self._run.reuse.catch_up, self._run.notify, self._run.is_ending)
        if self._run.is_ending():
            return
        loop = asyncio.get_running_loop()
        batches = self._feeder.batches(chunks, lambda: bool(self._rows))
        thread = background_threads(1, "feed")
        read = functools.partial(loop.run_in_executor, thread, next, batches, ())
        try:
            if self._run.snapshot.manifest.listing.is_remote:
                batch, _ = await asyncio.gather(read(), asyncio.to_thread(import_for_rows))
            else:
                batch = await read()
            while batch != ():
                if batch:
                    await self._admit(*batch)
                batch = await read()
        finally:
            thread.submit(batches.close)
            thread.shutdown(wait=False)

    async def _admit(self, task: ChunkWork, rows: list[Row]) -> None:
        await self._committer.keep_up()
        if not rows:
            self._committer.finish(task)
        for row in rows:
            await self._window.room()
            self._window.add(rows=1)
            prior = task.priors.pop(row.index, None)
            work = self._pipeline.start(row, task.chunk, prior, self._window.add)
            running = asyncio.create_task(self._caption(task, work))
            self._rows.add(running)
            running.add_done_callback(self._rows.discard)

    async def _caption(self, task: ChunkWork, work: RowWork) -> None:
        try:
            self._keep(task, work, await self._pipeline.finish(work, self._engines.ask))
        except BaseException as error:  # noqa: BLE001 - `_supervise` raises it.
            if work.paid:
                self._committer.add(task, work.unfinished())
            if isinstance(error, BudgetSpent):  # Rows that need no more money are finished.
                self._out_of_money = error
            elif not isinstance(error, asyncio.CancelledError):
                self._fault = self._fault or error
        finally:
            self._window.add(rows=-1)

    def _keep(self, task: ChunkWork, work: RowWork, record: Record) -> None:
        if record.status == "captioned":
            record = self._checked_for_repeats(task, record)
        self._committer.add(task, record)
        if record.reason != NEXT_STAGE:
            self._offers.see(record)
        if record.reason not in self._reasons_told:
            self._reasons_told.add(record.reason)
            detail = f" {record.detail}" if record.detail else ""
            self._run.notify(f"First row with {record.reason}: {record.key}.{detail}")
        progress = self._run.progress
        if record.status == "captioned":
            progress.captioned += 1
            progress.by_hand += (by_hand := BY_HAND in record.flags)
            progress.reused += not (work.paid or by_hand)
            if work.paid and not record.detail:
                progress.hidden_by_edit += self._pipeline.edits.is_edited(record)
        elif record.status == "failed":
            progress.failed += 1
        elif record.status == "skipped":
            progress.skipped += 1
        elif record.reason == NEXT_STAGE:
            progress.passed_on += 1
        else:
            progress.retryable += 1

    def _checked_for_repeats(self, task: ChunkWork, record: Record) -> Record:
        record, earlier = self._repeats.see(task.chunk, record)
        if earlier:
            self._committer.flag_repeats(earlier)
        if earlier and REPEATED not in self._reasons_told:
            self._reasons_told.add(REPEATED)
            redo = self._run.snapshot.dataset.command("redo", "--flag", REPEATED)
            self._run.notify(
                f"The same long caption keeps coming back for different pictures, such as "
                f"{record.key}. If the server is stuck, restart it, and then: {redo}"
            )
        return record

    async def _beat(self) -> None:
        rate, done = 0.0, self._run.progress.done
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            before, done = done, self._run.progress.done
            recent = (done - before) / HEARTBEAT_SECONDS
            rate = 0.7 * rate + 0.3 * recent if rate else recent
            with suppress(StoreError):  # A missed beat can only cost some repeated work.
                await asyncio.to_thread(self._claims.beat, done, rate)
