"""The one media loader: it fetches and hashes a row's pictures, and decodes them when asked."""

import asyncio
import hashlib
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from msgspec.structs import replace

from caption_assets.container import usable_memory
from caption_assets.digests import digest
from caption_assets.errors import RowError
from caption_assets.host import background_threads, usable_cores
from caption_assets.logins import without_logins
from caption_assets.media import video
from caption_assets.media.clips import ClipFetcher, LocalClip, stoppable, url_of
from caption_assets.media.image import Prepared, prepare, prepare_if_quick
from caption_assets.media.image.flags import ILLEGIBLE, TILED
from caption_assets.media.info import PictureInfo
from caption_assets.phases import end_phase
from caption_assets.settings.dataset import Settings
from caption_assets.sources.base import Clip, FileRef, Link, Picture
from caption_assets.sources.clips.files import Spool

if TYPE_CHECKING:
    from caption_assets.sources.web import Downloader

T = TypeVar("T")

_READING_THREADS = 64
"""Each waits for one file, so these take some 400 a second from a source that is 150 ms away."""
_MEMORY_FOR_A_DECODER = 1 << 30
"""A PNG of 60 megapixels takes about half of this."""
_HASH_INLINE = 256 << 10
"""Below this many bytes, handing the work to a thread costs more than doing it."""
_CLIP_WEIGHT = 8 << 20
"""What a clip counts as until it is sampled. It is on disk, but few should wait for a decoder."""


class MediaChanged(Exception):
    """A row's URLs now serve other pictures than it was taken to have, so it must start again."""


def decoding_threads() -> int:
    return max(1, min(usable_cores(), round(usable_memory() / _MEMORY_FOR_A_DECODER)))


