"""Finds the copies among many pictures' signatures, without comparing every pair.

The hash is cut into eight words of four bytes. Each three bytes of a word make a band, and only
rows that agree on a whole band are compared. Two hashes that differ in 15 bits or fewer have a word
with at most one changed byte, and so always share a band.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from caption_assets.media.image.measures import HASH_BYTES

KEPT = -1
_COLOUR_TOLERANCE = 24
"""Of 255. A lost colour profile stays within it, and the same shirt in another colour does not."""
_MOST_ROUNDS = 64
"""Bounds the work in a crowded bucket of distinct pictures, whose copies meet in other bands."""
_PAIRS_AT_ONCE = 1 << 16

Signatures = NDArray[np.uint8]
Places = NDArray[np.int32]


def find_duplicates(signatures: Signatures, best_first: Places, max_distance: int) -> Places:
    """For each signature, the place of the kept one that it repeats, or else `KEPT`.

    Only the places in `best_first` take part. A copy is always near the very row that it is said to
    repeat, and that row is better and is kept, so a chain of small changes does not collapse.
    """
    leaders = np.full(len(signatures), KEPT, np.int32)
    is_settled = np.zeros(len(signatures), bool)
    unplaced = best_first
    for is_last_pass in (False, False, True):
        for band in _bands(signatures) if len(unplaced) else ():
            is_wanted = np.zeros(1 << 24, bool)
            is_wanted[band[unplaced]] = True
            rows = best_first[(is_wanted[band] & (leaders == KEPT))[best_first]]
            for heads, others in _pairs(rows, band[rows], leaders):
                is_copy = _are_near(signatures, heads, others, max_distance) & ~is_settled[others]
                leaders[others[is_copy]] = heads[is_copy]
                is_settled[heads[is_copy]] |= is_last_pass
        unplaced = _hand_over(signatures, leaders, max_distance)
        # A settled row stays kept. Otherwise a change could ripple down a chain without end.
        is_settled[leaders[leaders != KEPT]] = True
    return leaders


def _hand_over(signatures: Signatures, leaders: Places, max_distance: int) -> Places:
    """Where a row's leader has turned out to be a copy itself, give the row to that copy's keeper.

    Returns the rows that are too far from that one, which count as kept until placed again.
    """
    copies = np.flatnonzero(leaders != KEPT).astype(np.int32)
    orphans = copies[leaders[leaders[copies]] != KEPT]
    while len(climbing := orphans[leaders[leaders[orphans]] != KEPT]):
        leaders[climbing] = leaders[leaders[climbing]]
    parts = np.array_split(orphans, 1 + len(orphans) // _PAIRS_AT_ONCE)
    too_far = [part[~_are_near(signatures, leaders[part], part, max_distance)] for part in parts]
    leaders[released := np.concatenate(too_far)] = KEPT
    return released


def _bands(signatures: Signatures) -> Iterator[NDArray[np.uint32]]:
    """Each band of every row, as a number of 24 bits."""
    for start in range(0, HASH_BYTES, 4):
        word = signatures[:, start : start + 4].copy().view(np.uint32).ravel()
        for _ in range(4):
            word[:] = (word >> 8) | (word << 24)
            yield word >> np.uint32(8)


def _pairs(
    rows: Places, buckets: NDArray[np.uint32], leaders: Places
) -> Iterator[tuple[Places, Places]]:
    """Each bucket's best row against its others, then the best of those still kept, and so on."""
    packed = buckets.astype(np.uint64) << 32
    packed |= np.arange(len(rows), dtype=np.uint32)
    packed.sort()
    rows, buckets = rows[packed.astype(np.uint32)], (packed >> 32).astype(np.uint32)
    del packed
    for _ in range(_MOST_ROUNDS):
        is_head = np.ones(len(rows), bool)
        is_head[1:] = buckets[1:] != buckets[:-1]
        heads = rows[is_head][np.cumsum(is_head, dtype=np.int32)[~is_head] - 1]
        rows, buckets = rows[~is_head], buckets[~is_head]
        if not len(rows):
            return
        for start in range(0, len(rows), _PAIRS_AT_ONCE):
            yield heads[start : start + _PAIRS_AT_ONCE], rows[start : start + _PAIRS_AT_ONCE]
        is_kept = leaders[rows] == KEPT
        rows, buckets = rows[is_kept], buckets[is_kept]


def _are_near(
    signatures: Signatures, first: Places, second: Places, max_distance: int
) -> NDArray[np.bool_]:
    one, other = signatures.take(first, axis=0), signatures.take(second, axis=0)
    changed = (one[:, :HASH_BYTES] ^ other[:, :HASH_BYTES]).view(np.uint64)
    near: NDArray[np.bool_] = np.bitwise_count(changed).sum(axis=1) <= max_distance
    shifts = one[near, HASH_BYTES:].astype(np.int16) - other[near, HASH_BYTES:]
    near[near.copy()] = abs(shifts).max(axis=1, initial=0) <= _COLOUR_TOLERANCE
    return near
