"""What changed from one revision to another: by file for loose pictures, and else by shard."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from caption_assets.intake.reading import open_rows
from caption_assets.intake.sync import draft
from caption_assets.maintenance.estimate import NoEstimate, cost_a_row
from caption_assets.sources.base import Shard
from caption_assets.sources.folders import KIND as LOOSE
from caption_assets.steps.plan import Recipe
from caption_assets.store.accounting import tally_of
from caption_assets.store.snapshot import Snapshot


@dataclass(frozen=True)
class Difference:
    """What changed between two revisions, and what captioning the later one can cost."""

    added: dict[str, int | None]
    changed: dict[str, int | None]
    removed: dict[str, int | None]
    """Each maps a picture's or a shard's path to its number of rows, where that is known."""
    recipe_changed: bool
    missing: int
    most_calls: int
    """Before reuse. It leaves out retries of rejected replies, and a verify stage's questions."""
    cost: float | None
    """An estimate in US dollars, before reuse and with retries."""
    cost_unknown_because: str | None


def compare(before: Snapshot, after: Snapshot) -> Difference:
    gone, new = dict(_only_in(before, after)), dict(_only_in(after, before))
    missing = tally_of(after).missing
    cost, cause = None, None
    try:
        cost = round(missing * cost_a_row(after), 10) if missing else 0.0
    except NoEstimate as error:
        cause = str(error)
    return Difference(
        added={path: rows for path, rows in new.items() if path not in gone},
        changed={path: rows for path, rows in new.items() if path in gone},
        removed={path: rows for path, rows in gone.items() if path not in new},
        recipe_changed=before.manifest.recipe_id != after.manifest.recipe_id,
        missing=missing,
        most_calls=missing * _most_calls_a_row(after.recipe),
        cost=cost,
        cost_unknown_because=cause,
    )


def gone_since_listed(snapshot: Snapshot) -> list[str]:
    """The listed files that the source has since removed or changed. Nothing is written."""
    dataset, manifest = snapshot.dataset.store.dataset(snapshot.name), snapshot.manifest
    dataset.blobs.keep_in_memory()
    now = Snapshot(dataset, draft(dataset, manifest.settings, manifest, lambda _: None))
    return [path for path, _ in _only_in(snapshot, now)]


def _most_calls_a_row(recipe: Recipe) -> int:
    rounds = {
        s.revises: s.settings.attempts for s in recipe.stages if s.settings.on_fail == "retry"
    }
    return sum(
        stage.output_count * stage.settings.best_of * rounds.get(stage, 1)
        for stage in recipe.chat_stages
        if not stage.is_judge
    )


def _only_in(snapshot: Snapshot, other: Snapshot) -> Iterator[tuple[str, int | None]]:
    others = {shard.id: shard for shard in other.shards}
    for shard in snapshot.shards:
        twin = others.get(shard.id)
        if shard.kind != LOOSE:
            if twin is None:
                yield shard.path, shard.rows
        elif rows := sorted(_live(shard) - (_live(twin) if twin else set())):
            with closing(open_rows(snapshot, shard)) as reader:
                yield from ((row.key, 1) for row in reader.read(rows, pictures=False))


def _live(shard: Shard) -> set[int]:
    return set(range(shard.rows or 0)) - set(shard.removed)
