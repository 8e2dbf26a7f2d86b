"""One recipe's results: listing, reading the winning records, committing parts, and sealing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from caption_assets.errors import StoreError
from caption_assets.store import result_files
from caption_assets.store.change_token import note_change
from caption_assets.store.chunks import Chunk
from caption_assets.store.local_storage import LocalStorage
from caption_assets.store.result_files import (
    NAME,
    PARTS,
    SEALED,
    SEALED_FOLDER,
    ResultFile,
    folders_with,
    sealed_folder,
)
from caption_assets.store.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa

    from caption_assets.store.records import Record

_DECIDING = ("row", "generation", "status")
"""The columns that decide whether a record is wanted, and which of a row's records wins."""


class Results:
    """The result files of one recipe, which it lists, reads and writes."""

    def __init__(self, storage: Storage, recipe_id: str) -> None:
        self.storage = storage
        self.recipe_id = recipe_id
        self.folder = f"results/{recipe_id}"

    @classmethod
    def of_all_recipes(cls, storage: Storage) -> list["Results"]:
        return [cls(storage, recipe_id) for recipe_id in sorted(storage.folders("results"))]

    def shard_ids(self) -> list[str]:
        return self.storage.folders(self.folder)

    def files(self) -> dict[str, list[ResultFile]]:
        """All of them, by shard id."""
        ids = sorted(self.shard_ids())
        return dict(zip(ids, self._each_shard(self._shard_files, ids), strict=True))

    def files_by_chunk(self, chunks: Sequence[Chunk], size: int) -> list[list[ResultFile]]:
        """The files that overlap each of `chunks`, from one listing."""
        by_shard: dict[str, list[Chunk]] = defaultdict(list)
        for chunk in chunks:
            by_shard[chunk.shard.id].append(chunk)

        def list_shard(shard_id: str) -> list[ResultFile]:
            ranges = ((chunk.start, chunk.stop) for chunk in by_shard[shard_id])
            return self._list(shard_id, folders_with(ranges))

        ids = list(by_shard.keys() & self.shard_ids() if len(by_shard) > 1 else by_shard)
        found: dict[str, dict[int, list[ResultFile]]] = defaultdict(lambda: defaultdict(list))
        for shard_id, files in zip(ids, self._each_shard(list_shard, ids), strict=True):
            for file in files:
                for number in range(file.start // size, (file.stop - 1) // size + 1):
                    found[shard_id][number].append(file)
        return [found[chunk.shard.id][chunk.number] for chunk in chunks]

    def chunk_files(self, chunk: Chunk) -> list[ResultFile]:
        return self.overlapping(chunk.shard.id, chunk.start, chunk.stop)

    def overlapping(self, shard_id: str, start: int, stop: int) -> list[ResultFile]:
        def overlaps(name: str) -> bool:
            match = NAME.fullmatch(name)
            return bool(match and int(match[1]) < stop and int(match[2]) >= start)

        return self._list(shard_id, folders_with([(start, stop)]), overlaps)

    def _shard_files(self, shard_id: str) -> list[ResultFile]:
        parts = self._list(shard_id, [PARTS])
        folders = self.storage.folders(f"{self.folder}/{shard_id}")
        return parts + self._list(shard_id, filter(SEALED_FOLDER.fullmatch, folders))

    def _list(
        self, shard_id: str, folders: Iterable[str], keep: Callable[[str], object] = NAME.fullmatch
    ) -> list[ResultFile]:
        paths = (f"{self.folder}/{shard_id}/{folder}" for folder in folders)
        return [
            ResultFile.listed(path, entry)
            for path in paths
            for entry in self.storage.files(path, keep)
        ]

    def _each_shard(
        self, listing: Callable[[str], list[ResultFile]], ids: Sequence[str]
    ) -> Iterable[list[ResultFile]]:
        # On a local disk, threads would only pass the GIL back and forth at every file.
        return (map if isinstance(self.storage, LocalStorage) else self.storage.map)(listing, ids)

    def load(self, file: ResultFile, columns: Sequence[str] | None = None) -> "pa.Table | None":
        """The file's records. A damaged file gives None and is set aside, so that counts which
        were cached before the damage no longer hold, and the next run mends it."""
        data = self.storage.read(file.path)
        # A second read tells damage on the disk from damage on the way here.
        if file.holds(data) or file.holds(data := self.storage.read(file.path)):
            return result_files.decode(data, columns)
        with suppress(StoreError):  # A store that cannot be written can still be read.
            self.set_aside(file)
        return None

    def every_record(self) -> Iterator["Record"]:
        """Of every file, including records that have lost to others and rows that are gone."""
        from caption_assets.store.records import from_table

        for file in (file for files in self.files().values() for file in files):
            with suppress(FileNotFoundError):  # A live run has sealed it.
                if (table := self.load(file)) is not None:
                    yield from from_table(table)

    def table(
        self,
        chunk: Chunk,
        columns: Sequence[str] | None = None,
        files: list[ResultFile] | None = None,
    ) -> "pa.Table":
        """The winning record of each wanted row that has one, in row order.

        It has `row`, `generation` and `status` besides `columns`. `files` spares a listing.
        A damaged file's records are left out.
        """
        return self.table_and_damage(chunk, _with_deciding(columns), files)[0]

    def table_and_damage(
        self, chunk: Chunk, columns: Sequence[str] | None, files: list[ResultFile] | None
    ) -> tuple["pa.Table", tuple[str, ...]]:
        """The same, with the paths of the damaged files. Only `columns` are sure to be there."""
        from caption_assets.store.records import SCHEMA

        names = SCHEMA.names if columns is None else columns
        loaded = self._load_all(chunk, names, files)
        if sound := [table for table in loaded.values() if table is not None]:
            table = winners(sound)
        else:
            whole = dict.fromkeys(name.partition(".")[0] for name in names)  # Of nested fields.
            table = SCHEMA.empty_table().select(list(whole))
        if sound and not _all_wanted(loaded, chunk):
            table = table.filter(np.isin(table["row"].to_numpy(), chunk.wanted()))
        return table, tuple(file.path for file in loaded if loaded[file] is None)

    def records(self, chunk: Chunk, files: list[ResultFile] | None = None) -> list["Record"]:
        from caption_assets.store.records import from_table

        return from_table(self.table(chunk, files=files))

    def _load_all(
        self, chunk: Chunk, columns: Sequence[str] | None, files: list[ResultFile] | None
    ) -> dict[ResultFile, "pa.Table | None"]:
        while True:
            listed = sorted(self.chunk_files(chunk) if files is None else files)
            nothing_to_decide = len(listed) == 1 and _all_wanted(listed, chunk)
            names = columns if nothing_to_decide else _with_deciding(columns)
            try:
                return {file: self.load(file, names) for file in listed}
            except FileNotFoundError:
                files = None  # It was sealed meanwhile, so its rows are in a newer file.

    def commit(self, records: Sequence["Record"]) -> str:
        """Store records of one shard as a part, tell the sensors, and return its path."""
        path = self.write_part(records)
        note_change(self.storage)
        return path

    def write_part(self, records: Sequence["Record"]) -> str:
        """As `commit`, for a writer of many parts, which calls `note_change` once at its end."""
        from caption_assets.store.records import to_table

        table = winners([to_table(records)], force=True)
        rows = table["row"]
        return self.write(records[0].shard, PARTS, table, rows[0].as_py(), rows[-1].as_py() + 1)

    def seal(self, chunk: Chunk, records: Sequence["Record"] = ()) -> str | None:
        """Merge `records` and the files inside the chunk into one file, and return its path."""
        from caption_assets.store.records import to_table

        inside = [file for file in self.chunk_files(chunk) if _inside(file, chunk)]
        loaded = self._load_all(chunk, None, inside)
        sound = {f: table for f, table in loaded.items() if table is not None and _inside(f, chunk)}
        tables = [*sound.values(), *([to_table(records)] if records else [])]
        path = None
        if tables:
            table = winners(tables, force=True)
            path = self.write(chunk.shard.id, SEALED, table, chunk.start, chunk.stop)
            self.storage.delete(file.path for file in sound if file.path != path)
        return path

    def write(self, shard_id: str, tier: str, table: "pa.Table", start: int, stop: int) -> str:
        name, data = result_files.encode(table, start, stop)
        folder = sealed_folder(start, stop) if tier == SEALED else tier
        path = f"{self.folder}/{shard_id}/{folder}/{name}"
        self.storage.write(path, data)
        return path

    def set_aside(self, file: ResultFile) -> None:
        """Move a damaged file to `damaged/`, where a person may yet salvage it."""
        if (data := self.storage.read_if_present(file.path)) is None:
            return
        self.storage.write(f"damaged/{file.path.removeprefix('results/')}", data)
        self.storage.delete([file.path])
        note_change(self.storage)


def winners(tables: Sequence["pa.Table"], *, force: bool = False) -> "pa.Table":
    """One record for each row, in row order: the highest generation, then the best status, then
    the one from the later table. A stored file is like that already, unless `force` says not."""
    if len(tables) == 1 and not force:
        return tables[0]
    import pyarrow as pa
    import pyarrow.compute as pc

    from caption_assets.store.records import STATUS_ORDER

    table = pa.concat_tables(tables)
    rows = table["row"].to_numpy()
    status = pc.index_in(table["status"], value_set=pa.array(STATUS_ORDER)).to_numpy()
    order = np.lexsort((status, table["generation"].to_numpy(), rows))
    is_last = np.diff(rows[order], append=-1) != 0
    return table.take(order[is_last])


def _with_deciding(columns: Sequence[str] | None) -> list[str] | None:
    return None if columns is None else list(dict.fromkeys([*columns, *_DECIDING]))


def _all_wanted(files: Iterable[ResultFile], chunk: Chunk) -> bool:
    """Whether the chunk wants every row that these files can hold."""
    return not chunk.left_out and all(_inside(file, chunk) for file in files)


def _inside(file: ResultFile, chunk: Chunk) -> bool:
    return chunk.start <= file.start and file.stop <= chunk.stop
