"""`export --where`: the columns that its condition can name, and the rows that meet it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from typing import Any

from caption_assets.exports.column_names import free_names, stage_columns
from caption_assets.exports.templates import stage_texts
from caption_assets.sources.base import Row
from caption_assets.steps.base import Stage
from caption_assets.steps.text import count_words
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

_OWN_COLUMNS = (
    *("caption", "words", "characters", "flags", "edited"),
    *("width", "height", "status", "reason", "job_id"),
)


def matching(
    entries: Iterable[Entry],
    condition: str,
    snapshot: Snapshot,
    exported: Stage,
    texts_of: Callable[[Entry], list[str]],
) -> Iterator[Entry]:
    """`texts_of` gives a row's captions in this export, before they are shaped."""
    from caption_assets.sources.where import chosen

    measures = ["sharpness", "duplicate_of"] if snapshot.is_measured else []
    ours = [*_OWN_COLUMNS, *measures]
    stages = stage_columns(snapshot.recipe, exported, [*ours, "key"])
    renamed = free_names(snapshot.manifest.listing.columns, [*ours, *stages], "source_")
    # Parsing a stage's JSON costs time, so only those that the condition may name are parsed.
    used = {name: one for name, one in stages.items() if name.lower() in condition.lower()}

    def row(entry: Entry) -> Row:
        values = {renamed.get(name, name): value for name, value in entry.metadata.items()}
        values |= {name: one.value(stage_texts(entry, one)) for name, one in used.items()}
        values |= {name: getattr(entry, name) for name in measures}
        values |= _own_values(entry, next(iter(texts_of(entry)), None))
        return Row(0, entry.record.key, metadata=values)

    waiting, asked = tee(entries)
    outcomes = chosen(condition, [*renamed.values(), *stages, *ours], map(row, asked))
    return (entry for (_, keep), entry in zip(outcomes, waiting, strict=True) if keep)


def _own_values(entry: Entry, caption: str | None) -> dict[str, Any]:
    record = entry.record
    picture = record.pictures[0] if record.pictures else None
    return {
        "caption": caption,
        "words": count_words(caption or ""),
        "characters": len(caption or ""),
        "flags": list(record.flags),
        "edited": entry.edit is not None,
        "width": picture and picture.width,
        "height": picture and picture.height,
        "status": record.status,
        "reason": record.reason,
        "job_id": entry.job_id,
    }
