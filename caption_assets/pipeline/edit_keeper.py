"""Keeps a person's edit with its row when the picture is cropped, saved again or out of reach."""

import asyncio
import posixpath
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from caption_assets.media.image import Prepared
from caption_assets.pipeline.records import RowWork
from caption_assets.sources.folders import KIND as LOOSE
from caption_assets.store.chunks import Chunk
from caption_assets.store.edits import (
    REVIEW_EDIT,
    EditBatch,
    Edits,
    address,
    captioned_by_hand,
    failed_by_model,
    load_likenesses,
    save_batch,
    save_likenesses,
)
from caption_assets.store.records import Record, content_hash
from caption_assets.store.results import Results
from caption_assets.store.snapshot import Snapshot


def address_in(chunk: Chunk, record: Record) -> str:
    return address(record, None if chunk.shard.kind == LOOSE else chunk.place.name)


class EditKeeper:
    """Carries people's edits over to new versions of their pictures.

    Called from the event loop, except that making one reads the store and blocks.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._storage = snapshot.dataset.storage
        self._edits = Edits(self._storage)
        locate_edits(snapshot, self._edits)
        self._state = self._edits.state()
        # `a.png` may have been saved again as `a.jpg`.
        self._by_stem = {_stem(place): content for place, content in self._state.addresses.items()}
        self._unsaved = EditBatch(captions={})
        self._saving = asyncio.Lock()

    @property
    def has_edits(self) -> bool:
        return bool(self._state.captions)

    def is_edited(self, record: Record) -> bool:
        return self.has_edits and content_hash(record.pictures) in self._state.captions

    async def carry_over(self, work: RowWork) -> None:
        """Give pictures that are new to the dataset the edit of their earlier version, if any."""
        if (chunk := work.chunk) is None:
            return
        row = work.unfinished()
        state, place, content = self._state, address_in(chunk, row), content_hash(row.pictures)
        earlier = state.addresses.get(place) or self._by_stem.get(_stem(place))
        if earlier not in state.captions or content in state.captions or content in state.withdrawn:
            return
        assert earlier
        pictures = await work.media.stills()
        is_same_file = chunk.shard.kind == LOOSE and place in state.addresses
        if await asyncio.to_thread(self._is_a_version, earlier, content, pictures, is_same_file):
            latest = await asyncio.to_thread(self._edits.in_force)
            if earlier in latest and content not in latest:
                await self._inherit(place, row, earlier, latest[earlier])

    async def _inherit(self, place: str, row: Record, earlier: str, caption: str) -> None:
        content = content_hash(row.pictures)
        self._unsaved.captions[content] = caption
        self._unsaved.inherited[content] = earlier
        self._unsaved.keys[content] = row.key
        self._unsaved.addresses[place] = content
        await self._save()

    def _is_a_version(
        self, earlier: str, content: str, pictures: Sequence[Prepared], is_same_file: bool
    ) -> bool:
        from caption_assets.media.image.likeness import Likeness

        then, now = load_likenesses(self._storage, earlier), list(map(Likeness.of, pictures))
        # With nothing to compare, a file's name is some evidence. A URL or a row number is none.
        alike = is_same_file
        if then is not None:
            alike = len(then) == len(now) and all(map(Likeness.resembles, then, now))
        if alike:
            save_likenesses(self._storage, content, now)
        return alike

    async def applied(self, chunk: Chunk, record: Record) -> Record:
        """The record as its edit leaves it. An edit captions a row that nothing else does."""
        if failed_by_model(record):
            self._state = await asyncio.to_thread(self._edits.state)
        if not (self.has_edits and record.pictures):
            return record
        content = content_hash(record.pictures)
        is_edited = content in self._state.captions
        place = address_in(chunk, record)
        if is_edited and (later := self._rewritten_version(place, content)):
            await self._inherit(place, record, later, self._state.captions[later])
        elif self._state.addresses.get(place) != (content if is_edited else None):
            self._unsaved.addresses[place] = content if is_edited else None
            await self._save()
        if content in self._state.to_review:
            record = replace(record, flags=tuple(sorted({*record.flags, REVIEW_EDIT})))
        return captioned_by_hand(record) if is_edited and failed_by_model(record) else record

    def _rewritten_version(self, place: str, content: str) -> str | None:
        """A crop can be undone after its edit was improved, and the newer words must then win."""
        state, other = self._state, self._state.addresses.get(place, content)
        is_version = state.first_version(other) == state.first_version(content)
        differs = state.captions.get(other) not in (None, state.captions[content])
        is_newer = is_version and differs and state.times[other] > state.times[content]
        return other if is_newer else None

    async def _save(self) -> None:
        """Rows that wait here together share one file."""
        async with self._saving:
            batch, self._unsaved = self._unsaved, EditBatch(captions={})
            if batch.addresses:
                await asyncio.to_thread(save_batch, self._storage, batch)
                self._state = await asyncio.to_thread(self._edits.state)


def _stem(place: str) -> str:
    return posixpath.splitext(place)[0]


def locate_edits(snapshot: Snapshot, edits: Edits) -> None:
    """Migrates edits that were stored with only a hash, by finding their pictures' last rows."""
    state = edits.state()
    if not (unlocated := state.captions.keys() - state.keys.keys()):
        return
    found = [r for r in _every_record(snapshot) if content_hash(r.pictures) in unlocated]
    found.sort(key=lambda record: record.time)
    keys = dict.fromkeys(unlocated, "") | {content_hash(r.pictures): r.key for r in found}
    latest = {record.key: record for record in found}
    for record in _every_record(snapshot):
        if record.key in latest and record.pictures and record.time > latest[record.key].time:
            latest[record.key] = record
    addresses: dict[str, str | None] = {}
    if all(shard.kind == LOOSE for shard in snapshot.shards):
        contents = {key: content_hash(record.pictures) for key, record in latest.items()}
        addresses = {key: content for key, content in contents.items() if content in unlocated}
    save_batch(snapshot.dataset.storage, EditBatch(captions={}, keys=keys, addresses=addresses))


def _every_record(snapshot: Snapshot) -> Iterator[Record]:
    for results in Results.of_all_recipes(snapshot.dataset.storage):
        yield from results.every_record()
