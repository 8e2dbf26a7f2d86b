"""One page that says what a dataset's captions are like."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate

from caption_assets.review.pages import render
from caption_assets.review.survey import PLACEHOLDER_ROWS, CaptionSurvey, survey
from caption_assets.review.thumbnails import Thumbnails, thumbnails
from caption_assets.store.accounting import tally_of
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

_MOST_BINS = 40


@dataclass(frozen=True)
class Report:
    """The report's page, and the figures that it shows."""

    html: str
    survey: CaptionSurvey


@dataclass(frozen=True)
class Lengths:
    """A histogram of captions' words. Its last bin also holds all the longer ones."""

    width: int
    bins: list[int]
    shortest: int
    median: int
    high: int
    """The 95th percentile."""
    longest: int


def build_report(snapshot: Snapshot, *, pictures: bool = True) -> Report:
    found = survey(snapshot)
    shown = [*found.samples, *(repeat.examples[0] for repeat in found.placeholders)]
    html = render(
        "report.html",
        snapshot=snapshot,
        tally=tally_of(snapshot),
        survey=found,
        lengths=histogram(found.lengths) if found.lengths else None,
        thumbnails=_thumbnails(snapshot, shown) if pictures else {},
        placeholder_rows=PLACEHOLDER_ROWS,
        made=datetime.now(UTC),
    )
    return Report(html, found)


def histogram(lengths: Counter[int]) -> Lengths:
    words = sorted(lengths)
    below = list(accumulate(lengths[each] for each in words))

    def percentile(share: float) -> int:
        return next(w for w, count in zip(words, below, strict=True) if count >= share * below[-1])

    # One runaway caption would otherwise squeeze all the others into the first bin.
    top = min(words[-1], 2 * percentile(0.99))
    width = top // _MOST_BINS + 1
    bins = [0] * (top // width + 1)
    for each, count in lengths.items():
        bins[min(each, top) // width] += count
    return Lengths(width, bins, words[0], percentile(0.5), percentile(0.95), words[-1])


def _thumbnails(snapshot: Snapshot, entries: Sequence[Entry]) -> dict[str, Thumbnails]:
    """By job_id."""
    unique = {entry.job_id: entry for entry in entries}
    ordered = sorted(unique.values(), key=lambda entry: (entry.record.shard, entry.record.row))
    return dict(zip((e.job_id for e in ordered), thumbnails(snapshot, ordered), strict=True))
