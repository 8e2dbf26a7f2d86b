"""Time limits for the requests in flight. They count only the time in which this process ran.

A process that was suspended or starved would otherwise blame the server for its own absence, and
pay again for replies that are already waiting in its sockets.
"""

import asyncio
from collections.abc import Callable

_TICK_SECONDS = 0.1
_STALL_SECONDS = 1.0


class Deadlines:
    """One timer that watches all of a client's requests."""

    def __init__(self) -> None:
        self.stalled = 0.0
        """The seconds so far in which the event loop did not run."""
        self._watched: dict[asyncio.Timeout, tuple[float, float, Callable[[], float]]] = {}
        """Each request's start and next check, on the clock that leaves out stalls."""
        self._loop = asyncio.get_running_loop()
        self._next_tick: float | None = None

    def watch(self, timeout: asyncio.Timeout, seconds: Callable[[], float]) -> None:
        """Let `timeout` expire after `seconds()`, which is asked again whenever it is reached."""
        now = self._now()
        self._watched[timeout] = now, now + seconds(), seconds
        if self._next_tick is None:
            self._tick_soon()

    def forget(self, timeout: asyncio.Timeout) -> None:
        self._watched.pop(timeout, None)

    def has_stalled_since(self, stalled: float) -> bool:
        self._now()
        return self.stalled > stalled

    def _now(self) -> float:
        now = self._loop.time()
        if self._next_tick is not None and now - self._next_tick > _STALL_SECONDS:
            self.stalled += now - self._next_tick
            self._next_tick = now
        return now - self.stalled

    def _tick_soon(self) -> None:
        self._next_tick = self._loop.time() + _TICK_SECONDS
        self._loop.call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        now, self._next_tick = self._now(), None
        for timeout in [one for one, (_, due, _) in self._watched.items() if due <= now]:
            began, _, seconds = self._watched.pop(timeout)
            if (due := began + seconds()) > now:
                self._watched[timeout] = began, due, seconds
            else:
                timeout.reschedule(self._loop.time())
        if self._watched:
            self._tick_soon()
