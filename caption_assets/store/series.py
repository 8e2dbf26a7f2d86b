"""A series of immutable, numbered JSON files in one folder, to which any host may add."""

import re

from caption_assets.store.storage import Storage

_NAME = re.compile(r"\d+\.json")


def numbers(storage: Storage, folder: str) -> list[int]:
    return sorted(times(storage, folder))


def times(storage: Storage, folder: str) -> dict[int, float]:
    return {int(file.name[:-5]): file.modified for file in storage.files(folder, _NAME.fullmatch)}


def path(folder: str, number: int) -> str:
    return f"{folder}/{number:06}.json"


def append(storage: Storage, folder: str, data: bytes) -> None:
    """Of two writers that choose one number, one creates the file and the other tries the next."""
    while not storage.create(path(folder, max(numbers(storage, folder), default=0) + 1), data):
        pass
