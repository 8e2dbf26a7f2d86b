"""The loader's part for video: it brings a clip within a decoder's reach, and hashes it."""

import asyncio
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import BinaryIO, Concatenate, Literal, ParamSpec, TypeVar

from caption_assets.logins import without_logins
from caption_assets.media.info import PictureInfo
from caption_assets.media.video import (
    HEAD_BYTES,
    Container,
    Span,
    clip_hash,
    container_of,
    cut_comment,
)
from caption_assets.sources.base import Clip, ClipFile, Link, Picture
from caption_assets.sources.clips.files import Spool, as_row_errors, pieces_of, sha256_of

P = ParamSpec("P")
T = TypeVar("T")

_FILES_KEPT = 8
"""For further spans. A list that is not in order of its videos fetches one again."""


@dataclass(frozen=True, slots=True)
class LocalClip:
    """A clip whose video is on this machine. Any copy of that lasts as long as this does."""

    open: Callable[[], BinaryIO]
    """The whole video. It raises FileChanged, here or on a read, rather than give other bytes."""
    size: int
    file_sha256: str
    container: Container | None
    span: Span | None = None

    def pieces(self) -> Iterator[bytes]:
        with as_row_errors():
            yield from pieces_of(self.open())

    def run(
        self, job: Callable[Concatenate[BinaryIO, P], T], *arguments: P.args, **named: P.kwargs
    ) -> T:
        """Call one of `video.decoders` with the video. It blocks."""
        with as_row_errors(), self.open() as file:
            return job(file, *arguments, **named)

    def cut(
        self, format: Literal["mp4", "webm"] = "mp4", stop: threading.Event | None = None
    ) -> "LocalClip":
        """The clip as a video of its own: upright, in standard colour, and starting at zero."""
        from caption_assets.media.video.decoders import cut

        made, comment = Spool(), cut_comment(self.file_sha256, self.span)
        self.run(cut, self.span, made.write_at, format, comment, stop)
        return read_through(made.as_file(), stop)

    def as_source(self) -> Clip:
        return Clip(ClipFile(self.pieces, self.open), self.span)


def url_of(clip: Clip) -> str | None:
    """A span's has a media fragment, as in `a.mp4#t=1.5,3`, so each span has its own address."""
    if not isinstance(clip.file, Link):
        return None
    url = without_logins(clip.file.url)
    return f"{url.partition('#')[0]}#t={clip.span.spelt(',')}" if clip.span else url


def held_hash(clip: Clip) -> str | None:
    """The hash of a clip whose bytes a table holds itself. None for any other."""
    if isinstance(clip.file, ClipFile) and clip.file.name is None:
        return clip_hash(sha256_of(clip.file), clip.span)
    return None


class ClipFetcher:
    """Fetches a video once for the spans of it that come close together. Use it from one loop."""

    def __init__(self, threads: Executor, download: Callable[[str, Spool], Awaitable[object]]):
        self._threads, self._download = threads, download
        self._recent: OrderedDict[Hashable, asyncio.Task[LocalClip]] = OrderedDict()

    async def fetch(self, clip: Clip) -> tuple[LocalClip, PictureInfo]:
        local = await (self._shared(clip.file) if clip.span else self._fetch(clip.file))
        sha256 = clip_hash(local.file_sha256, clip.span)
        info = PictureInfo(sha256=sha256, bytes=local.size, url=url_of(clip))
        return replace(local, span=clip.span), info

    async def close(self) -> None:
        tasks, self._recent = list(self._recent.values()), OrderedDict()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _shared(self, file: ClipFile | Link) -> LocalClip:
        name = file.url if isinstance(file, Link) else file.name or file
        self._recent[name] = task = self._recent.pop(name, None) or asyncio.create_task(
            self._fetch(file)
        )
        for old in [name for name, one in self._recent.items() if one.done()][:-_FILES_KEPT]:
            del self._recent[old]
        return await asyncio.shield(task)

    async def _fetch(self, file: ClipFile | Link) -> LocalClip:
        if isinstance(file, Link):
            await self._download(file.url, copy := Spool())
            file = copy.as_file()
        source = file
        return await stoppable(self._threads, lambda stop: read_through(source, stop))


async def stoppable(threads: Executor, work: Callable[[threading.Event], T]) -> T:
    """Work in a thread that can take minutes, and so is told when nobody waits for it any more."""
    stop = threading.Event()
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, work, stop)
    finally:
        stop.set()


def stills(pictures: Iterable[Picture]) -> Iterator[bytes]:
    """From `RowMedia.at_hand`: each picture's bytes, or a clip's middle frame. It blocks."""
    from caption_assets.media.video.decoders import poster

    for picture in pictures:
        if isinstance(picture, bytes):
            yield picture
        elif isinstance(picture, Clip) and isinstance(picture.file, ClipFile) and picture.file.open:
            with as_row_errors(), picture.file.open() as file:
                yield poster(file, picture.span).data


def read_through(file: ClipFile, stop: threading.Event | None = None) -> LocalClip:
    """One pass hashes the video, and copies it if it cannot be read where it lies."""
    content, size, head = hashlib.sha256(), 0, b""
    copy = None if file.open else Spool()
    with as_row_errors():
        for piece in file.pieces():
            if stop and stop.is_set():
                raise InterruptedError
            content.update(piece)
            head, size = head or piece[:HEAD_BYTES], size + len(piece)
            if copy:
                copy.write(piece)
    open_file = copy.open if copy else file.open
    assert open_file
    return LocalClip(open_file, size, content.hexdigest(), container_of(head))
