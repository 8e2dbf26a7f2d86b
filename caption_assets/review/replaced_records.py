"""The records that a `redo` replaces. They are kept, so that the old captions can be put back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from caption_assets.store import result_files
from caption_assets.store.chunks import Chunk
from caption_assets.store.edits import REPLACED_RECORDS
from caption_assets.store.records import Record, content_hashes, to_table
from caption_assets.store.result_files import NAME, ResultFile
from caption_assets.store.revision import Revision
from caption_assets.store.table import Entry


def keep_replaced(revision: Revision, redo: int, chunk: Chunk, records: Sequence[Record]) -> None:
    name, data = result_files.encode(to_table(records), chunk.start, chunk.stop)
    revision.dataset.storage.write(f"{_folder(revision, redo)}/{chunk.shard.id}/{name}", data)


def has_replaced(revision: Revision, redo: int) -> bool:
    return bool(revision.dataset.storage.folders(_folder(revision, redo)))


def replaced_tables(revision: Revision, redo: int) -> Iterator[pa.Table]:
    """Those of the recipe in force, a chunk at a time."""
    for shard_id in revision.dataset.storage.folders(_folder(revision, redo)):
        for file in _files(revision, redo, shard_id):
            if (table := revision.results.load(file)) is not None:
                yield table


def replaced_record(revision: Revision, redo: int, entry: Entry) -> pa.Table | None:
    """The row's own, as a table of one row, if it had the same pictures then."""
    record = entry.record
    for file in _files(revision, redo, record.shard):
        with suppress(FileNotFoundError):
            if file.start <= record.row < file.stop and (table := revision.results.load(file)):
                table = table.filter(pc.equal(table["row"], record.row))
                now = content_hashes(to_table([record])["pictures"])
                if len(table) and content_hashes(table["pictures"]) == now:
                    return table
    return None


def _files(revision: Revision, redo: int, shard_id: str) -> list[ResultFile]:
    folder = f"{_folder(revision, redo)}/{shard_id}"
    listed = revision.dataset.storage.files(folder, NAME.fullmatch)
    return [ResultFile.listed(folder, entry) for entry in listed]


def _folder(revision: Revision, redo: int) -> str:
    return f"{REPLACED_RECORDS}/{revision.manifest.recipe_id}/{redo}"
