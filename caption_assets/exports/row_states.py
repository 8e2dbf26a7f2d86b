"""What has become of the rows that an export did not write, which decides if their files stay."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property

import numpy as np

from caption_assets.errors import SourceError
from caption_assets.intake.reading import Cursor
from caption_assets.sources import folders
from caption_assets.sources.clips.spans import span_key
from caption_assets.sources.folders import batches
from caption_assets.store.chunks import Chunk
from caption_assets.store.edits import Edits
from caption_assets.store.left_out import Copies, LeftOut
from caption_assets.store.records import content_hash
from caption_assets.store.sidecars import mark, text_mark
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import entries

_MOST_KEYS_TO_READ = 1_000_000


class RowStates:
    """One pass over the dataset's rows. Pictures and keys are given as their ledger `mark`s."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.pictures: set[int] = set()
        """Of the rows that have a caption or may get one: each content hash, and each file's."""
        self.captioned: set[int] = set()
        self.unwanted: set[int] = set()
        """Of placeholders, and of the rows that a `when` kept from their caption."""
        self.picture_of_file: dict[int, int] = {}
        """For rows of several pictures: from the first of them to the row's content hash."""
        self.picture_of_key: dict[int, int] = {}
        self.edits: dict[int, int] = {}
        """The `text_mark` of each edit in force, by the row's first picture."""
        self.left_out: set[tuple[int, int]] = set()
        """The picture and key of each row that a person has left out of exports."""
        self.wanted: set[int] = set()
        """The pictures of all the other rows."""
        left_out = LeftOut(Edits(snapshot.dataset.storage).state().left_out, Copies(snapshot))
        self._unhashed: set[int] = set()
        self._recorded: dict[tuple[str, int], list[int]] = {}
        for entry in entries(snapshot):
            record, chunk = entry.record, entry.chunk
            self._recorded.setdefault((chunk.shard.id, chunk.number), []).append(record.row)
            picture = mark(content_hash(record.pictures))
            if record.reason == "placeholder" or record.status == "skipped":
                self.unwanted.add(picture)
            elif not record.pictures:
                self._unhashed.add(mark(record.key))
            else:
                self.pictures |= {picture, mark(record.pictures[0].sha256)}
                self.picture_of_key[mark(record.key)] = picture
            if left_out.has(record):
                self.left_out.add((picture, mark(record.key)))
            elif left_out.marks:
                self.wanted.add(picture)
            if len(record.pictures) > 1:
                self.picture_of_file[mark(record.pictures[0].sha256)] = picture
            if entry.captions:
                self.captioned.add(picture)
            if entry.edit is not None and record.pictures:
                self.edits[mark(record.pictures[0].sha256)] = text_mark(entry.edit)

    def is_left_out(self, picture: int, key: int) -> bool:
        """Whether a person has left out that row, or every row of that picture."""
        return (picture, key) in self.left_out or picture in self._wholly_left_out

    @cached_property
    def _wholly_left_out(self) -> set[int]:
        return {picture for picture, _ in self.left_out} - self.wanted

    def may_be_waiting(self, key: int) -> bool:
        """Whether a row of that key is in the dataset, but its picture has not been read."""
        if key in self._unhashed:
            return True
        if key in self.picture_of_key:
            return False
        return self._waiting is None or key in self._waiting

    @cached_property
    def _waiting(self) -> set[int] | None:
        """The keys of the rows that have no record. None if they cannot be had cheaply."""
        snapshot, absent = self._snapshot, []
        if snapshot.uncounted():
            return None
        room = _MOST_KEYS_TO_READ
        for chunk in snapshot.chunks():
            recorded = self._recorded.get((chunk.shard.id, chunk.number), [])
            if rows := np.setdiff1d(chunk.wanted(), recorded).tolist():
                absent.append((chunk, rows))
                room -= len(rows)
                is_remote = snapshot.manifest.listing.is_remote
                if room < 0 or (is_remote and chunk.shard.kind != folders.KIND):
                    return None
        with suppress(SourceError):
            return set(map(mark, self._keys(absent)))
        return None

    def _keys(self, absent: list[tuple[Chunk, list[int]]]) -> Iterator[str]:
        shard_id, listed = "", []
        with closing(Cursor(self._snapshot)) as cursor:
            for chunk, rows in absent:
                if chunk.shard.kind != folders.KIND:
                    yield from (row.key for row in cursor.read(chunk.shard, rows, pictures=False))
                    continue
                if chunk.shard.id != shard_id:
                    shard_id = chunk.shard.id
                    listed = batches.load(chunk.shard, self._snapshot.dataset.blobs)
                yield from (span_key(listed[n].pictures[0].path, listed[n].part) for n in rows)
