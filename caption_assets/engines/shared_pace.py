"""Lets a run start at the level that another run on this host has just found for an endpoint.

The runs of a backfill follow one another, and each would otherwise starve the server for the few
round trips that it takes to find the level again.
"""

import time
from contextlib import suppress
from pathlib import Path

from caption_assets.digests import digest
from caption_assets.engines.pace import HEADROOM, MOST, START
from caption_assets.errors import CaptionAssetsError
from caption_assets.host import cache_folder

_FRESH_SECONDS = 30
_EVERY_SECONDS = 2


class SharedPace:
    """One endpoint's level, in a file of the cache. Losing the file costs only a slow start."""

    def __init__(self, url: str, model: str) -> None:
        self._name = digest(url, model)
        self._shared_at = time.monotonic()

    def start(self) -> int:
        """Enough to fill the server, without the other run's headroom."""
        with suppress(OSError, ValueError, CaptionAssetsError):
            if abs(time.time() - (file := self._file()).stat().st_mtime) < _FRESH_SECONDS:
                return max(START, min(int(file.read_bytes()), MOST) // HEADROOM)
        return START

    def publish(self, level: int, now: float) -> None:
        if now - self._shared_at >= _EVERY_SECONDS:
            self._shared_at = now
            with suppress(OSError, CaptionAssetsError):
                self._file().write_bytes(b"%d" % level)

    def _file(self) -> Path:
        return cache_folder("pace") / self._name
