"""Captions the rows that the page has sent back, in a process of its own."""

import subprocess
import threading
from collections.abc import Sequence
from typing import Any


class RedoRuns:
    """Runs `command` once for any number of requests made while it was busy."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_wanted = self._has_failed = False

    def state(self) -> dict[str, Any]:
        return {"redoing": self._process is not None, "redo_failed": self._has_failed}

    def start(self) -> None:
        with self._lock:
            self._is_wanted = bool(self._command)
            if self._process is None:
                self._next()

    def stop(self) -> None:
        """The run saves what it has finished."""
        with self._lock:
            self._is_wanted = False
            if self._process:
                self._process.terminate()

    def _next(self) -> None:
        self._process = None
        if self._is_wanted:
            self._is_wanted = self._has_failed = False
            self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL)
            threading.Thread(target=self._follow, args=[self._process], daemon=True).start()

    def _follow(self, process: "subprocess.Popen[bytes]") -> None:
        status = process.wait()
        with self._lock:
            self._has_failed = status != 0
            self._next()
