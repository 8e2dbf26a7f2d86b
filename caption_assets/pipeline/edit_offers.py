"""Tells of the edits that the store's other datasets have for this one's pictures.

They are offered and not applied, since a person may have written them for another purpose.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress

from caption_assets.engines.base import Notify
from caption_assets.errors import StoreError
from caption_assets.store.edits import Edits, load_edits
from caption_assets.store.lenders import other_datasets
from caption_assets.store.records import Record, content_hash
from caption_assets.store.snapshot import Snapshot


class EditOffers:
    """Make it and use it on the event loop. No row waits while it reads the edits."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._reading = asyncio.get_running_loop().run_in_executor(None, self._read)
        self._seen: dict[str, set[str]] = defaultdict(set)
        self._unchecked: list[str] = []

    def _read(self) -> dict[str, set[str]]:
        """By dataset: the pictures that it has edits of, and that this one has never had any of."""
        theirs = {}
        with suppress(StoreError):
            for dataset in other_datasets(self._snapshot):
                with suppress(StoreError, FileNotFoundError):
                    if edits := load_edits(dataset.storage):
                        theirs[dataset.name] = edits.keys()
            if theirs:
                own = Edits(self._snapshot.dataset.storage).state()
                return {n: set(theirs[n]) - own.captions.keys() - own.withdrawn for n in theirs}
        return {}

    def see(self, record: Record) -> None:
        if record.pictures and (not self._reading.done() or self._reading.result()):
            self._unchecked.append(content_hash(record.pictures))
        if self._unchecked and self._reading.done():
            self._check()

    def _check(self) -> None:
        for name, contents in self._reading.result().items():
            self._seen[name].update(contents.intersection(self._unchecked))
        self._unchecked.clear()

    async def tell(self, notify: Notify) -> None:
        await self._reading
        self._check()
        for name, contents in ((name, seen) for name, seen in self._seen.items() if seen):
            take = self._snapshot.dataset.command("edit", "--from", name)
            notify(
                f"The dataset {name} has a person's edit for {len(contents):,} of these pictures. "
                f"To take them: {take}"
            )
