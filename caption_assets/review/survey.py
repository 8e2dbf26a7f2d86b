"""What a dataset's captions are like, gathered in two passes and in bounded memory."""

import heapq
import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from caption_assets.recipe.text import UNSPACED, count_words
from caption_assets.review.selection import Query, Sheet, sheets
from caption_assets.store.edits import load_edits
from caption_assets.store.entries import Entry
from caption_assets.store.revision import Revision

PLACEHOLDER_ROWS = 5
"""One picture in this many rows, or behind this many URLs, is a likely placeholder."""
_LISTED = 12
_CANDIDATES = 200
_OPENING = re.compile(rf"[{UNSPACED}]{{1,6}}|(?:\S{{1,40}}\s+){{0,2}}\S{{1,40}}")


class Frequent:
    """The commonest of a stream of items (Misra and Gries). Whatever is more than
    1/`capacity` of the stream is kept, with a count that may be too low."""

    def __init__(self, capacity: int = 50_000) -> None:
        self.complete = True
        self._capacity = capacity
        self._counts: Counter[int] = Counter()

    def add(self, items: Iterable[str]) -> None:
        self._counts.update(map(hash, items))
        if len(self._counts) > 2 * self._capacity:
            floor = sorted(self._counts.values())[-self._capacity - 1]
            self._counts = Counter({k: n - floor for k, n in self._counts.items() if n > floor})
            self.complete = False

    def candidates(self) -> set[int]:
        """The `hash` of each item that is worth counting exactly."""
        common = self._counts.most_common(_CANDIDATES)
        return {key for key, count in common if count > 1 or not self.complete}


@dataclass
class Repeat:
    text: str
    count: int = 0
    examples: list[Entry] = field(default_factory=list)
    """Its first few rows, leaving out any whose URL is among them already."""

    @property
    def counted(self) -> tuple[str, int]:
        return self.text, self.count

    def add(self, sheet: Sheet, position: int) -> None:
        self.count += 1
        # One URL that is listed a million times must not cost a million records.
        if len(self.examples) < PLACEHOLDER_ROWS and self.count <= 100:
            (entry,) = sheet.entries([position])
            if not (_urls(entry) and _urls(entry) in map(_urls, self.examples)):
                self.examples.append(entry)


class _Drawn(NamedTuple):
    lot: float
    entry: Entry


@dataclass
class Survey:
    lengths: Counter[int] = field(default_factory=Counter)
    """Captions by their number of words."""
    edited: int = 0
    openings: list[Repeat] = field(default_factory=list)
    repeated: list[Repeat] = field(default_factory=list)
    placeholders: list[Repeat] = field(default_factory=list)
    complete: bool = True
    """False where there were too many distinct captions to be sure of every rare repeat."""
    samples: list[Entry] = field(default_factory=list)
    failures: dict[str, Entry] = field(default_factory=dict)
    """A row for each reason."""


_Items = Callable[[Sheet], list[tuple[str, int]]]


def survey(revision: Revision) -> Survey:
    edits, found = load_edits(revision.dataset.storage), Survey()
    streams: dict[_Items, Frequent] = {kind: Frequent() for kind in (_openings, _texts, _pictures)}
    chance, drawn = random.Random(0), list[_Drawn]()
    for sheet in sheets(revision, edits):
        for items, frequent in streams.items():
            frequent.add(item for item, _ in items(sheet))
        found.lengths.update(count_words(text) for text, _ in _texts(sheet))
        found.edited += int(sheet.edited.sum())
        _note_failures(sheet, found.failures)
        drawn = _draw(sheet, drawn, chance)
    found.samples = [entry for _, entry in drawn]
    found.complete = all(frequent.complete for frequent in streams.values())
    openings, repeated, pictures = _count_exactly(revision, edits, streams)
    found.openings, found.repeated = openings[:_LISTED], repeated[:_LISTED]
    found.placeholders = [p for p in pictures if len(p.examples) >= PLACEHOLDER_ROWS][:_LISTED]
    return found


def _count_exactly(
    revision: Revision, edits: Mapping[str, str], streams: Mapping[_Items, Frequent]
) -> list[list[Repeat]]:
    wanted = {items: frequent.candidates() for items, frequent in streams.items()}
    repeats: dict[_Items, dict[str, Repeat]] = {items: {} for items in streams}
    for sheet in sheets(revision, edits):
        for items, hashes in wanted.items():
            for item, position in items(sheet) if hashes else ():
                if hash(item) in hashes:
                    if item not in repeats[items]:
                        repeats[items][item] = Repeat(item)
                    repeats[items][item].add(sheet, position)
    return [
        sorted((one for one in found.values() if one.count > 1), key=lambda one: -one.count)
        for found in repeats.values()
    ]


def _texts(sheet: Sheet) -> list[tuple[str, int]]:
    captions, owners = sheet.captions
    return list(zip(captions.to_pylist(), owners.tolist(), strict=True))


def _openings(sheet: Sheet) -> list[tuple[str, int]]:
    return [(start[0], at) for text, at in _texts(sheet) if (start := _OPENING.search(text))]


def _pictures(sheet: Sheet) -> list[tuple[str, int]]:
    """A file that does not decode, such as an error page, has failed already."""
    hashes, owners = sheet.flat("pictures", "sha256")
    formats, _ = sheet.flat("pictures", "format")
    kept = (
        formats.is_valid().to_numpy(zero_copy_only=False) | ~sheet.equal("status", "failed")[owners]
    )
    kept &= ~sheet.equal("reason", "placeholder")[owners]
    return list(zip(hashes.filter(kept).to_pylist(), owners[kept].tolist(), strict=True))


def _urls(entry: Entry) -> list[str]:
    return [picture.url for picture in entry.record.pictures if picture.url]


def _note_failures(sheet: Sheet, failures: dict[str, Entry]) -> None:
    for reason in sheet.table["reason"].unique().drop_null().to_pylist():
        if reason not in failures:
            for entry in sheet.entries(sheet.matching(Query(status="failed", reason=reason))[:1]):
                failures[reason] = entry


def _draw(sheet: Sheet, drawn: list[_Drawn], chance: random.Random) -> list[_Drawn]:
    """Every captioned row draws a lot, and the lowest are kept."""
    done = np.flatnonzero(sheet.equal("status", "captioned")).tolist()
    bar = drawn[-1].lot if len(drawn) == _LISTED else 1
    lots = heapq.nsmallest(_LISTED, ((lot, at) for at in done if (lot := chance.random()) < bar))
    entries = sheet.entries([at for _, at in lots])
    new = [_Drawn(lot, entry) for (lot, _), entry in zip(lots, entries, strict=True)]
    return sorted([*drawn, *new], key=lambda one: one.lot)[:_LISTED]
