"""A few rows from all over a source, the same ones each time, reading little else."""

import random
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate, chain, groupby, islice, zip_longest
from typing import NamedTuple

from caption_assets.errors import UsageError
from caption_assets.intake.counting import counted_chunks
from caption_assets.intake.reading import open_rows
from caption_assets.sources.base import Row, Shard
from caption_assets.store.snapshot import Snapshot

_BLOCK_ROWS = 256
"""Neighbouring rows cost about as much to look at as one does."""
_MOST_BLOCKS = 1024
_BLOCKS_FOR_A_SHARE = 16
_ARCHIVES_READ = 2


@dataclass(frozen=True)
class RowSample:
    """Some rows of a source, and the number of rows that they stand for."""

    rows: list[Row]
    population: int
    """The rows that a run would caption."""
    exact: bool


_Pick = tuple[int, int]
"""A shard's position, and a row of it."""


class _RowBlock(NamedTuple):
    """Neighbouring rows of one shard, which are read together."""

    shard: int
    start: int


def sample(
    snapshot: Snapshot, where: str | None, count: int, seed: int, notify: Callable[[str], None]
) -> RowSample:
    chance = random.Random(seed)
    shards = _counted_shards(snapshot, chance, notify)
    live = sum((shard.rows or 0) - len(shard.removed) for shard in shards)
    step = max(count, _BLOCKS_FOR_A_SHARE) if where else count
    blocks = _blocks(shards, step, chance)
    pools: list[list[_Pick]] = []
    looked = 0
    while sum(map(len, pools)) < count and (batch := sorted(islice(blocks, step))):
        groups = [_rows_of(shards[block.shard], block) for block in batch]
        kept = _chosen(snapshot, shards, list(chain(*groups)), where)
        looked += sum(map(len, groups))
        for group in groups:
            if pool := [pick for pick in group if pick in kept]:
                pools.append(chance.sample(pool, len(pool)))
        step *= 2
    if not pools:
        raise UsageError(
            f"--where chose none of the {looked:,} rows that were looked at, of {live:,}. Widen it."
        )
    share = sum(map(len, pools)) / looked
    chance.shuffle(pools)
    in_turns = (pick for turn in zip_longest(*pools) for pick in turn if pick)
    return RowSample(
        rows=list(_read(snapshot, shards, sorted(islice(in_turns, count)), pictures=True)),
        population=round(live * share * len(snapshot.shards) / len(shards)),
        exact=len(shards) == len(snapshot.shards) and (not where or looked == live),
    )


def _counted_shards(
    snapshot: Snapshot, chance: random.Random, notify: Callable[[str], None]
) -> list[Shard]:
    uncounted = snapshot.uncounted()
    if len(uncounted) == len(snapshot.shards):
        chosen = chance.sample(uncounted, min(_ARCHIVES_READ, len(uncounted)))
        notify(f"Reading {len(chosen)} of {len(uncounted):,} archives through, to find their rows.")
        list(counted_chunks(snapshot, chosen))
    return [shard for shard in snapshot.shards if shard.rows is not None]


def _blocks(shards: Sequence[Shard], spread: int, chance: random.Random) -> Iterator[_RowBlock]:
    """One from each of `spread` equal stretches of the source, and then others at random."""
    starts = [0, *accumulate(-(-(shard.rows or 0) // _BLOCK_ROWS) for shard in shards)]
    total = starts[-1]
    spread = min(spread, total)
    first = [
        chance.randrange(total * n // spread, total * (n + 1) // spread) for n in range(spread)
    ]
    for number in dict.fromkeys([*first, *chance.sample(range(total), min(total, _MOST_BLOCKS))]):
        shard = bisect_right(starts, number) - 1
        yield _RowBlock(shard, (number - starts[shard]) * _BLOCK_ROWS)


def _rows_of(shard: Shard, block: _RowBlock) -> list[_Pick]:
    span = range(block.start, min(block.start + _BLOCK_ROWS, shard.rows or 0))
    return [(block.shard, row) for row in sorted(set(span).difference(shard.removed))]


def _chosen(
    snapshot: Snapshot, shards: Sequence[Shard], picks: Sequence[_Pick], where: str | None
) -> set[_Pick]:
    if not where:
        return set(picks)
    from caption_assets.sources.where import chosen

    rows = _read(snapshot, shards, picks, pictures=False)
    outcomes = chosen(where, snapshot.manifest.listing.columns, rows)
    return {pick for pick, (_, keep) in zip(picks, outcomes, strict=True) if keep}


def _read(
    snapshot: Snapshot, shards: Sequence[Shard], picks: Sequence[_Pick], *, pictures: bool
) -> Iterator[Row]:
    for position, own in groupby(picks, lambda pick: pick[0]):
        with closing(open_rows(snapshot, shards[position])) as reader:
            yield from reader.read([row for _, row in own], pictures=pictures)
