"""People's corrections, by what the row shows. They stand outside every recipe and revision."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.errors import StoreError
from caption_assets.host import host_name
from caption_assets.store import series
from caption_assets.store.records import Record, content_hash
from caption_assets.store.sidecars import one_line
from caption_assets.store.storage import Storage

if TYPE_CHECKING:
    from caption_assets.media.image.likeness import Likeness
    from caption_assets.store.measures import MeasuredRow

BY_HAND = "by_hand"
"""The flag of a row that has no caption from the model, and is captioned by its edit alone."""
REVIEW_EDIT = "review_edit"
"""The flag of a row whose edit was written for an earlier version of its picture."""
NOT_WANTED = ("placeholder", "opted_out", "sha256_mismatch", "private_host")
"""Failures after which a row must not get a caption from anywhere else."""
REPLACED_RECORDS = "edits/redone"
"""The folder of the records that `redo` has replaced, which are kept so that it can be undone."""
TOOK_IN = "Took in"
"""Starts the `action` of a batch whose captions came from sidecars, or from another dataset."""
_FOLDER = "edits"
_LIKENESSES = "edits/likenesses"

T = TypeVar("T")


class PartialEdit(str):
    """An edit of only some of a row's several captions. The others stay the model's.

    As a string it is all that the person wrote, a caption to a line, so it can be listed, compared
    and carried over to a cropped picture like an edit that replaces every caption.
    """

    parts: dict[int, str]
    """By the position of the caption that each replaces, from 0."""

    @classmethod
    def of(cls, parts: Mapping[int, str]) -> "PartialEdit":
        ordered = dict(sorted(parts.items()))
        edit = cls("\n".join(ordered.values()))
        edit.parts = ordered
        return edit


def laid_over(edit: str | None, model_captions: Iterable[str]) -> dict[int, str]:
    """A row's captions by position. A part is kept even where the model has no such caption."""
    if edit is None:
        return dict(enumerate(model_captions))
    if isinstance(edit, PartialEdit):
        return dict(enumerate(model_captions)) | edit.parts
    return {0: edit}


class Exclusion(msgspec.Struct, frozen=True, omit_defaults=True):
    """A person's wish that a picture stay out of exports."""

    keys: tuple[str, ...]
    """Of the rows that were chosen."""
    kept: tuple[str, ...] = ()
    """Of exact copies that were not chosen, and are still exported."""


