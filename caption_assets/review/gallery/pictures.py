"""The gallery's thumbnails. A page's are made together, in one pass over each of its shards."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing

from caption_assets.errors import CaptionAssetsError
from caption_assets.review.gallery.rows import RowName
from caption_assets.review.thumbnails import LARGE, SMALL, Thumbnails, thumbnails
from caption_assets.settings.pictures import PictureSettings
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

_MOST_KEPT = 1000
_BATCHES_AT_ONCE = 3


class Pictures:
    """Makes the gallery's thumbnails. Any thread may ask."""

    def __init__(self) -> None:
        self._kept: OrderedDict[RowName, Future[Thumbnails]] = OrderedDict()
        self._lock = threading.Lock()
        self._turns = {size: threading.Semaphore(_BATCHES_AT_ONCE) for size in (SMALL, LARGE)}

    def expect(self, snapshot: Snapshot, entries: Sequence[Entry]) -> None:
        """Start on the small pictures that are not at hand, or that could not be had last time."""
        with self._lock:
            new = [entry for entry in entries if entry.record.pictures and not self._has(entry)]
            for entry, future in zip(new, self._start(snapshot, new, SMALL), strict=True):
                self._kept[RowName.of(entry)] = future
            while len(self._kept) > _MOST_KEPT:
                self._kept.popitem(last=False)

    def expected(self, name: RowName) -> Future[Thumbnails] | None:
        return self._kept.get(name)

    def make(self, snapshot: Snapshot, entry: Entry, *, large: bool) -> Future[Thumbnails]:
        return self._start(snapshot, [entry], LARGE if large else SMALL)[0]

    def _has(self, entry: Entry) -> bool:
        future = self.expected(RowName.of(entry))
        return future is not None and not (future.done() and future.result().problem)

    def _start(
        self, snapshot: Snapshot, entries: Sequence[Entry], size: PictureSettings
    ) -> list[Future[Thumbnails]]:
        futures = [Future[Thumbnails]() for _ in entries]
        for future in futures:
            future.set_running_or_notify_cancel()  # So a browser that hangs up cannot cancel it.

        def work() -> None:
            problem = "The picture could not be read."
            try:
                with self._turns[size], closing(thumbnails(snapshot, entries, size)) as made:
                    for future, result in zip(futures, made, strict=True):
                        future.set_result(result)
            except CaptionAssetsError as error:
                problem = str(error)
            finally:
                for future in futures:
                    if not future.done():
                        future.set_result(Thumbnails(problem=problem))

        # A daemon, so that a host which does not answer cannot hold up Ctrl-C.
        if entries:
            threading.Thread(target=work, daemon=True).start()
        return futures
