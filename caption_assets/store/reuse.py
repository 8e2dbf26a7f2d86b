"""What a run can reuse: its dataset's results, this host's latest replies, and others' results."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from caption_assets.errors import StoreError
from caption_assets.media.info import PictureInfo
from caption_assets.store.journal import Journal
from caption_assets.store.key_files import Keys
from caption_assets.store.key_index import KeyIndex
from caption_assets.store.keys import StoredRow
from caption_assets.store.lenders import Lender, find_lenders
from caption_assets.store.records import Output, content_hash
from caption_assets.store.row_reader import read_table
from caption_assets.store.snapshot import Snapshot

_RECENT_URLS = 20


class CachedOutput(NamedTuple):
    """An output that has been paid for."""

    output: Output
    pictures: tuple[PictureInfo, ...]
    redo: int
    time: datetime
    recipe_id: str


def outputs_among(
    rows: Iterable[StoredRow], content: str, fingerprints: Collection[str], prompt: str
) -> list[CachedOutput]:
    """The outputs that answer exactly this, and that no `redo` has superseded, newest first."""
    found = [
        CachedOutput(output, row.pictures, row.redo, row.time, row.recipe_id)
        for row in rows
        if content_hash(row.pictures) == content
        for output in row.outputs
        if output.fingerprint in fingerprints and output.prompt == prompt
    ]
    if len(found) < 2:
        return found
    redo = max(one.redo for one in found)
    return sorted((one for one in found if one.redo == redo), key=lambda one: one.time)[::-1]


def last_served(rows: Iterable[StoredRow], urls: Sequence[str]) -> tuple[PictureInfo, ...] | None:
    """What these URLs served when they were last fetched."""
    served = (row for row in rows if [picture.url for picture in row.pictures] == list(urls))
    last = max(served, key=lambda row: row.time, default=None)
    return last.pictures if last else None


class ReuseIndex:
    """The places where a run looks for paid outputs. Its methods block."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.journal = Journal(snapshot)
        self.own = KeyIndex(snapshot.dataset.storage)
        self.lenders: list[Lender] = []
        self.recent_urls: list[str] = []
        """Some that have worked."""
        self._snapshot = snapshot
        self._sealed: list[Keys] = []

    def catch_up(self, notify: Callable[[str], None], stopping: Callable[[], bool] = bool) -> None:
        """Make all that the store holds now findable, unless `stopping` cuts that short."""
        self.own.catch_up(notify, stopping)
        good = (p for row in self.own.last_links() for p in row.pictures if row.outputs or p.format)
        self.recent_urls = [picture.url for picture in good if picture.url][-_RECENT_URLS:]
        self._close_lenders()
        for lender in find_lenders(self._snapshot):
            try:
                lender.index.catch_up(notify, stopping)
                self.lenders.append(lender)
            except StoreError as error:
                lender.index.close()
                notify(f"Not reusing the captions of {lender.name}. {error}")

    def note_sealed(self, path: str) -> None:
        """Its keys go into the store at the next `save`."""
        if (table := read_table(self._snapshot.dataset.storage, path)) is not None:
            self._sealed.append(Keys.of_result_file(path, table))

    def save(self) -> None:
        sealed, self._sealed = self._sealed, []
        if sealed:
            with suppress(StoreError):  # The next run reads the files that it finds uncovered.
                self.own.add(sealed)
                marks = {m for keys in sealed for m in keys.entries[["key", "variant"]].tolist()}
                self.journal.trim(marks.__contains__)

    def close(self) -> None:
        self._close_lenders()
        self.own.close()
        self.journal.close()

    def _close_lenders(self) -> None:
        while self.lenders:
            self.lenders.pop().index.close()
