"""Reads and measures the rows that have no measures yet. Workers that do so share the blocks."""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from caption_assets.errors import RowError
from caption_assets.intake.counting import counted_chunks
from caption_assets.intake.filtering import lifted_reasons
from caption_assets.intake.reading import Cursor
from caption_assets.logins import without_logins
from caption_assets.media.background import BackgroundLoader
from caption_assets.media.image.measures import AS_MEASURED, measure
from caption_assets.media.loader import MediaLoader, RowMedia
from caption_assets.settings.dataset import Settings
from caption_assets.settings.video import VideoSettings
from caption_assets.sources.base import FileRef, Row, Shard
from caption_assets.sources.downloads import Downloads
from caption_assets.sources.folders import batches
from caption_assets.store.chunks import Chunk
from caption_assets.store.claims import HEARTBEAT_SECONDS, Claims
from caption_assets.store.measures import (
    EarlierMeasures,
    MeasuredRow,
    MeasureFiles,
    look_up_key,
    measures_table,
)
from caption_assets.store.records import content_hash
from caption_assets.store.snapshot import Snapshot

Notify = Callable[[str], None]

_TRIES = 3
_MOST_BYTES = 128 << 20
_MOST_METADATA_BYTES = 16 << 20
_ROWS_UNDER_WAY = 64
"""Or, if that is more, as many as may be downloaded at once."""
_BEATS_BETWEEN_NOTICES = 6


def for_measuring(settings: Settings) -> Settings:
    # A fixed number of frames, so that a copy of a clip has them at the same places.
    fixed = {"pictures": AS_MEASURED, "video": VideoSettings(min_frames=4, max_frames=4)}
    return settings.model_copy(update=fixed)


async def measure_row(
    row: Row, loader: MediaLoader, earlier: EarlierMeasures | None = None, tries: int = _TRIES
) -> MeasuredRow:
    """A known picture is not decoded, and a known URL is not fetched."""

    async def recalled(key: int) -> MeasuredRow | None:
        if earlier and earlier.may_have(key):
            return await asyncio.to_thread(earlier.find, key)
        return None

    metadata = msgspec.json.encode(row.metadata)
    public = "{}" if len(metadata) > _MOST_METADATA_BYTES else without_logins(metadata.decode())
    bare = MeasuredRow(row=row.index, key=row.key, raw_key=row.raw_key, metadata=public)
    media = RowMedia(row.pictures, loader, keep_originals=False)
    link_key = look_up_key(media.urls) if media.all_on_the_web else 0
    try:
        if row.problem:
            raise row.problem
        known = await recalled(link_key)
        if known and media.agrees_with_list(known.pictures):
            media.assume(known.pictures)
        else:
            await media.fetch()
            known = await recalled(look_up_key([content_hash(media.info)]))
        content = content_hash(media.info)
        if known and known.content == content:
            media.describe(known.pictures)
            found = known.width, known.height, known.sharpness, known.signature
        else:
            found = await asyncio.to_thread(measure, await media.whole(), content)
    except RowError as error:
        left = 0 if error.permanent else tries - error.costs_attempt
        return replace(bare, problem=error.reason, tries_left=left)
    finally:
        media.release()
    return replace(
        bare,
        pictures=media.info,
        content=content,
        file_bytes=sum(picture.bytes for picture in media.info),
        content_key=look_up_key([content]),
        link_key=link_key,
        **dict(zip(("width", "height", "sharpness", "signature"), found, strict=True)),
    )


class BlockReader:
    """Reads the measures that still hold for each block, which is a chunk of `BLOCK_ROWS` rows."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.files = MeasureFiles(snapshot.dataset.storage)
        self._blobs = snapshot.dataset.blobs
        self._marked: tuple[str, list[int]] = "", []

    def read(self, block: Chunk, columns: Sequence[str] = ()) -> pa.Table:
        names = ["row", "listed_as", *columns] if columns else None
        table = self.files.read(block.shard.id, block.start, names)
        if not block.shard.details.get("grows"):
            return table
        pairs = zip(table["row"].to_pylist(), table["listed_as"].to_pylist(), strict=True)
        return table.filter(np.array([self.mark(block.shard, r) == m for r, m in pairs], bool))

    def mark(self, shard: Shard, row: int) -> int:
        """A listing that was cut short may have given a growing shard's new rows to other files."""
        if not shard.details.get("grows"):
            return 0
        if self._marked[0] != shard.id:
            listed = batches.load(shard, self._blobs)
            marks = [look_up_key([msgspec.json.encode(one.identity).decode()]) for one in listed]
            self._marked = shard.id, marks
        return self._marked[1][row] if row < len(self._marked[1]) else 0


@dataclass
class _BlockWork:
    """A block that this process has claimed."""

    block: Chunk
    rows: list[Future[MeasuredRow]] = field(default_factory=list)
    is_read: bool = False


