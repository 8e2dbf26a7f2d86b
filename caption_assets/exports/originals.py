"""The source's own bytes of rows' pictures, checked against the hashes that were captioned."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from itertools import groupby, islice
from typing import Generic, NamedTuple, TypeVar

from caption_assets.errors import RowError
from caption_assets.intake.reading import Cursor
from caption_assets.media.background import BackgroundLoader
from caption_assets.media.clips import LocalClip
from caption_assets.media.loader import MediaLoader
from caption_assets.sources.base import Clip, Row
from caption_assets.sources.trees.base import FileChanged
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

T = TypeVar("T")
_OfClip = Callable[[MediaLoader, LocalClip], Awaitable[T]]

_READ_ROWS = 1000
_AHEAD_BYTES = 64 << 20
_UNKNOWN_BYTES = 1 << 20


class Original(NamedTuple, Generic[T]):
    entry: Entry
    pictures: list[T]
    """In the row's order. Empty where there is a `problem`."""
    problem: RowError | None = None
    """Why they cannot be had: `picture_changed`, `source_changed`, or the reader's own reason."""


def originals(
    snapshot: Snapshot, wanted: Iterable[Entry], notify: Callable[[str], None] = lambda _: None
) -> Iterator[Original[bytes]]:
    """Each row's pictures. A clip gives its middle frame, as a JPEG."""
    return _fetched(snapshot, wanted, notify, _poster)


def original_files(
    snapshot: Snapshot,
    wanted: Iterable[Entry],
    notify: Callable[[str], None],
    is_to_cut: Callable[[LocalClip], bool],
) -> Iterator[Original[bytes | LocalClip]]:
    """Each row's pictures, or its clip. One that `is_to_cut` comes as a new MP4."""

    async def as_file(loader: MediaLoader, clip: LocalClip) -> LocalClip:
        return await loader.cut(clip) if is_to_cut(clip) else clip

    return _fetched(snapshot, wanted, notify, as_file)


async def original_clip(snapshot: Snapshot, entry: Entry, of_clip: _OfClip[T]) -> T:
    """What `of_clip` makes of one row's clip. It can be cancelled, and raises RowError."""
    with closing(Cursor(snapshot)) as cursor:
        _, row = await asyncio.to_thread(lambda: next(_with_rows([entry], cursor)))
        async with MediaLoader(snapshot.settings, lambda _: None) as loader:
            _, files, problem = await _checked(entry, row, loader, of_clip)
    for file in files:
        if not isinstance(file, bytes):
            return file
    raise problem or RowError("not_a_video", "the row has no clip")


def _fetched(
    snapshot: Snapshot, wanted: Iterable[Entry], notify: Callable[[str], None], of_clip: _OfClip[T]
) -> Iterator[Original[bytes | T]]:
    """One result for each entry, in the order given. Source order costs one pass over a shard.

    Files and URLs are fetched concurrently, a bounded number of bytes ahead of the caller. A row
    that failed before it was hashed gives whatever the source has now. A source that is out of
    reach raises SourceError, since that says nothing about its pictures.
    """
    ahead: deque[tuple[Future[Original[bytes | T]], int]] = deque()
    held = 0
    fetcher = BackgroundLoader(snapshot.settings, notify)
    with closing(fetcher), closing(Cursor(snapshot)) as cursor:
        for entry, row in _with_rows(wanted, cursor):
            size = sum(picture.bytes for picture in entry.record.pictures) or _UNKNOWN_BYTES
            ahead.append((fetcher.submit(_checked(entry, row, fetcher.loader, of_clip)), size))
            held += size
            while held > _AHEAD_BYTES or len(ahead) > snapshot.settings.download.concurrency:
                future, size = ahead.popleft()
                held -= size
                yield future.result()
        while ahead:
            yield ahead.popleft()[0].result()


def _with_rows(wanted: Iterable[Entry], cursor: Cursor) -> Iterator[tuple[Entry, Row]]:
    for batch in _ascending(wanted):
        done = 0
        try:
            rows = cursor.read(batch[0].chunk.shard, [entry.record.row for entry in batch])
            for entry, row in zip(batch, rows, strict=True):
                done += 1
                yield entry, row
        except FileChanged as error:
            cursor.close()
            problem = RowError("source_changed", str(error))
            for entry in batch[done:]:
                yield entry, Row(entry.record.row, entry.record.key, problem=problem)


def _ascending(wanted: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Runs of ascending rows of one shard."""
    for _, same_shard in groupby(wanted, lambda entry: entry.chunk.shard.id):
        while batch := list(islice(same_shard, _READ_ROWS)):
            start = 0
            for stop in range(1, len(batch) + 1):
                if stop == len(batch) or batch[stop].record.row <= batch[stop - 1].record.row:
                    yield batch[start:stop]
                    start = stop


async def _checked(
    entry: Entry, row: Row, loader: MediaLoader, of_clip: _OfClip[T]
) -> Original[bytes | T]:
    if row.problem:
        return Original(entry, [], row.problem)
    try:
        fetched = [
            await (loader.fetch_clip(one) if isinstance(one, Clip) else loader.fetch(one))
            for one in row.pictures
        ]
        recorded = [picture.sha256 for picture in entry.record.pictures]
        if recorded and recorded != [info.sha256 for _, info in fetched]:
            raise RowError("picture_changed", "since it was captioned")
        files = [
            one if isinstance(one, bytes) else await of_clip(loader, one) for one, _ in fetched
        ]
    except RowError as error:
        return Original(entry, [], error)
    return Original(entry, files)


async def _poster(loader: MediaLoader, clip: LocalClip) -> bytes:
    return (await loader.poster(clip)).data
