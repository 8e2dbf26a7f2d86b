"""The rows that one search finds, in the order asked for.

A listing is worked out once, in a thread, and then stands still. So correcting a row moves no other
from one page to the next, and "all that match" are the rows that the person saw counted.
"""

import tempfile
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, starmap
from typing import TypeVar

import numpy as np
import pyarrow as pa

from caption_assets.errors import CaptionAssetsError
from caption_assets.host import cache_folder
from caption_assets.review.columns import ReviewColumn
from caption_assets.review.current import Current
from caption_assets.review.duplicates import DuplicateGroups
from caption_assets.review.selection import Query, as_numbers
from caption_assets.store import sql
from caption_assets.store.accounting import Listed, account
from caption_assets.store.chunks import Chunk, Rows
from caption_assets.store.table import ChunkTable, JoinedTable

T = TypeVar("T")

_BATCH_ROWS = 32_000
_SORT_MEMORY = "192MB"
_SORTED = "SELECT place FROM found ORDER BY number {0} NULLS LAST, text {0} NULLS LAST, place"
_GROUPED = """SELECT place FROM found JOIN (
        SELECT label, min(place) AS first FROM found WHERE label IS NOT NULL
        GROUP BY label HAVING count(*) > 1 AND bool_or(matches)
    ) USING (label) ORDER BY first, is_copy, place"""


@dataclass(frozen=True)
class Order:
    """By a column, or in groups of duplicates, or by default as the source has them."""

    column: ReviewColumn | None = None
    descending: bool = False
    duplicates: bool = False


