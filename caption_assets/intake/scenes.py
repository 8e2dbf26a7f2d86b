"""Finds videos' scenes for a listing. That decodes every frame, so this host keeps the answers."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import msgspec

from caption_assets.digests import digest
from caption_assets.errors import RowError
from caption_assets.host import cache_folder
from caption_assets.media.background import BackgroundLoader
from caption_assets.media.loader import MediaLoader, decoding_threads
from caption_assets.media.video import PREPARATION, Span
from caption_assets.settings.dataset import Settings
from caption_assets.sources.base import Clip

_SECONDS_BETWEEN_NOTICES = 30


class SceneFinder:
    """A `sources.clips.scenes.FindScenes`. It blocks."""

    def __init__(self, settings: Settings, notify: Callable[[str], None]) -> None:
        self._settings, self._notify = settings, notify
        self._done, self._last_notice = 0, time.monotonic()

    def __call__(self, clips: Sequence[Clip]) -> list[list[Span] | RowError]:
        if clips and not self._done:
            self._notify("Looking for the cuts in each new video.")
        with closing(BackgroundLoader(self._settings, self._notify)) as background:
            return background.submit(self._of_all(clips, background.loader)).result()

    async def _of_all(
        self, clips: Sequence[Clip], loader: MediaLoader
    ) -> list[list[Span] | RowError]:
        # A video is fetched shortly before its turn, so that few copies are on the disk at once.
        turns = asyncio.Semaphore(2 * decoding_threads())

        async def of_one(clip: Clip) -> list[Span] | RowError:
            async with turns:
                try:
                    return await self._scenes(clip, loader)
                except RowError as error:
                    return error
                finally:
                    self._count()

        return await asyncio.gather(*map(of_one, clips))

    async def _scenes(self, clip: Clip, loader: MediaLoader) -> list[Span]:
        source, (local, _) = self._settings.source, await loader.fetch_clip(clip)
        bounds = (source.scene_threshold, source.shortest_scene, source.longest_scene)
        path = cache_folder("scenes") / digest(local.file_sha256, bounds, PREPARATION, length=32)
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(path.read_bytes(), type=list[Span])
        found = await loader.scenes(local)
        with suppress(OSError):
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_bytes(msgspec.json.encode(found))
            draft.replace(path)
        return found

    def _count(self) -> None:
        self._done += 1
        if time.monotonic() - self._last_notice > _SECONDS_BETWEEN_NOTICES:
            self._last_notice = time.monotonic()
            self._notify(f"{self._done:,} videos have been split.")