class EditBatch(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One file of `edits/`, and so one change. Pictures are named by `content_hash`."""

    time: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    captions: dict[str, str | None]
    """None withdraws an edit."""
    parts: dict[str, dict[int, str]] = {}
    """The parts of each caption that is a `PartialEdit`. Saving fills it in."""
    keys: dict[str, str] = {}
    """The key that each picture had, for listing an edit whose picture is gone."""
    addresses: dict[str, str | None] = {}
    """The edited picture that was seen at each `address`. None says that it has left."""
    inherited: dict[str, str] = {}
    """For each caption that was carried over, the earlier version that it was written for."""
    seen: dict[str, str] = {}
    """A digest of the model's captions that each edit was written over."""
    declined: dict[str, list[str]] = {}
    """Other texts that were offered for a picture at the same time, from copies of it."""
    action: str = ""
    """What a person did, in words."""
    undoes: int = 0
    """The number of the batch that this one takes back."""
    derived: list[str] = []
    """The pictures whose new caption is the model's but for a bulk change, such as a tag."""
    left_out: dict[str, Exclusion | None] = {}
    reviewed: dict[str, str | None] = {}
    """A digest of the model's captions when the row was marked. None takes a mark off."""
    dismissed: dict[str, str | None] = {}
    """The text of a person's sidecar that they have rejected, which an export may replace."""
    rules: dict[str, str | None] = {}
    """Only a note for the history. The rules in force are those of `store.replacements`."""
    redo: int = 0
    """The number of a `redo`, under which `REPLACED_RECORDS` has the records from before it."""


@dataclass
class EditState:
    """All the batches, laid over one another. Treat it as read-only."""

    captions: dict[str, str] = field(default_factory=dict)
    times: dict[str, datetime] = field(default_factory=dict)
    """When each was last saved."""
    withdrawn: set[str] = field(default_factory=set)
    keys: dict[str, str] = field(default_factory=dict)
    addresses: dict[str, str] = field(default_factory=dict)
    to_review: set[str] = field(default_factory=set)
    """Pictures whose caption was carried over, and has not been saved by a person since."""
    passed_on: set[str] = field(default_factory=set)
    """Pictures whose caption was carried over to a later version."""
    first_versions: dict[str, str] = field(default_factory=dict)
    """For each picture that has inherited a caption, the one that all its versions come from."""
    seen: dict[str, str] = field(default_factory=dict)
    replaced: set[tuple[str, str]] = field(default_factory=set)
    """Each picture with each edit of it that a later one has replaced, on one line."""
    declined: set[tuple[str, str]] = field(default_factory=set)
    derived: set[str] = field(default_factory=set)
    set_here: set[str] = field(default_factory=set)
    """Pictures whose caption was last set by a command or in the gallery, and not taken in."""
    left_out: dict[str, Exclusion] = field(default_factory=dict)
    reviewed: dict[str, str] = field(default_factory=dict)
    dismissed: dict[str, str] = field(default_factory=dict)
    batches: dict[int, EditBatch] = field(default_factory=dict)
    """By number, in order."""

    @property
    def number(self) -> int:
        return next(reversed(self.batches), 0)

    def is_rewritten(self, content: str | None) -> bool:
        """Whether a person wrote the caption, so that scores of the model's say nothing of it."""
        return content in self.captions and content not in self.derived

    def is_reviewed(self, content: str | None, model_captions: list[str]) -> bool:
        """A mark lapses when the row comes to show a new caption from the model."""
        if content is None or content not in self.reviewed:
            return False
        return content in self.captions or self.reviewed[content] == digest(model_captions)

    def has_dismissed(self, content: str, sidecar: str) -> bool:
        return content in self.dismissed and one_line(self.dismissed[content]) == one_line(sidecar)

    def first_version(self, content: str) -> str:
        return self.first_versions.get(content, content)

    def hides_newer(self, record: Record, model_captions: list[str]) -> bool:
        """Whether the model has captioned the row anew since a person wrote its edit."""
        content = content_hash(record.pictures) if self.captions else ""
        if content not in self.captions or model_captions in ([], [self.captions[content]]):
            return False
        if content in self.seen:
            return self.seen[content] != digest(model_captions)
        return self.times[content] < record.time

    def after(self, batches: Mapping[int, EditBatch]) -> "EditState":
        state = EditState(**{name: value.copy() for name, value in vars(self).items()})
        state.batches |= batches
        for batch in batches.values():
            rewritten = (c for c, text in batch.captions.items() if text and c in state.captions)
            state.replaced.update(
                (c, one_line(text))
                for c in rewritten
                for text in laid_over(state.captions[c], ()).values()
            )
            state.declined.update((c, text) for c in batch.declined for text in batch.declined[c])
            state.first_versions |= {c: state.first_version(e) for c, e in batch.inherited.items()}
            state.seen |= batch.seen
            _update(state.captions, batch.captions)
            state.captions |= {c: PartialEdit.of(parts) for c, parts in batch.parts.items()}
            _update(state.addresses, batch.addresses)
            state.withdrawn.update(name for name, text in batch.captions.items() if text is None)
            state.keys |= batch.keys
            state.times |= dict.fromkeys(batch.captions, batch.time)
            state.to_review.difference_update(batch.captions)
            state.to_review.update(batch.inherited)
            state.passed_on.difference_update(batch.captions)
            state.passed_on.update(batch.inherited.values())
            state.derived.difference_update(batch.captions)
            state.derived.update(batch.derived)
            state.set_here.difference_update(batch.captions)
            if batch.action and not batch.action.startswith(TOOK_IN):
                state.set_here.update(c for c, text in batch.captions.items() if text)
            _update(state.left_out, batch.left_out)
            _update(state.reviewed, batch.reviewed)
            _update(state.dismissed, batch.dismissed)
        return state


def _update(values: dict[str, T], changes: Mapping[str, T | None]) -> None:
    for name, value in changes.items():
        if value is None:
            values.pop(name, None)
        else:
            values[name] = value


class Edits:
    """Follows a dataset's edits, reading each file once. Any thread may ask."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._lock = threading.Lock()
        self._read: list[int] = []
        self._state = EditState()

    def in_force(self) -> dict[str, str]:
        return self.state().captions

    def state(self) -> EditState:
        """The file with the highest number wins, never the clock."""
        with self._lock:
            numbers = series.numbers(self._storage, _FOLDER)
            if numbers[: len(self._read)] != self._read:
                self._read, self._state = [], EditState()
            if new := numbers[len(self._read) :]:
                batches = {number: self._batch(number) for number in new}
                self._state, self._read = self._state.after(batches), numbers
            return self._state

    def commit(self, build: Callable[[EditState], EditBatch | None]) -> int | None:
        """Save `build(state)`, if it gives a batch, and return that batch's number.

        A writer that loses a race builds again, so no change is made over one that it did not see.
        """
        while (batch := build(state := self.state())) is not None:
            if self._storage.create(series.path(_FOLDER, state.number + 1), _encoded(batch)):
                return state.number + 1
        return None

    def _batch(self, number: int) -> EditBatch:
        path = series.path(_FOLDER, number)
        try:
            return msgspec.json.decode(self._storage.read(path), type=EditBatch)
        except msgspec.DecodeError as error:
            raise StoreError(
                f"{self._storage.root}/{path} is damaged ({error}). It holds captions "
                "that a person wrote: mend or restore it, or delete it to give them up."
            ) from error


def load_edits(storage: Storage) -> dict[str, str]:
    return Edits(storage).in_force()


def file_times(storage: Storage) -> dict[int, float]:
    """When each batch's file was last written, by its number."""
    return series.times(storage, _FOLDER)


def save_batch(storage: Storage, batch: EditBatch) -> None:
    series.append(storage, _FOLDER, _encoded(batch))


def _encoded(batch: EditBatch) -> bytes:
    parts = {c: text.parts for c, text in batch.captions.items() if isinstance(text, PartialEdit)}
    captions = {c: text and str(text) for c, text in batch.captions.items()}
    return msgspec.json.encode(replace(batch, captions=captions, parts=parts))


def address(record: "Record | MeasuredRow", shard_name: str | None) -> str:
    """Where a row's pictures are found: a later version of them will be found there too.

    `shard_name` is None for loose files, whose keys are paths that outlast their shard.
    """
    if urls := [picture.url for picture in record.pictures if picture.url]:
        return " ".join(urls)
    return record.key if shard_name is None else f"{shard_name}:{record.key}"


def save_likenesses(storage: Storage, content: str, likenesses: "list[Likeness]") -> None:
    storage.write(f"{_LIKENESSES}/{content}", msgspec.msgpack.encode(likenesses))


def load_likenesses(storage: Storage, content: str) -> "list[Likeness] | None":
    """None where the pictures could not be read when the edit was made."""
    from caption_assets.media.image.likeness import Likeness

    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.msgpack.decode(storage.read(f"{_LIKENESSES}/{content}"), type=list[Likeness])
    return None


def forget_pictures(storage: Storage, shown: Iterable[str]) -> None:
    """Delete the likenesses of all pictures but these, and stop following them. Edits stay."""
    storage.delete_folder(REPLACED_RECORDS)
    state = Edits(storage).state()
    contents, addresses = {*state.captions, *state.withdrawn}.difference(shown), state.addresses
    if left := [address for address, content in addresses.items() if content in contents]:
        save_batch(storage, EditBatch(captions={}, addresses=dict.fromkeys(left)))
    kept = storage.files(_LIKENESSES, contents.__contains__)
    storage.delete(f"{_LIKENESSES}/{file.name}" for file in kept)


def failed_by_model(record: Record) -> bool:
    """Whether the row failed although its pictures are known, and were good when last seen."""
    decoded = bool(record.pictures) and all(picture.format for picture in record.pictures)
    asked = decoded or bool(record.outputs)
    return record.status == "failed" and record.reason not in NOT_WANTED and asked


def captioned_by_hand(failed: Record) -> Record:
    """It keeps the failed output, so that the failure is not paid for again."""
    return replace(
        failed,
        status="captioned",
        reason=None,
        detail=f"{failed.reason}: {failed.detail}",
        flags=tuple(sorted({*failed.flags, BY_HAND})),
    )


def reopened(record: Record, reason: str, **changes: Any) -> Record:
    """The record that makes this one's row missing."""
    missing = {"status": "retryable", "reason": reason, "detail": None, "attempts": 0, "flags": ()}
    return next_generation(replace(record, **missing | changes))


def next_generation(record: Record) -> Record:
    return replace(
        record,
        generation=record.generation + 1,
        time=datetime.now(UTC),
        host=host_name(),
        run_id="review",
    )
