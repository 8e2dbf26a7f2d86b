"""A dataset's other recipes: how they differ, and what they made of the same pictures."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from caption_assets.review.gallery.rows import RowName
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import ChunkTable, Entry, ResultsTable


def other_recipes(snapshot: Snapshot) -> dict[str, Snapshot]:
    """The last snapshot of each other recipe that has results, newest first."""
    dataset = snapshot.dataset
    wanted = set(dataset.storage.folders("results")) - {snapshot.manifest.recipe_id}
    found: dict[str, Snapshot] = {}
    for number in reversed(dataset.manifest_numbers()):
        if len(found) == len(wanted):
            break
        manifest = dataset.manifest(number)
        if manifest.recipe_id in wanted - found.keys():
            found[manifest.recipe_id] = Snapshot(dataset, manifest)
    return found


def legend(snapshot: Snapshot, shown: Snapshot) -> dict[str, Any]:
    """`differences` has each setting's name, its value in `shown`, and its value here."""
    last = snapshot.recipe.caption_stage.settings
    ours, theirs = _settings(shown), _settings(snapshot)
    return {
        "id": snapshot.manifest.recipe_id,
        "model": last.model,
        "prompts": last.prompts,
        "differences": [
            (name, ours.get(name), theirs.get(name))
            for name in ours | theirs
            if ours.get(name) != theirs.get(name)
        ],
    }


def _settings(snapshot: Snapshot) -> dict[str, str]:
    """All but the caption's model and prompts, which a legend always shows."""
    recipe = snapshot.recipe
    values: dict[str, Any] = {"pictures": snapshot.settings.pictures.model_dump(mode="json")}
    for stage in recipe.stages:
        own = stage.settings.model_dump(mode="json", exclude={"endpoints", "model_folders"})
        if stage is recipe.caption_stage:
            values |= {k: v for k, v in own.items() if v and k not in ("model", "prompts")}
        else:
            values[f"stage {stage.name}"] = own
    return {name.removeprefix("sampling."): text for name, text in _flattened(values)}


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield prefix + name, text


def tables_in(other: Snapshot, shown: Snapshot, entries: Sequence[Entry]) -> Iterator[ChunkTable]:
    """Where `other` may have these rows: in their own chunks, then in shards that only it has."""
    own = {(entry.chunk.shard.id, entry.chunk.number) for entry in entries}
    known = {shard.id for shard in shown.shards}
    chunks, results = list(other.chunks()), ResultsTable(other, {})
    yield from results.chunks(c for c in chunks if (c.shard.id, c.number) in own)
    yield from results.chunks(c for c in chunks if c.shard.id not in known)


def counterparts(other: Snapshot, shown: Snapshot, entries: Sequence[Entry]) -> list[Entry | None]:
    """For each row, that of `other` with the same pictures. A row with none goes by its place."""
    names = [RowName.of(entry) for entry in entries]
    wanted = {name.content for name in names}
    by_name: dict[RowName, Entry] = {}
    by_content: dict[str, Entry] = {}
    for table in tables_in(other, shown, entries):
        same = table.rows[[content in wanted for content in table.table["content"].to_pylist()]]
        in_place = [name.row for name in names if name.shard == table.chunk.shard.id]
        for found in table.entries([*same, *in_place]):
            name = RowName.of(found)
            by_name[name] = found
            if found.record.pictures:
                by_content.setdefault(name.content, found)
        if all(name in by_name or name.content in by_content for name in names):
            break
    by_place = {name[:2]: found for name, found in by_name.items()}

    def counterpart(entry: Entry, name: RowName) -> Entry | None:
        if found := by_name.get(name) or by_content.get(name.content):
            return found
        found = by_place.get(name[:2])
        return None if found and found.record.pictures and entry.record.pictures else found

    return list(map(counterpart, entries, names))
