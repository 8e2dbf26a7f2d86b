"""Starts, follows and ends the extra processes of a run."""

import dataclasses
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import add

from caption_assets.engines import stage_endpoints
from caption_assets.errors import BudgetSpent, CaptionAssetsError
from caption_assets.pipeline.options import Event, Notice, Options, Progress
from caption_assets.pipeline.processes.growth import Growth
from caption_assets.pipeline.processes.messages import DRAIN, READY, Assignment, received, send
from caption_assets.pipeline.stage_engines import split_into_passes
from caption_assets.store.snapshot import Snapshot

MOST_PROCESSES = 64
_SHARED_OPTIONS = ("run_id", "retry_failed", "max_cost", "began")


def most_processes(snapshot: Snapshot, options: Options) -> int:
    """One, where a second process would break a limit that the user set, or load a model again."""
    engine, stages = snapshot.settings.engine, snapshot.recipe.stages
    storage = snapshot.dataset.storage
    endpoints = (one for stage in stages for one in stage_endpoints(stage.settings, engine))
    if (
        options.processes == 1
        or options.limit is not None
        or any(endpoint.requests_per_minute for endpoint in endpoints)
        or not all(stage.uses_engine for stage in stages)
        or len(split_into_passes(stages, engine)) > 1
        or storage.root.startswith("memory:")
        or not storage.allows_several_writers()
    ):
        return 1
    return min(options.processes or MOST_PROCESSES, engine.concurrency or MOST_PROCESSES)


class _Extra:
    """One extra process, and the thread that reads its messages."""

    def __init__(self, assignment: Assignment, emit: Callable[[Event], None]) -> None:
        self.progress = Progress()
        self.is_ready = False
        self.knows_of = 0
        """The number of processes that it was last told."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __package__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self.thread = threading.Thread(target=self._follow, args=(assignment, emit))
        self.thread.start()

    def tell(self, message: object) -> None:
        assert self._process.stdin
        send(self._process.stdin, message)

    def stop(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def _follow(self, assignment: Assignment, emit: Callable[[Event], None]) -> None:
        assert self._process.stdout
        self.tell(assignment)
        cause = ""
        with self._process.stdout as stream:
            for message in received(stream):
                if isinstance(message, Progress):
                    self.progress = message
                elif isinstance(message, CaptionAssetsError):
                    cause = str(message)
                elif message == READY:
                    self.is_ready = True
                else:
                    emit(message)
        self.stop()
        if (code := self._process.wait()) or cause:
            cause = cause or f"Its exit status was {code}."
            emit(Notice(f"One of this run's processes has stopped, and leaves its rows. {cause}"))


class Crew:
    """The extra processes of one run. `options.processes` says how many, or lets the load say."""

    def __init__(self, options: Options, own: Progress, emit: Callable[[Event], None]) -> None:
        self._sharing = 1
        """How many processes share the engine's slots, with this one."""
        self._options, self._own, self._emit = options, own, emit
        self._extras: list[_Extra] = []
        self._most = 1
        self._drained: set[_Extra] = set()

    @contextmanager
    def at_work(self, snapshot: Snapshot, stop: threading.Event) -> Iterator[Options]:
        """Gives this process's options. Enter it in the thread that will run the event loop."""
        self._most = most_processes(snapshot, self._options)
        if self._most == 1:
            yield self._options
            return
        self._snapshot, self._growth = snapshot, Growth()
        self._saved = snapshot.dataset.saved_settings()
        self._has_uncounted = bool(snapshot.uncounted())
        try:
            yield dataclasses.replace(self._options, sharing=self._tick)
        except BudgetSpent:
            raise  # The others have requests in flight that are paid for, and then stop too.
        except BaseException:
            stop.set()
            raise
        finally:
            self._finish(stop)

    def progress(self) -> Progress:
        """The counts of all processes together."""
        counts = [self._own, *(extra.progress for extra in self._extras)]
        names = (field.name for field in dataclasses.fields(Progress))
        total = Progress(**{n: reduce(add, (getattr(one, n) for one in counts)) for n in names})
        total.expected = self._own.expected
        return total

    def _tick(self) -> int:
        self._share_out()
        if not self._options.drain.is_set() and self._needs_another():
            self._start_one()
        return self._sharing

    def _finish(self, stop: threading.Event) -> None:
        """Wait until each has done its last chunk or, after `stop`, has committed its rows."""
        for extra in self._extras:
            if not extra.knows_of:
                extra.stop()
        while running := [extra for extra in self._extras if extra.thread.is_alive()]:
            self._share_out()
            for extra in running if stop.is_set() else ():
                extra.stop()
            running[0].thread.join(0.1)

    def _share_out(self) -> None:
        working = [extra for extra in self._extras if extra.is_ready and extra.thread.is_alive()]
        is_settled, self._sharing = self._sharing == 1 + len(working), 1 + len(working)
        for extra in working:
            # A new process starts a tick after the others were told to make room for it.
            if extra.knows_of != self._sharing and (extra.knows_of or is_settled):
                extra.knows_of = self._sharing
                extra.tell(self._sharing)
            if extra.knows_of and self._options.drain.is_set() and extra not in self._drained:
                self._drained.add(extra)
                extra.tell(DRAIN)

    def _needs_another(self) -> bool:
        if 1 + len(self._extras) >= self._most:
            return False
        if self._options.processes:
            return True
        # One that has ended found no more chunks, and one that is starting has no effect yet.
        if not all(extra.knows_of and extra.thread.is_alive() for extra in self._extras):
            return False
        done = self.progress().done
        left = float("inf") if self._has_uncounted else self._own.expected - done
        return self._growth.is_due(self._sharing, done, left)

    def _start_one(self) -> None:
        options, dataset = self._options, self._snapshot.dataset
        index, count = options.worker or (0, 1)
        # The number's bits in reverse put each new process half way between two earlier ones.
        offset = int(f"{1 + len(self._extras):06b}"[::-1], 2)
        own = {"worker": (index * MOST_PROCESSES + offset, count * MOST_PROCESSES)}
        shared = {name: getattr(options, name) for name in _SHARED_OPTIONS}
        manifest = self._snapshot.manifest
        job = Assignment(dataset.store.location, dataset.name, manifest, self._saved, shared | own)
        try:
            self._extras.append(_Extra(job, self._emit))
        except OSError as error:
            self._most = 1
            self._emit(Notice(f"Another process could not be started: {error}."))
        else:
            self._emit(Notice(f"Captioning in {1 + len(self._extras)} processes."))