class MediaLoader:
    """The threads and the downloader that all rows share. Use it from one event loop."""

    def __init__(
        self,
        settings: Settings,
        notify: Callable[[str], None],
        known_good: Callable[[], Sequence[str]] = list,
    ) -> None:
        """`known_good` gives URLs that have worked, by which an outage is told from a dead host."""
        self._settings = settings
        self._reading = background_threads(_READING_THREADS, "read")
        self._decoding = background_threads(decoding_threads(), "decode")
        self._notify = notify
        self._known_good = known_good
        self._downloader: Downloader | None = None
        self._clips = ClipFetcher(self._reading, self._download)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def fetch(self, picture: bytes | FileRef | Link) -> tuple[bytes, PictureInfo]:
        """The source's own bytes, and their hash."""
        loop = asyncio.get_running_loop()
        if isinstance(picture, FileRef):
            load = picture.load
            return await loop.run_in_executor(self._reading, lambda: _hashed(load(), None))
        url = without_logins(picture.url) if isinstance(picture, Link) else None
        data = await self._download(picture.url) if isinstance(picture, Link) else picture
        if len(data) < _HASH_INLINE:
            return _hashed(data, url)
        return await loop.run_in_executor(self._reading, _hashed, data, url)

    async def fetch_clip(self, clip: Clip) -> tuple[LocalClip, PictureInfo]:
        return await self._clips.fetch(clip)

    async def _download(self, url: str, into: Spool | None = None) -> bytes:
        if self._downloader is None:
            from caption_assets.sources import web

            self._downloader = web.Downloader(
                self._settings.download, self._notify, self._known_good()
            )
        return await self._downloader.fetch(url, into)

    async def prepare(self, data: bytes, among: int = 1) -> Prepared:
        """`among` is the number of pictures in the row, which share the tiles of one request."""
        settings = self._settings.pictures
        if among > 1:
            settings = settings.model_copy(update={"max_tiles": settings.max_tiles // among or 1})
        await end_phase()
        if quick := prepare_if_quick(data, settings):
            await end_phase()
            return quick
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._decoding, prepare, data, settings)

    async def frames(self, clip: LocalClip) -> list[Prepared]:
        from caption_assets.media.video.decoders import sample

        settings = self._settings.video, self._settings.pictures
        return await self._decoded(lambda stop: clip.run(sample, clip.span, *settings, stop))

    async def poster(self, clip: LocalClip) -> Prepared:
        from caption_assets.media.video.decoders import poster

        seconds = self._settings.video.first_seconds
        return await self._decoded(lambda stop: clip.run(poster, clip.span, seconds, stop))

    async def cut(self, clip: LocalClip, format: Literal["mp4", "webm"] = "mp4") -> LocalClip:
        return await self._decoded(lambda stop: clip.cut(format, stop))

    async def scenes(self, clip: LocalClip) -> list[video.Span]:
        from caption_assets.media.video.decoders import scenes

        return await self._decoded(lambda stop: clip.run(scenes, self._settings.source, stop))

    async def _decoded(self, work: Callable[[threading.Event], T]) -> T:
        """Each decoding thread drives one worker process."""
        return await stoppable(self._decoding, work)

    @cached_property
    def frames_fingerprint(self) -> str:
        """Covers all that decides which frames a clip gives, and how they look."""
        sections = (self._settings.video, self._settings.pictures)
        return digest(video.PREPARATION, *(s.model_dump(exclude_defaults=True) for s in sections))

    async def close(self) -> None:
        await self._clips.close()
        for pool in (self._reading, self._decoding):
            pool.shutdown(wait=False, cancel_futures=True)
        if self._downloader:
            await self._downloader.close()


class RowMedia:
    """One row's pictures. Each is fetched at most once, and only when something needs it.

    A clip has one `info`, and presents itself to the steps as its frames.
    """

    def __init__(
        self,
        pictures: Sequence[Picture],
        loader: MediaLoader,
        *,
        keep_originals: bool = True,
        on_held: Callable[[int, int, int], None] = lambda *_: None,
    ) -> None:
        """`on_held` is told each change in the row's undecoded bytes, downloads and prepared bytes.

        Without `keep_originals`, the source's bytes are let go once they are prepared.
        """
        self.info: tuple[PictureInfo, ...] = ()
        """Empty until they are fetched, or taken to be what their URLs served before."""
        self.urls = [without_logins(p.url) for p in pictures if isinstance(p, Link)]
        self._unfetched: Sequence[Picture] | None = pictures
        self._listed = [p.sha256 if isinstance(p, Link) else None for p in pictures]
        self._clip: LocalClip | None = None
        self.is_clip = False
        if pictures and isinstance(clip := pictures[0], Clip):
            self.is_clip, self.urls = True, list(filter(None, [url_of(clip)]))
            if isinstance(clip.file, Link) and clip.file.sha256:
                self._listed = [video.clip_hash(clip.file.sha256, clip.span)]
        self.all_on_the_web = bool(self.urls) and len(self.urls) == len(pictures)
        self._loader = loader
        self._keep_originals = keep_originals
        self._on_held = on_held
        self._originals: list[bytes] = []
        self._prepared: list[Prepared] = []
        self._held = (0, 0, 0)
        self._hold(sum(map(_size, pictures)), downloads=int(bool(self.urls) and not self.is_clip))

    def agrees_with_list(self, pictures: Sequence[PictureInfo]) -> bool:
        """Whether these have the hashes that the list gives for its URLs, where it gives any."""
        pairs = zip(self._listed, pictures, strict=True)
        return all(listed in (None, picture.sha256) for listed, picture in pairs)

    def assume(self, pictures: tuple[PictureInfo, ...]) -> None:
        """Take the row to show these, until something needs its bytes."""
        self.info = pictures

    async def fetch(self) -> None:
        """Read and hash the pictures, unless that is done. Nothing is decoded."""
        if self._unfetched is None:
            return
        files, infos = [], []
        for picture in self._unfetched:
            if isinstance(picture, Clip):
                self._clip, info = await self._loader.fetch_clip(picture)
            else:
                data, info = await self._loader.fetch(picture)
                files.append(data)
            infos.append(info)
        assumed = [picture.sha256 for picture in self.info]
        self._originals, self._unfetched = files, None
        self._hold(_CLIP_WEIGHT if self.is_clip else sum(map(len, files)))
        if assumed != [info.sha256 for info in infos]:
            self.info = tuple(infos)
            if any(self._listed) and not self.agrees_with_list(self.info):
                raise RowError(
                    "sha256_mismatch",
                    f"The download's hash is {self.info[0].sha256}, and the list says "
                    f"{self._listed[0]}. Mend the list, or remove its sha256 column.",
                )
            if assumed:
                raise MediaChanged

    async def originals(self) -> list[bytes]:
        """The source's own bytes of each picture. A clip gives its frames, as JPEGs."""
        if self.is_clip:
            return [frame.data for frame in await self.whole()]
        await self.fetch()
        return self._originals

    async def at_hand(self) -> list[Picture]:
        """The row's pictures in a form that needs the source no more, to use them again."""
        await self.fetch()
        return [self._clip.as_source()] if self._clip else [*self._originals]

    async def stills(self) -> list[Prepared]:
        """One picture for each `info`: a clip gives its middle frame."""
        await self.fetch()
        return [await self._loader.poster(self._clip)] if self._clip else await self.whole()

    @property
    def frames_fingerprint(self) -> str:
        return self._loader.frames_fingerprint

    async def whole(self) -> list[Prepared]:
        """One for each of the row's pictures, or each of its clip's frames."""
        if self.is_clip and not self._prepared:
            await self.fetch()
            assert self._clip
            self._prepared = await self._loader.frames(self._clip)
            self.describe(self._prepared[:1])
            self._hold(0, prepared=sum(len(frame.data) for frame in self._prepared))
        elif not self._prepared:
            files = await self.originals()
            self._prepared = [await self._loader.prepare(data, len(files)) for data in files]
            self.describe(self._prepared)
            if not self._keep_originals:
                self._originals = []
            # A picture that needed no change is the same object as its original.
            sent = {id(data): data for one in self._prepared for data in (one.data, *one.tiles)}
            kept = (data for data in self._originals if id(data) not in sent)
            self._hold(sum(map(len, kept)), prepared=sum(map(len, sent.values())))
        return self._prepared

    async def prepared(self) -> list[Prepared]:
        """What a model is sent: each picture, or its tiles in reading order."""
        sent = []
        for one in await self.whole():
            sent += [replace(one, data=tile, tiles=()) for tile in one.tiles] or [one]
        return sent

    @property
    def flags(self) -> list[str]:
        """What preparing the pictures found. It is empty until something has needed them."""
        return [flag for one in self._prepared for flag in one.flags]

    def give_up_tiles(self) -> bool:
        """Have long pictures sent whole from here on, and return whether there are any."""
        had_tiles = TILED in self.flags
        for number, one in enumerate(self._prepared):
            if one.tiles:
                flags = tuple(ILLEGIBLE if flag == TILED else flag for flag in one.flags)
                self._prepared[number] = replace(one, tiles=(), flags=flags)
        return had_tiles

    def describe(self, seen: Sequence[Prepared | PictureInfo]) -> None:
        """Take the sizes and formats that decoding found, in this run or an earlier one."""
        self.info = tuple(
            replace(info, width=one.width, height=one.height, format=one.format)
            if one.format
            else info
            for info, one in zip(self.info, seen, strict=True)
        )

    def release(self) -> None:
        self._originals, self._clip = [], None
        self._hold(0)

    def _hold(self, size: int, downloads: int = 0, prepared: int = 0) -> None:
        before, self._held = self._held, (size, downloads, prepared)
        if before != self._held:
            self._on_held(size - before[0], downloads - before[1], prepared - before[2])


def _size(picture: Picture) -> int:
    if isinstance(picture, Link):
        return 0
    if isinstance(picture, Clip):
        return _CLIP_WEIGHT
    return picture.size if isinstance(picture, FileRef) else len(picture)


def _hashed(data: bytes, url: str | None) -> tuple[bytes, PictureInfo]:
    return data, PictureInfo(sha256=hashlib.sha256(data).hexdigest(), bytes=len(data), url=url)
