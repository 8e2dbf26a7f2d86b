"""The counts that say where every row stands."""

from collections import Counter
from collections.abc import Iterable

import msgspec


class Tally(msgspec.Struct, frozen=True, kw_only=True):
    """`total = captioned + failed + skipped + missing`."""

    total: int = 0
    captioned: int = 0
    failed: int = 0
    skipped: int = 0
    missing: int = 0
    reasons: dict[str, int] = {}
    """Why rows failed for good."""
    retryable: dict[str, int] = {}
    """Why rows that were tried are still missing."""
    flags: dict[str, int] = {}


def add_up(tallies: Iterable[Tally]) -> Tally:
    listed = list(tallies)

    def merged(counts: Iterable[dict[str, int]]) -> dict[str, int]:
        counter: Counter[str] = Counter()
        for count in filter(None, counts):
            counter.update(count)
        return dict(counter.most_common())

    return Tally(
        total=sum(tally.total for tally in listed),
        captioned=sum(tally.captioned for tally in listed),
        failed=sum(tally.failed for tally in listed),
        skipped=sum(tally.skipped for tally in listed),
        missing=sum(tally.missing for tally in listed),
        reasons=merged(tally.reasons for tally in listed),
        retryable=merged(tally.retryable for tally in listed),
        flags=merged(tally.flags for tally in listed),
    )
