"""The media loader, for callers that have no event loop."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from caption_assets.media.loader import MediaLoader
from caption_assets.settings.dataset import Settings

T = TypeVar("T")


class BackgroundLoader:
    """A loader with an event loop in a thread of its own. Closing it cancels what is left."""

    def __init__(self, settings: Settings, notify: Callable[[str], None]) -> None:
        self.loader = MediaLoader(settings, notify)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self) -> None:
        self.submit(self._finish()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _finish(self) -> None:
        unwanted = asyncio.all_tasks() - {asyncio.current_task()}
        for task in unwanted:
            task.cancel()
        await asyncio.gather(*unwanted, return_exceptions=True)
        await self.loader.close()
        await self._loop.shutdown_default_executor()
