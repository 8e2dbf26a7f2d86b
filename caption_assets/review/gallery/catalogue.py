"""The rows that the gallery shows. Every call blocks, and any thread may make it."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from caption_assets.errors import StoreError, UsageError
from caption_assets.exports.notes import Notes
from caption_assets.exports.source_sidecars import SourceSidecars
from caption_assets.review.current import Current
from caption_assets.review.gallery.comparing import other_recipes
from caption_assets.review.gallery.listing import MatchList
from caption_assets.review.gallery.rows import RowName
from caption_assets.review.gallery.search import Filters, PageRequest
from caption_assets.store.chunks import Chunk, Rows
from caption_assets.store.datasets import Dataset
from caption_assets.store.edits import Edits
from caption_assets.store.left_out import Copies
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import ChunkTable, Entry

_SNAPSHOTS_KEPT = 4
_TABS_KEPT = 8
_PLACES_KEPT = 20_000_000
"""In all the listings together. A sorted one takes eight bytes for each."""
PICTURE_CHANGED = "This row has another picture now. Reload the page to see it."

Wanted = Iterable[tuple[Chunk, Sequence[int] | Rows]]


class Stale(UsageError):
    """The page shows something that has changed since. `now` is the row, if it is still there."""

    def __init__(self, message: str, now: Entry | None = None) -> None:
        super().__init__(message)
        self.now = now
        self.described: object = None
        """The same, as the page is told of it."""


class _Held(NamedTuple):
    """A tab's listing, and what it was worked out from."""

    turn: int
    filters: Filters
    version: int
    listing: MatchList


class Catalogue:
    """One snapshot's rows, and the listing that each tab is on."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.snapshot_id = _id_of(snapshot)
        self.others = other_recipes(snapshot)
        self.chunks = {(chunk.shard.id, chunk.number): chunk for chunk in snapshot.chunks()}
        self._edits = Edits(snapshot.dataset.storage)
        self._copies = Copies(snapshot)
        self._lock = threading.Lock()
        self._held: OrderedDict[str, _Held] = OrderedDict()

    def now(self) -> Current:
        return Current(self.snapshot, self._edits, self._copies)

    @cached_property
    def sidecars(self) -> SourceSidecars:
        return SourceSidecars(self.snapshot, Notes())

    def is_superseded(self) -> bool:
        return _id_of(Snapshot(self.snapshot.dataset)) != self.snapshot_id

    def listing(self, filters: Filters, place: PageRequest) -> MatchList:
        """The tab's own while its turn lasts. A new turn looks at the dataset afresh."""
        with self._lock:
            held = self._held.get(place.tab)
            if held and held.turn > place.turn:
                raise Stale("A later search has taken the place of this one.")
            if not (held and held[:2] == (place.turn, filters) and held.listing.is_sound):
                held = self._new(filters, place.turn)
            self._hold(place.tab, held)
            return held.listing

    def whole_listing(self, filters: Filters, place: PageRequest) -> MatchList:
        """The very rows that the tab was shown, for a change to all of them."""
        held = self._held.get(place.tab)
        if held and held[:2] == (place.turn, filters):
            held.listing.wait_for(float("inf"), None)
            if held.listing.is_sound:
                return held.listing
        raise Stale("The list of matches is out of date. Reload the page, and select them again.")

    def _new(self, filters: Filters, turn: int) -> _Held:
        now, snapshot = self.now(), self.snapshot
        on_disk = dict(snapshot.stored(self.chunks.values()))
        # A chunk with no file can still show skipped rows, and edits from an earlier recipe.
        looks_back = bool(self.others and now.edits.captions)
        stored = [
            (chunk, on_disk.get(chunk, []))
            for chunk in self.chunks.values()
            if chunk in on_disk or looks_back or (chunk.skipped and chunk.place.judged)
        ]
        version = hash((now.edits.number, *(file.path for _, files in stored for file in files)))
        for other in self._held.values():
            if (other.filters, other.version) == (filters, version) and other.listing.is_sound:
                return other._replace(turn=turn)
        listing = MatchList(now, stored, filters.query(snapshot), filters.order(snapshot))
        return _Held(turn, filters, version, listing)

    def _hold(self, tab: str, held: _Held) -> None:
        before = {one.listing for one in self._held.values()}
        self._held[tab] = held
        self._held.move_to_end(tab)
        while True:
            after = {one.listing for one in self._held.values()}
            is_small = len(after) == 1 or sum(one.total for one in after) <= _PLACES_KEPT
            if is_small and len(self._held) <= _TABS_KEPT:
                break
            self._held.popitem(last=False)
        for listing in before - after:
            listing.is_cancelled = True

    def close(self) -> None:
        for held in list(self._held.values()):
            held.listing.is_cancelled = True

    def tables(self, now: Current, wanted: Wanted) -> Iterator[ChunkTable]:
        """With only the wanted rows of each chunk."""
        rows = dict(wanted)
        return (table.only(rows[table.chunk]) for table in now.tables(rows))

    def grouped(self, places: Iterable[tuple[str, int]]) -> Wanted:
        """Shards and rows, by chunk and in source order."""
        rows: dict[tuple[str, int], list[int]] = {}
        for shard, row in places:
            rows.setdefault((shard, row // self.snapshot.manifest.chunk_size), []).append(row)
        return [(chunk, rows[place]) for place, chunk in self.chunks.items() if place in rows]

    def entries(self, now: Current, names: Sequence[RowName]) -> list[Entry]:
        """Raises Stale unless each row still has the pictures that the page was shown."""
        tables = self.tables(now, self.grouped((name.shard, name.row) for name in names))
        found = [entry for table in tables for entry in table.entries()]
        if len(found) < len({name[:2] for name in names}):
            raise Stale("The dataset no longer has this row. Reload the page.")
        if set(map(RowName.of, found)) != set(names):
            raise Stale(PICTURE_CHANGED)
        return found

    def entry(self, name: RowName, now: Current | None = None) -> Entry:
        return self.entries(now or self.now(), [name])[0]


class Catalogues:
    """The catalogues that open pages are on. A page keeps its own until it is reloaded."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, Catalogue] = OrderedDict()

    def get(self, snapshot_id: str = "") -> Catalogue:
        """By default the latest. One that has been dropped is made again from its manifest."""
        with self._lock:
            if snapshot_id not in self._kept:
                snapshot = self._pinned(snapshot_id)
                snapshot_id = snapshot_id or _id_of(snapshot)
                if snapshot_id not in self._kept:
                    self._kept[snapshot_id] = Catalogue(snapshot)
            self._kept.move_to_end(snapshot_id)
            while len(self._kept) > _SNAPSHOTS_KEPT:
                self._kept.popitem(last=False)[1].close()
            return self._kept[snapshot_id]

    def close(self) -> None:
        for catalogue in list(self._kept.values()):
            catalogue.close()

    def _pinned(self, snapshot_id: str) -> Snapshot:
        if not snapshot_id:
            return Snapshot(self._dataset)
        try:
            return Snapshot(self._dataset, self._dataset.manifest(int(snapshot_id.split("-")[0])))
        except (StoreError, FileNotFoundError, ValueError):
            raise Stale("This page shows a revision that is gone. Reload the page.") from None


def _id_of(snapshot: Snapshot) -> str:
    """A snapshot gains rows as runs count its shards."""
    return f"{snapshot.manifest.number}-{len(snapshot.uncounted())}"
