"""When a run should start one more process."""

import operator
import time

import psutil

from caption_assets.container import usable_memory
from caption_assets.host import usable_cores

LOOK_SECONDS = 2.0
BUSY_LOOP = 0.7
"""The share of the time that a loop works when it is the limit. Other threads take the rest."""
IDLE_CORES = 0.75
SECONDS_LEFT = 15.0
"""A process takes a second or two to start, so one is not started for less work than this."""


class Growth:
    """Measures the load of the event loop that calls it, and of the host."""

    def __init__(self) -> None:
        self._last = _clocks(0)

    def is_due(self, processes: int, done: int, rows_left: float) -> bool:
        """`done` counts the rows that all `processes` have finished."""
        if time.monotonic() - self._last[0] < LOOK_SECONDS:
            return False
        before, self._last = self._last, _clocks(done)
        seconds, worked, idle, rows = map(operator.sub, self._last, before)
        return bool(
            worked / seconds >= BUSY_LOOP
            and idle / seconds >= IDLE_CORES
            and rows > 0
            and rows_left >= SECONDS_LEFT * rows / seconds
            and processes < usable_cores()
            and (processes + 1) * psutil.Process().memory_info().rss <= usable_memory() / 2
        )


def _clocks(done: int) -> tuple[float, float, float, float]:
    return time.monotonic(), time.thread_time(), psutil.cpu_times().idle, done
