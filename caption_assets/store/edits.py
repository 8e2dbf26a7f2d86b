"""People's corrections, by what the row shows. They stand outside every recipe and revision."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

import msgspec

from caption_assets.errors import StoreError
from caption_assets.store.storage import Storage

_NAME = re.compile(r"\d+\.json")


class _Batch(msgspec.Struct):
    time: datetime
    captions: dict[str, str | None]
    """By `content_hash`. None withdraws an edit."""


def load_edits(storage: Storage) -> dict[str, str]:
    """The edits in force. The file with the highest number wins, never the clock."""
    edits: dict[str, str | None] = {}
    for number in _numbers(storage):
        try:
            edits |= msgspec.json.decode(storage.read(_path(number)), type=_Batch).captions
        except msgspec.DecodeError as error:
            raise StoreError(
                f"{storage.root}/{_path(number)} is damaged ({error}). It holds captions that a "
                "person wrote: mend or restore it, or delete it to give them up."
            ) from error
    return {content: text for content, text in edits.items() if text is not None}


def save_edits(storage: Storage, captions: Mapping[str, str | None]) -> None:
    data = msgspec.json.encode(_Batch(datetime.now(UTC), dict(captions)))
    while not storage.create(_path(max(_numbers(storage), default=0) + 1), data):
        pass


def _numbers(storage: Storage) -> list[int]:
    return sorted(int(entry.name[:-5]) for entry in storage.files("edits", _NAME.fullmatch))


def _path(number: int) -> str:
    return f"edits/{number:06}.json"
