"""A dataset's rows as they stand at one moment, with all that people have done to them."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from caption_assets.store.chunks import Chunk
from caption_assets.store.edits import EditBatch, Edits
from caption_assets.store.left_out import Copies, LeftOut
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import ChunkTable, ResultsTable


class Current:
    """Reads the edits once. A long-lived caller passes `follower` and `copies` to spare reads."""

    def __init__(
        self, snapshot: Snapshot, follower: Edits | None = None, copies: Copies | None = None
    ) -> None:
        self.snapshot = snapshot
        self.follower = follower or Edits(snapshot.dataset.storage)
        self.copies = copies or Copies(snapshot)
        self.edits = self.follower.state()
        self.left_out = LeftOut(self.edits.left_out, self.copies)

    @cached_property
    def results(self) -> ResultsTable:
        return ResultsTable(self.snapshot, self.edits.captions)

    def log(self, batch: EditBatch) -> int | None:
        """Save a change that holds whatever else has happened meanwhile, and give its number."""
        return self.follower.commit(lambda _: batch)

    def tables(self, chunks: Iterable[Chunk] | None = None) -> Iterator[ChunkTable]:
        return self.results.chunks(chunks)
