"""Back-pressure: how many rows, and how many bytes of pictures, may be under way at once."""

import asyncio
from collections.abc import Callable

from caption_assets.container import usable_memory

MOST_BYTES = 128 << 20
"""Of pictures that are not yet prepared. More would not feed the engine any sooner."""
_SPARE_ROWS = 64


class Window:
    """A limit on the rows under way. It keeps a round of requests ready, so that no slot waits."""

    def __init__(self, capacity: Callable[[], int], most_downloads: int) -> None:
        self._capacity = capacity
        self._most_downloads = most_downloads
        self._changed = asyncio.Event()
        self._rows = 0
        self._bytes = self._prepared = 0
        self._most_bytes = min(MOST_BYTES, usable_memory() // 16)
        # A request in flight holds its pictures again, in base64.
        self._most_in_all = usable_memory() // 8
        self._downloads = 0
        self._is_full = False
        self.resize()

    def add(self, size: int = 0, downloads: int = 0, prepared: int = 0, *, rows: int = 0) -> None:
        """Count rows, unprepared bytes, downloads and prepared bytes in or, if negative, out."""
        self._rows += rows
        self._bytes += size
        self._prepared += prepared
        self._downloads += downloads
        if self._is_full and self._has_room():
            self._is_full = False
            self._changed.set()

    async def room(self) -> None:
        while not self._has_room():
            self._is_full = True
            self._changed.clear()
            await self._changed.wait()

    def resize(self) -> None:
        """Follow the engine's capacity, which changes as it finds its level."""
        self.most_ready = 2 * self._capacity() + _SPARE_ROWS
        self.add()

    def _has_room(self) -> bool:
        # Rows that are still downloading do not count: dead hosts would fill the window.
        ready = self._rows - self._downloads
        return (
            ready < self.most_ready
            and self._downloads < self._most_downloads
            and self._bytes < self._most_bytes
            and self._bytes + self._prepared < self._most_in_all
        )
