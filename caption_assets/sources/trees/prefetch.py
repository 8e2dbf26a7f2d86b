"""Fetches the ranges of a remote file that a reader has announced, in parallel and ahead of it."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from caption_assets.container import usable_memory
from caption_assets.errors import SourceError
from caption_assets.sources.byte_ranges import REMOTE_GAP

MOST_BYTES = 48 << 20
MOST_REQUESTS = 16

ByteRange = tuple[int, int]
"""An offset and a size."""


def budget() -> int:
    """How many bytes one open file may hold ahead of its reader."""
    return min(MOST_BYTES, usable_memory() // 32)


@dataclass(eq=False)
class _Piece:
    """What one request fetches."""

    start: int
    end: int
    unread: list[tuple[int, int]]
    """The starts and ends of the parts that the reader has yet to take."""
    data: Future[bytes] | None = None


class Prefetcher:
    """Use it from one thread at a time. `fetch(start, size)` is called from many.

    A piece is dropped once all that was announced of it has been read, which makes room for the
    next. Anything else can still be read, at the cost of a request of its own. Once `cancelled`
    has a result, a read that would wait raises SourceError instead.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], cancelled: Future[None]) -> None:
        self._fetch, self._cancelled = fetch, cancelled
        self._pieces: list[_Piece] = []
        self._ahead = 0

    def expect(self, spans: Iterable[ByteRange], needed: int | None = None) -> None:
        """Announce reads. If the reader may stop after about `needed` bytes, no more than that
        is fetched ahead of it."""
        pieces = _pieces(spans, budget() // MOST_REQUESTS)
        if pieces and self._pieces and pieces[0].start < self._pieces[-1].end:
            self._pieces = []
        self._pieces += pieces
        self._ahead = budget() if needed is None else min(needed, budget())

    def skip_to(self, offset: int) -> None:
        """Drop whatever was announced before `offset`."""
        self._mark_read(0, offset)

    def read(self, start: int, size: int) -> bytes:
        self._start_requests()
        parts: list[bytes | memoryview] = []
        at, end = start, start + size
        pieces = self._pieces[self._overlapping(start, end)]
        for piece in pieces:
            # A large row group's last columns are read first. A glance at a header starts nothing.
            if any(start <= first < end for first, _ in piece.unread):
                self._start(piece)
        for piece in pieces:
            if piece.data is None or piece.end <= at or piece.start >= end:
                continue
            if at < piece.start:
                parts.append(self._result(self._request(at, piece.start)))
                at = piece.start
            data = memoryview(self._result(piece.data))
            parts.append(data[at - piece.start : end - piece.start])
            at = min(end, piece.end)
        if at < end:
            parts.append(self._result(self._request(at, end)))
        self._mark_read(start, end)
        self._start_requests()
        return b"".join(parts)

    def close(self) -> None:
        self._pieces = []

    def _overlapping(self, start: int, end: int) -> slice:
        first = bisect_right(self._pieces, start, key=lambda piece: piece.end)
        return slice(first, bisect_left(self._pieces, end, first, key=lambda piece: piece.start))

    def _mark_read(self, start: int, end: int) -> None:
        touched = self._overlapping(start, end)
        for piece in self._pieces[touched]:
            sides = (s for a, b in piece.unread for s in ((a, min(b, start)), (max(a, end), b)))
            piece.unread = [(a, b) for a, b in sides if a < b]
        self._pieces[touched] = [piece for piece in self._pieces[touched] if piece.unread]

    def _start_requests(self) -> None:
        held = 0
        for piece in self._pieces[:MOST_REQUESTS]:
            if held >= self._ahead:
                return
            self._start(piece)
            held += piece.end - piece.start

    def _start(self, piece: _Piece) -> None:
        if piece.data is None:
            piece.start, piece.end = piece.unread[0][0], piece.unread[-1][1]
            piece.data = self._request(piece.start, piece.end)

    def _request(self, start: int, end: int) -> Future[bytes]:
        data: Future[bytes] = Future()

        def fetch() -> None:
            try:
                data.set_result(self._fetch(start, end - start))
            except BaseException as error:  # noqa: BLE001 - The read that needs it raises it.
                data.set_exception(error)

        if not self._cancelled.done():
            # Python would wait at exit for a pool's threads, and so for a stalled connection.
            threading.Thread(target=fetch, name="prefetch", daemon=True).start()
        return data

    def _result(self, data: Future[bytes]) -> bytes:
        either: list[Future] = [data, self._cancelled]  # type: ignore[type-arg]
        wait(either, return_when=FIRST_COMPLETED)
        if not data.done():
            raise SourceError("The run was stopped while it read the source.")
        if data.exception():
            self.close()  # A reader that tries again must not be given the same failure.
        return data.result()


def _pieces(spans: Iterable[ByteRange], most: int) -> list[_Piece]:
    """Neighbouring spans share a piece, up to `most` bytes."""
    pieces: list[_Piece] = []
    for start, end in _parts(spans, most):
        if pieces and start - pieces[-1].end <= REMOTE_GAP and end - pieces[-1].start <= most:
            pieces[-1].end = end
            pieces[-1].unread.append((start, end))
        else:
            pieces.append(_Piece(start, end, [(start, end)]))
    return pieces


def _parts(spans: Iterable[ByteRange], most: int) -> Iterator[tuple[int, int]]:
    """Starts and ends, in order and with no overlap. A long span is cut into equal parts."""
    reached = 0
    for offset, size in sorted(spans):
        start, end = max(offset, reached), offset + size
        if start < end:
            count = -(-(end - start) // most)
            step = -(-(end - start) // count)
            yield from ((at, min(at + step, end)) for at in range(start, end, step))
            reached = end
