"""Finds the rows whose sidecar has changed, and whose caption therefore came from an old prompt."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

import msgspec
import xxhash

from caption_assets.intake.evidence import read_marks, write_marks
from caption_assets.sources import names
from caption_assets.sources.base import Shard
from caption_assets.sources.folders import KIND as LOOSE
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.shards import open_shard
from caption_assets.store.earlier import awaiting_redo, superseded
from caption_assets.store.edits import failed_by_model, reopened
from caption_assets.store.records import Record
from caption_assets.store.snapshot import Snapshot


def follow_sidecars(snapshot: Snapshot, notify: Callable[[str], None]) -> None:
    """Make missing each row whose prompt would now get other text. Reuse spares its other prompts.

    Each sidecar of a remote folder costs a request, so only new versions of those are read.
    """
    if not snapshot.recipe.may_read("txt"):
        return
    storage, path = snapshot.dataset.storage, f"manifests/sidecars-{snapshot.manifest.recipe_id}"
    marks = _marks_by_stem(snapshot.remote_sidecars or ())
    stems = None
    if snapshot.manifest.listing.is_remote:
        seen = read_marks(storage, path)
        stems = {stem for stem, mark in marks.items() if mark not in seen}
        if not stems:
            return
    keys: list[str] = []
    for shard in (shard for shard in snapshot.shards if shard.kind == LOOSE):
        for records in _with_other_text(snapshot, shard, stems):
            if asked := [r for r in records if r.status == "captioned" or failed_by_model(r)]:
                snapshot.results.commit([_to_caption_again(record) for record in asked])
                keys += [record.key for record in asked]
    if marks:
        write_marks(storage, path, set(marks.values()))
    if keys:
        notify(f"To caption again, as a prompt reads their changed sidecars: {names.some(keys)}.")


def _marks_by_stem(sidecars: Iterable[SourceFile]) -> dict[str, int]:
    """One mark covers all of a picture's sidecars, since deleting one puts another in force."""
    versions = defaultdict(list)
    for file in sidecars:
        # Both `a.txt` and `a.jpg.txt` belong to `a.jpg`.
        for stem in {_stem(file.path), _stem(names.stem(file.path))}:
            versions[stem].append(f"{file.version}/{file.path}")
    return {
        stem: xxhash.xxh3_64_intdigest("\0".join(sorted(own)).encode())
        for stem, own in versions.items()
    }


def _to_caption_again(record: Record) -> Record:
    """Its outputs stay for reuse, and its caption for the case that the new prompt fails."""
    outputs = (*superseded(record), *awaiting_redo(record))
    return reopened(record, "sidecar_changed", outputs=outputs)


def _stem(path: str) -> str:
    """Less its folder, since a pair's sidecar may lie beside either of its pictures."""
    return names.stem(path).rpartition("/")[2].casefold()


def _with_other_text(
    snapshot: Snapshot, shard: Shard, stems: set[str] | None
) -> Iterator[list[Record]]:
    """By chunk. An export or a deleted sidecar must cost no model call, so neither counts."""
    dataset, listing, results = snapshot.dataset, snapshot.manifest.listing, snapshot.results
    with closing(open_shard(snapshot.settings.source, listing, shard, dataset.blobs)) as reader:
        for chunk, files in snapshot.stored(snapshot.chunks([shard])):
            table = results.table(chunk, ["key", "metadata"], files)
            if stems is not None and len(table):
                table = table.filter([_stem(key) in stems for key in table["key"].to_pylist()])
            rows = reader.read(table["row"].to_pylist(), pictures=False)
            changed = {
                row.index
                for row, recorded in zip(rows, table["metadata"].to_pylist(), strict=True)
                if isinstance(text := row.metadata["txt"], str)
                and text != msgspec.json.decode(recorded).get("txt")
                and not dataset.sidecars.is_ours(text)
            }
            if changed:
                yield [record for record in results.records(chunk) if record.row in changed]
