"""The records that a `redo` replaces. They are kept, so that the old captions can be put back."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from caption_assets.review.current import Current
from caption_assets.steps.plan import Recipe
from caption_assets.store import result_files
from caption_assets.store.chunks import Chunk
from caption_assets.store.edits import REPLACED_RECORDS
from caption_assets.store.records import Record, content_hash, content_hashes, from_table, to_table
from caption_assets.store.result_files import NAME, ResultFile
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

_FILES_SEARCHED = 100
"""For the history of a row that has moved, which a page waits for."""


def keep_replaced(snapshot: Snapshot, redo: int, chunk: Chunk, records: Sequence[Record]) -> None:
    name, data = result_files.encode(to_table(records), chunk.start, chunk.stop)
    snapshot.dataset.storage.write(f"{_folder(snapshot, redo)}/{chunk.shard.id}/{name}", data)


def replaced_tables(snapshot: Snapshot, redo: int) -> Iterator[pa.Table]:
    """Those of the recipe in force, a chunk at a time."""
    for shard_id in snapshot.dataset.storage.folders(_folder(snapshot, redo)):
        for file in _files(snapshot, redo, shard_id):
            if (table := snapshot.results.load(file)) is not None:
                yield table


def replaced_pairs(now: Current, redo: int) -> Iterator[tuple[Chunk, list[tuple[Record, Record]]]]:
    """By chunk, each row's present record with the one that the redo replaced.

    A picture that has been renamed or re-sharded is found by its content, which reads every result.
    """
    snapshot, size = now.snapshot, now.snapshot.manifest.chunk_size
    chunks = {(chunk.shard.id, chunk.number): chunk for chunk in snapshot.chunks()}
    moved: dict[str, list[Record]] = {}
    for table in replaced_tables(snapshot, redo):
        before = {record.row: record for record in from_table(table)}
        shard_id = table["shard"][0].as_py()
        places = ((shard_id, at) for at in sorted({row // size for row in before}))
        for own in now.tables(chunks[place] for place in places if place in chunks):
            found = (
                one.record for one in own.entries(np.intersect1d(list(before), own.chunk.wanted()))
            )
            if same := [(r, before.pop(r.row)) for r in found if _shows(r, before[r.row])]:
                yield own.chunk, same
        for then in (record for record in before.values() if record.pictures):
            moved.setdefault(content_hash(then.pictures), []).append(then)
    for own in now.tables() if moved else ():
        rows = own.rows[np.array([content in moved for content in own.contents], bool)]
        same = []
        for record in (one.record for one in own.entries(np.intersect1d(rows, own.chunk.wanted()))):
            earlier = moved[content_hash(record.pictures)]
            if match := _moved_from(earlier, record, snapshot.recipe, redo):
                same.append((record, match))
        if same:
            yield own.chunk, same


def _shows(record: Record, then: Record) -> bool:
    return content_hash(record.pictures) == content_hash(then.pictures)


def _moved_from(earlier: list[Record], record: Record, recipe: Recipe, redo: int) -> Record | None:
    """One of a picture's earlier records at this row's place, if the redo's outputs came here."""
    then = next((one for one in earlier if _inputs(one, recipe) == _inputs(record, recipe)), None)
    if then is None or record.redo < redo:
        return None
    own = ("shard", "row", "key", "raw_key", "metadata", "pictures")
    return replace(then, **{name: getattr(record, name) for name in own})


def _inputs(record: Record, recipe: Recipe) -> dict[str, object]:
    """What the recipe may read of a row, besides its pictures."""
    folder = posixpath.dirname(record.key)
    columns = {"key": record.key, "folder": folder, "subject": folder} | json.loads(record.metadata)
    return {name: value for name, value in columns.items() if recipe.may_read(name)}


def replaced_record(snapshot: Snapshot, redo: int, entry: Entry) -> pa.Table | None:
    """The row's own, as a table of one row, if it had the same pictures then."""
    record = entry.record
    for file in _files(snapshot, redo, record.shard):
        with suppress(FileNotFoundError):
            if file.start <= record.row < file.stop and (table := snapshot.results.load(file)):
                table = table.filter(pc.equal(table["row"], record.row))
                now = content_hashes(to_table([record])["pictures"])
                if len(table) and content_hashes(table["pictures"]) == now:
                    return table
    may_have_moved = record.redo >= redo and record.pictures
    for table in islice(replaced_tables(snapshot, redo), _FILES_SEARCHED if may_have_moved else 0):
        if (content := content_hash(record.pictures)) in (had := content_hashes(table["pictures"])):
            return table.slice(had.index(content), 1)
    return None


def _files(snapshot: Snapshot, redo: int, shard_id: str) -> list[ResultFile]:
    folder = f"{_folder(snapshot, redo)}/{shard_id}"
    listed = snapshot.dataset.storage.files(folder, NAME.fullmatch)
    return [ResultFile.listed(folder, entry) for entry in listed]


def _folder(snapshot: Snapshot, redo: int) -> str:
    return f"{REPLACED_RECORDS}/{snapshot.manifest.recipe_id}/{redo}"
