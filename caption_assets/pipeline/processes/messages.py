"""What the processes of one run send each other, as pickles over their standard streams."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from caption_assets.store.manifest import Manifest


@dataclass(frozen=True)
class Assignment:
    """The first message to an extra process. The run's settings may not be in the store."""

    store: str
    name: str
    manifest: "Manifest"
    saved_settings: dict[str, Any] | None
    options: dict[str, Any]


READY = "ready"
"""From an extra process, which then waits to be told the number of processes."""
DRAIN = "drain"
"""To an extra process. The end of its input stops it at once, so it never outlives the run."""


def send(stream: IO[bytes], message: object) -> None:
    """If the other process has ended, the reader of its messages finds that out."""
    with suppress(OSError, ValueError):
        pickle.dump(message, stream)
        stream.flush()


def received(stream: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)