class Measurer:
    """One pass over a snapshot whose chunks are blocks. What it finishes is kept, come what may."""

    def __init__(self, snapshot: Snapshot, notify: Notify, *, retry_failed: bool) -> None:
        self._snapshot, self._notify, self._retry_failed = snapshot, notify, retry_failed
        self._reader = BlockReader(snapshot)
        self._lifted = lifted_reasons(snapshot.settings)
        self._open: list[_BlockWork] = []
        self._running: dict[Future[MeasuredRow], int] = {}
        self._done = self._beats = 0
        self._beaten = time.monotonic()

    def run(self) -> None:
        with ExitStack() as stack:
            downloads = stack.enter_context(closing(Downloads()))
            blocks = (block for block in self._blocks(downloads) if self._due(block))
            if (first := next(blocks, None)) is None:
                return
            self._notify("Measuring the new pictures, which costs no model call.")
            storage = self._snapshot.dataset.storage
            self._earlier = EarlierMeasures(self._reader.files)
            self._claims = stack.enter_context(closing(Claims(storage, str(uuid.uuid4()))))
            self._cursor = stack.enter_context(closing(Cursor(self._snapshot, downloads)))
            self._background = BackgroundLoader(
                for_measuring(self._snapshot.settings), self._notify
            )
            stack.callback(self._background.close)
            stack.callback(self._save, all_of_them=True)
            held = [*self._start([first]), *self._start(blocks)]
            while held or self._running:
                self._wait(storage.poll_seconds)
                if not self._running:
                    self._claims.look_again()
                    held = list(self._start(held))

    def _blocks(self, downloads: Downloads) -> Iterator[Chunk]:
        snapshot = self._snapshot
        uncounted = snapshot.uncounted()
        yield from snapshot.chunks()
        yield from counted_chunks(snapshot, uncounted, downloads)

    def _due(self, block: Chunk) -> dict[int, int]:
        """The rows to measure, each with the tries that it has left."""
        due = dict.fromkeys(block.wanted().tolist(), _TRIES)
        table = self._reader.read(block, ["problem", "tries_left"])
        columns = (table[name].to_pylist() for name in ("row", "problem", "tries_left"))
        for row, problem, left in zip(*columns, strict=True):
            if row in due and left:
                due[row] = left
            elif not (problem and (self._retry_failed or problem in self._lifted)):
                due.pop(row, None)
        return due

    def _start(self, blocks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Sets the rows of each block going, and yields the blocks that another process holds."""
        for block in blocks:
            if not self._claims.take(block):
                yield block
                continue
            self._open.append(work := _BlockWork(block))
            due = self._due(block)
            for row in self._cursor.read(block.shard, list(due)) if due else ():
                self._make_room(row)
                measuring = measure_row(row, self._background.loader, self._earlier, due[row.index])
                work.rows.append(self._background.submit(measuring))
                self._running[work.rows[-1]] = _size(row)
            work.is_read = True
            self._save()

    def _make_room(self, row: Row) -> None:
        most = _ROWS_UNDER_WAY
        if not _size(row):
            most = max(most, self._snapshot.settings.download.concurrency)
        self._beat()
        while len(self._running) >= most or sum(self._running.values()) > _MOST_BYTES:
            self._wait(HEARTBEAT_SECONDS)

    def _wait(self, seconds: float) -> None:
        if not self._running:
            time.sleep(seconds)
        for future in wait(self._running, seconds, FIRST_COMPLETED).done:
            del self._running[future]
            future.result()
            self._done += 1
        self._save()
        self._beat()

    def _beat(self) -> None:
        if time.monotonic() - self._beaten >= HEARTBEAT_SECONDS:
            self._beaten, self._beats = time.monotonic(), self._beats + 1
            self._claims.beat()
            if not self._beats % _BEATS_BETWEEN_NOTICES:
                self._notify(f"Measured {self._done:,} rows so far.")

    def _save(self, *, all_of_them: bool = False) -> None:
        """Write the blocks that are finished, or else what every block has so far."""
        for work in self._open[:]:
            if all_of_them or (work.is_read and self._running.keys().isdisjoint(work.rows)):
                self._open.remove(work)
                self._write(work)
                self._claims.release(work.block)

    def _write(self, work: _BlockWork) -> None:
        block, reader = work.block, self._reader
        rows = [one.result() for one in work.rows if one.done() and not one.exception()]
        if rows:
            new = measures_table(
                replace(r, listed_as=reader.mark(block.shard, r.row)) for r in rows
            )
            old = reader.read(block)
            old = old.filter(~np.isin(old["row"].to_numpy(), new["row"].to_numpy()))
            both = pa.concat_tables([old, new], promote_options="permissive")
            reader.files.write(block.shard.id, block.start, both)


def _size(row: Row) -> int:
    """In bytes. It is 0 for pictures on the web."""
    files = sum(picture.size for picture in row.pictures if isinstance(picture, FileRef))
    return files + sum(len(picture) for picture in row.pictures if isinstance(picture, bytes))
