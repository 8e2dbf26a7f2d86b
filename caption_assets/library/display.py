"""Shows a run's progress to a Python caller: a bar in a notebook, and lines anywhere else."""

import html
import sys
import time
from collections import deque
from typing import Any

from caption_assets.pipeline.options import Event, Notice, Progress
from caption_assets.units import duration

LINE_SECONDS = 10
_RATE_SECONDS = 60


class ProgressText:
    """Describes a run's progress in one line, with its recent rate."""

    def __init__(self) -> None:
        self._history: deque[tuple[float, int]] = deque()

    def describe(self, progress: Progress, now: float) -> str:
        # The rate starts at the first finished row: the model's loading is no part of it, and one
        # row says nothing of how long a row takes.
        if self._history and not self._history[-1][1]:
            self._history.clear()
        self._history.append((now, progress.done))
        while now - self._history[0][0] > _RATE_SECONDS:
            self._history.popleft()
        then, before = self._history[0]
        known = progress.done <= progress.expected
        text = f"{progress.done:,}" + (f" of {progress.expected:,} rows" if known else " rows")
        if progress.failed:
            text += f", {progress.failed:,} failed"
        if progress.done > before and now > then:
            rate = (progress.done - before) / (now - then)
            text += f", {rate:,.1f} rows/s"
            if known:
                text += f", {duration((progress.expected - progress.done) / rate)} left"
        return text


class Display:
    """Writes to a notebook's cell or to stderr. Unless it is `shown`, it writes nothing."""

    def __init__(self, *, shown: bool = True) -> None:
        self._shown = shown
        self._text = ProgressText()
        self._last_line = time.monotonic()
        self._bar: Any = None
        ipython = sys.modules.get("IPython")
        in_kernel = shown and ipython and hasattr(ipython.get_ipython(), "kernel")
        self._notebook = sys.modules["IPython.display"] if in_kernel else None

    def notify(self, text: str) -> None:
        if self._shown:
            # A file's name must not be able to move a terminal's cursor.
            print(
                "".join(c if c.isprintable() or c == "\n" else "?" for c in text), file=sys.stderr
            )

    def show(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.notify(event.text)
        elif isinstance(event, Progress):
            now = time.monotonic()
            text = self._text.describe(event, now)
            if self._notebook:
                most = max(event.expected, event.done, 1)
                self._draw(text, f'<progress value="{event.done}" max="{most}"></progress> ')
            elif now - self._last_line >= LINE_SECONDS:
                self._last_line = now
                self.notify(text)

    def finish(self, text: str) -> None:
        """Put the last word in the bar's place."""
        (self._draw if self._notebook else self.notify)(text)

    def _draw(self, text: str, bar: str = "") -> None:
        assert self._notebook
        forms = {"text/plain": text, "text/html": bar + html.escape(text)}
        if self._bar is None:
            self._bar = self._notebook.display(forms, raw=True, display_id=True)
        else:
            self._bar.update(forms, raw=True)