class MatchList:
    """Any thread may ask. A place is a chunk's position times the chunk size, plus an offset."""

    def __init__(self, now: Current, stored: list[Listed], query: Query, order: Order) -> None:
        self._now = now
        self._stored, self._query, self._order = stored, query, order
        self._size = now.snapshot.manifest.chunk_size
        self._threads = now.snapshot.results.storage.threads
        self._groups = DuplicateGroups(now.snapshot)
        self._parts: list[range | Rows] = []
        self._ends = [0]
        self._scanned = 0
        self._news = threading.Condition()
        self._error: CaptionAssetsError | None = None
        self.is_finished = self.is_cancelled = False
        threading.Thread(target=self._work, daemon=True).start()

    @property
    def total(self) -> int:
        """So far."""
        return self._ends[-1]

    @property
    def progress(self) -> float:
        return self._scanned / (len(self._stored) or 1)

    @property
    def is_sound(self) -> bool:
        return not (self._error or self.is_cancelled)

    def wait_for(self, rows: float, seconds: float | None) -> bool:
        """Whether it has this many rows, or all that it will have, within that time."""
        with self._news:
            is_ready = self._news.wait_for(lambda: self.is_finished or self.total >= rows, seconds)
        if self._error:
            raise self._error
        return is_ready

    def rows(self, start: int, stop: int) -> list[tuple[Chunk, int]]:
        """The chunk and row of each match of these ranks."""
        found: list[int] = []
        for at in range(bisect_right(self._ends, start) - 1, len(self._ends) - 1):
            if (first := self._ends[at]) >= stop:
                break
            found += map(int, self._parts[at][max(start - first, 0) : stop - first])
        chunks = (self._stored[place // self._size][0] for place in found)
        return [(c, c.start + place % self._size) for c, place in zip(chunks, found, strict=True)]

    def by_chunk(self) -> list[tuple[Chunk, range | Rows]]:
        """The matches so far, in source order."""
        parts = list(self._parts)
        if self._order != Order() and parts:
            parts = list(self._by_position(np.sort(parts[0])))
        return [self._in_chunk(part) for part in parts]

    def _in_chunk(self, part: range | Rows) -> tuple[Chunk, range | Rows]:
        position = int(part[0]) // self._size
        chunk = self._stored[position][0]
        shift = chunk.start - position * self._size
        if isinstance(part, range):
            return chunk, range(part.start + shift, part.stop + shift)
        return chunk, part + shift

    def _work(self) -> None:
        try:
            self._in_source_order() if self._order == Order() else self._in_another_order()
        except CaptionAssetsError as error:
            self._error = error
        except Exception:
            self._error = CaptionAssetsError("The search failed. The gallery's terminal says why.")
            raise
        finally:
            with self._news:
                self.is_finished = True
                self._news.notify_all()

    def _add(self, part: range | Rows) -> None:
        if len(part):
            with self._news:
                self._parts.append(part)
                self._ends.append(self.total + len(part))
                self._news.notify_all()

    def _in_source_order(self) -> None:
        if self._query == Query():
            self._all_rows()
            return
        for found in self._scan((), lambda table: self._query.rows_of(table, self._now)):
            for part in self._by_position(np.concatenate(found)):
                self._add(part)

    def _all_rows(self) -> None:
        """A chunk that is complete need not be read."""
        tallies = account(self._now.snapshot, (chunk for chunk, _ in self._stored))
        whole = {c for c, tally in tallies.items() if not (tally.missing or c.left_out)}

        def places(position: int) -> range | Rows:
            chunk, first = self._stored[position][0], position * self._size
            if chunk in whole:
                return range(first, first + chunk.total)
            return self._places(position, self._read(position, ()))

        with ThreadPoolExecutor(self._threads) as pool:
            for batch in self._batches():
                is_read = any(self._stored[at][0] not in whole for at in batch)
                for part in (pool.map if is_read else map)(places, batch):
                    self._add(part)

    def _in_another_order(self) -> None:
        """DuckDB sorts, on the disk if the values do not fit in its share of memory."""
        order, is_empty = self._order, True
        if order.column:
            batches = self._scan(order.column.fields, self._sort_keys)
        else:
            batches = self._map(lambda span: list(map(self._group_keys, span)))
        with (
            tempfile.TemporaryDirectory(dir=cache_folder()) as spill,
            closing(sql.connect(memory_limit=_SORT_MEMORY, temp_directory=spill)) as database,
        ):
            for keys in batches:
                database.register("batch", pa.concat_tables(keys).combine_chunks())
                statement = "CREATE TABLE found AS" if is_empty else "INSERT INTO found"
                database.execute(f"{statement} FROM batch")
                is_empty = False
            if not (is_empty or self.is_cancelled):
                query = _SORTED.format("DESC" if order.descending else "ASC")
                found = database.execute(_GROUPED if order.duplicates else query).fetchnumpy()
                self._add(np.asarray(found["place"]))

    def _sort_keys(self, table: JoinedTable) -> pa.Table:
        column = self._order.column
        assert column
        values = column.values(table, self._now.edits)
        texts = pa.nulls(len(values), pa.bool_()) if column.is_number else values
        found = pa.table({"place": table.rows, "number": as_numbers(values), "text": texts})
        return found if self._query == Query() else found.filter(self._matches(table))

    def _group_keys(self, position: int) -> pa.Table:
        table = self._read(position, ("key", "pictures"))
        labels, is_copy = self._groups.labels(table)
        keys = {"place": self._places(position, table), "matches": self._matches(table)}
        return pa.table(keys | {"label": pa.array(labels, pa.uint64()), "is_copy": is_copy})

    def _matches(self, table: ChunkTable) -> pa.Array:
        return pa.array(self._query.matches(table, self._now))

    def _places(self, position: int, table: ChunkTable) -> Rows:
        return table.rows + (position * self._size - table.chunk.start)

    def _by_position(self, places: Rows) -> list[Rows]:
        """Sorted places, split by their chunk."""
        return np.split(places, np.flatnonzero(np.diff(places // self._size)) + 1)

    def _read(self, position: int, fields: Sequence[str]) -> ChunkTable:
        return self._now.results.read(*self._stored[position], {*fields, *self._query.fields()})

    def _scan(self, fields: Sequence[str], work: Callable[[JoinedTable], T]) -> Iterator[list[T]]:
        """`work` is given a few chunks at a time, as a table whose `rows` are places."""

        def joined(span: range) -> list[T]:
            tables = [(at, table) for at in span if len((table := self._read(at, fields)).records)]
            # A chunk with skipped rows, or rows of an earlier recipe, is read with all its fields.
            runs = (list(run) for _, run in groupby(tables, lambda one: one[1].records.schema))
            return [
                work(JoinedTable([t for _, t in run], np.hstack(list(starmap(self._places, run)))))
                for run in runs
            ]

        return self._map(joined)

    def _map(self, work: Callable[[range], list[T]]) -> Iterator[list[T]]:
        """For each batch, what `work` makes of its chunks' positions, shared out among threads."""
        with ThreadPoolExecutor(self._threads) as pool:
            for batch in self._batches():
                step = -(-len(batch) // self._threads)
                spans = (batch[start : start + step] for start in range(0, len(batch), step))
                if found := [one for some in pool.map(work, spans) for one in some]:
                    yield found

    def _batches(self) -> Iterator[range]:
        step = max(_BATCH_ROWS // self._size, 2)
        for start in range(0, len(self._stored), step):
            if self.is_cancelled:
                return
            yield range(start, stop := min(start + step, len(self._stored)))
            self._scanned = stop
