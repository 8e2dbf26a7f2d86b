"""People's corrections, by what the row shows. They stand outside every recipe and revision."""

import re
import socket
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from caption_assets.errors import StoreError
from caption_assets.store.records import Record
from caption_assets.store.storage import Storage

BY_HAND = "by_hand"
"""The flag of a row that the model failed, and that is captioned only because it has an edit."""
_NAME = re.compile(r"\d+\.json")


class _Batch(msgspec.Struct):
    time: datetime
    captions: dict[str, str | None]
    """By `content_hash`. None withdraws an edit."""


class Edits:
    """Follows a dataset's edits, reading each file once. Any thread may ask."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._lock = threading.Lock()
        self._read: list[int] = []
        self._captions: dict[str, str] = {}

    def in_force(self) -> dict[str, str]:
        """The file with the highest number wins, never the clock."""
        with self._lock:
            numbers = _numbers(self._storage)
            if numbers[: len(self._read)] != self._read:
                self._read, self._captions = [], {}
            if new := numbers[len(self._read) :]:
                edits: dict[str, str | None] = dict(self._captions)
                for number in new:
                    edits |= self._batch(number).captions
                self._captions = {key: text for key, text in edits.items() if text is not None}
                self._read = numbers
            return self._captions

    def _batch(self, number: int) -> _Batch:
        try:
            return msgspec.json.decode(self._storage.read(_path(number)), type=_Batch)
        except msgspec.DecodeError as error:
            raise StoreError(
                f"{self._storage.root}/{_path(number)} is damaged ({error}). It holds captions "
                "that a person wrote: mend or restore it, or delete it to give them up."
            ) from error


def load_edits(storage: Storage) -> dict[str, str]:
    return Edits(storage).in_force()


def failed_by_model(record: Record) -> bool:
    """Whether a caption is all that the row lacks: its pictures themselves are good."""
    decoded = bool(record.pictures) and all(picture.format for picture in record.pictures)
    asked = decoded or bool(record.outputs)
    return record.status == "failed" and record.reason != "placeholder" and asked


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
        host=socket.gethostname(),
        run_id="review",
    )


def save_edits(storage: Storage, captions: Mapping[str, str | None]) -> None:
    data = msgspec.json.encode(_Batch(datetime.now(UTC), dict(captions)))
    while not storage.create(_path(max(_numbers(storage), default=0) + 1), data):
        pass


def _numbers(storage: Storage) -> list[int]:
    return sorted(int(entry.name[:-5]) for entry in storage.files("edits", _NAME.fullmatch))


def _path(number: int) -> str:
    return f"edits/{number:06}.json"
