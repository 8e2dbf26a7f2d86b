"""The pipeline's entry point for a run. It captions what some chunks lack, and reports on each."""

import dataclasses
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

from caption_assets.intake.counting import chunks_and_waits
from caption_assets.intake.filtering import lifted_reasons
from caption_assets.intake.models import with_model_named
from caption_assets.pipeline.host_recheck import chunks_to_recheck, reopen_rows_of_recovered_hosts
from caption_assets.pipeline.look_ahead import Wait
from caption_assets.pipeline.options import Event, Notice, Options, Progress
from caption_assets.pipeline.passes import Pass, Run
from caption_assets.pipeline.processes.crew import Crew
from caption_assets.pipeline.runtime import run_loop
from caption_assets.pipeline.source_text import require_text_to_recaption
from caption_assets.pipeline.stage_engines import split_into_passes
from caption_assets.sources.base import Shard
from caption_assets.sources.downloads import Downloads
from caption_assets.steps.base import Stage
from caption_assets.store.chunks import Chunk
from caption_assets.store.claims import Claims
from caption_assets.store.reuse import ReuseIndex
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import Tally

T = TypeVar("T")
_Events = queue.SimpleQueue[Event | None]
"""None marks the end of a piece of work."""


def caption(
    snapshot: Snapshot,
    tallies: dict[Chunk, Tally],
    options: Options,
    uncounted: Sequence[Shard] = (),
) -> Generator[Event, None, None]:
    """Caption the missing rows of these chunks, and then the rows of the `uncounted` shards.

    Rows that failed because their host was down are fetched again if the host is back.

    The work goes on in other threads, so a slow consumer does not hold up the engine. Closing the
    generator, or an interrupt while it waits, stops the run and commits what is finished.
    """
    if options.limit == 0:
        return
    events: _Events = queue.SimpleQueue()
    progress, stop = Progress(), threading.Event()
    due, recheck = _rows_due(snapshot, tallies, options), chunks_to_recheck(tallies, options)
    has_work = bool(any(due.values()) or uncounted)
    if options.read_ahead and not any(due.values()):
        ahead = iter(options.read_ahead)
        if first := next(ahead, None):
            options = dataclasses.replace(options, read_ahead=itertools.chain([first], ahead))
            has_work = True
    if not (has_work or recheck):
        return
    require_text_to_recaption(snapshot)
    crew = Crew(options, progress, events.put)

    with ThreadPoolExecutor(2, "caption") as threads:
        try:
            reopened = threads.submit(
                reopen_rows_of_recovered_hosts,
                snapshot,
                recheck,
                lambda text: events.put(Notice(text)),
                lambda: stop.is_set() or options.drain.is_set(),
            )
            if not has_work:
                yield from _events_until(reopened, events, crew)
                if not any(reopened.result().values()):
                    return
            backlog = _Backlog(due, uncounted, recheck, reopened)
            named = with_model_named(snapshot)

            def work() -> None:
                with crew.at_work(named, stop) as own_options:
                    _work(named, backlog, own_options, progress, events.put, stop)

            working = threads.submit(work)
            yield from _events_until(working, events, crew)
        finally:
            stop.set()
    yield crew.progress()
    working.result()


@dataclasses.dataclass(frozen=True)
class _Backlog:
    """What a run has to do. Part of it is known only once the hosts that were down are probed."""

    due: dict[Chunk, int]
    uncounted: Sequence[Shard]
    recheck: Sequence[Chunk]
    reopened: Future[dict[Chunk, int]]

    def rows(self) -> int:
        is_known = self.reopened.done() and not self.reopened.exception()
        more = self.reopened.result() if is_known else {}
        return sum(self.due.values()) + sum(more.values())

    def chunks(
        self, snapshot: Snapshot, options: Options, downloads: Downloads
    ) -> Iterator[Chunk | Wait]:
        """The chunks that wait for the probes come last, so that the engine has work meanwhile."""
        last = set(self.recheck)
        ready = [chunk for chunk, rows in self.due.items() if rows and chunk not in last]
        yield from _from_workers_start(ready, options)
        uncounted = _from_workers_start(self.uncounted, options)
        # With a limit, the next archive may never be needed.
        yield from chunks_and_waits(snapshot, uncounted, downloads, 0 if options.limit else 2)
        yield self.reopened
        reopened = self.reopened.result()
        yield from (chunk for chunk in self.recheck if self.due[chunk] or reopened.get(chunk))


def _rows_due(
    snapshot: Snapshot, tallies: dict[Chunk, Tally], options: Options
) -> dict[Chunk, int]:
    """How many rows of each chunk are missing, or failed and to be tried again."""
    lifted = lifted_reasons(snapshot.settings)

    def rows_due(tally: Tally) -> int:
        again = (n for why, n in tally.reasons.items() if options.retry_failed or why in lifted)
        return tally.missing + sum(again)

    return {chunk: rows_due(tally) for chunk, tally in tallies.items()}


def _events_until(work: Future[Any], events: _Events, crew: Crew) -> Iterator[Event]:
    """The events that arrive until `work` is done, and the progress whenever there is a lull."""
    work.add_done_callback(lambda _: events.put(None))
    while True:
        try:
            event = events.get(timeout=0.25)
        except queue.Empty:
            event = crew.progress()
        if event is None:
            return
        yield event


def _work(
    snapshot: Snapshot,
    backlog: _Backlog,
    options: Options,
    progress: Progress,
    emit: Callable[[Event], None],
    stop: threading.Event,
) -> None:
    passes = split_into_passes(snapshot.recipe.stages, snapshot.settings.engine)
    if len(passes) > 1:
        # With a second model to load, rows that were read ahead would be left half done.
        options = dataclasses.replace(options, read_ahead=())
    label = "/".join(map(str, options.worker)) if options.worker else None

    def update_expected(*_: object) -> None:
        rows = backlog.rows()
        progress.expected = len(passes) * min(rows, options.limit or rows)

    async def one_pass(stages: Sequence[Stage], claims: Claims) -> None:
        with closing(Downloads(options.remote_sidecars)) as downloads:
            chunks = backlog.chunks(snapshot, options, downloads)
            await Pass(run, stages, claims, downloads).over(chunks)

    update_expected()
    backlog.reopened.add_done_callback(update_expected)
    with closing(ReuseIndex(snapshot)) as reuse:
        run = Run(snapshot, options, reuse, progress, emit, stop)
        for stages in passes:
            if run.is_ending():
                break
            with closing(Claims(snapshot.dataset.storage, options.run_id, label)) as claims:
                try:
                    run_loop(one_pass(stages, claims))
                finally:
                    reuse.journal.flush()


def _from_workers_start(items: Sequence[T], options: Options) -> list[T]:
    index, count = options.worker or (0, 1)
    start = len(items) * index // count
    return [*items[start:], *items[:start]]
