"""The waits of rows that have no request in flight, kept together so that all can end at once."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from caption_assets.errors import CaptionAssetsError

T = TypeVar("T")

_GLANCE_SECONDS = 0.02


class Waiting:
    """The waits and background tasks of one engine."""

    def __init__(self) -> None:
        self._futures: set[asyncio.Future[Any]] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._error: BaseException | None = None

    def check(self) -> None:
        """Raise what ended the waiting, if anything has."""
        if isinstance(self._error, CaptionAssetsError | asyncio.CancelledError):
            # A copy, since one object raised to thousands of callers gathers all their frames.
            raise type(self._error)(*self._error.args)
        if self._error:
            raise self._error

    async def on(self, future: "asyncio.Future[T]") -> T:
        self._futures.add(future)
        try:
            self.check()
            return await future
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if not (task and task.cancelling()):
                self.check()
            raise
        finally:
            future.cancel()
            self._futures.remove(future)

    async def sleep(self, seconds: float) -> None:
        await self.on(asyncio.ensure_future(asyncio.sleep(seconds)))

    async def until(self, holds: Callable[[], object]) -> None:
        """For the rare waits after a fault, where looking is simpler than being told."""
        while not holds():
            await self.sleep(_GLANCE_SECONDS)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` in the background. If it raises, so does every wait."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        if self._error:
            task.cancel()

    def end(self, error: BaseException) -> None:
        self._error = self._error or error
        for future in (*self._futures, *self._tasks):
            future.cancel()

    def stop(self, error: BaseException) -> NoReturn:
        """End every wait, and the caller too."""
        self.end(error)
        self.check()
        raise error

    async def close(self) -> None:
        self.end(asyncio.CancelledError())
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _finished(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.end(error)
