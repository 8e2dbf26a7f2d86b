"""What one run is asked to do, and what it reports as it goes."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from threading import Event as Flag

from caption_assets.errors import UsageError
from caption_assets.sources.formats import SourceFile
from caption_assets.store.chunks import Chunk
from caption_assets.store.spending import Spent
from caption_assets.store.tally import Tally


@dataclass(frozen=True)
class Options:
    """What one run is asked to do."""

    run_id: str
    limit: int | None = None
    retry_failed: bool = False
    worker: tuple[int, int] | None = None
    """(i, n). A worker starts i/n of the way in, and does not wait for chunks that others hold."""
    linger: bool = False
    """Leave a local engine running for a while, because another run is likely to follow."""
    drain: Flag = field(default_factory=Flag)
    """Set it to finish the requests in flight, send no more, and stop."""
    read_ahead: Iterable[Chunk] = ()
    """Chunks of runs that have yet to start, to go on with until one of them is captioning."""
    processes: int | None = 1
    """For a run over the whole dataset. None starts more whenever one event loop is the limit."""
    sharing: Callable[[], int] = lambda: 1
    """How many processes now share the engine's slots. The event loop asks at every tick."""
    max_cost: float | None = None
    """In US dollars, for all processes that have this `run_id` together."""
    remote_sidecars: Sequence[SourceFile] | None = None
    """From a listing made just before the run, which then needs none of its own."""
    began: datetime = field(default_factory=lambda: datetime.now(UTC))


def parse_worker(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"'{text}' is not a worker. Give I/N, with I from 0 to N-1, such as 0/4.")
    return int(match[1]), int(match[2])


@dataclass(frozen=True, slots=True)
class Notice:
    """A line that a run has for its user."""

    text: str


@dataclass(slots=True)
class Progress:
    """This run's rows so far."""

    expected: int = 0
    captioned: int = 0
    failed: int = 0
    skipped: int = 0
    retryable: int = 0
    passed_on: int = 0
    """Rows that are ready for a later stage's model."""
    reused: int = 0
    """Captioned with no model call."""
    by_hand: int = 0
    """Captioned by an edit alone."""
    hidden_by_edit: int = 0
    """Given a new caption that exports will not show, because a person's edit wins."""
    spent: Spent = field(default_factory=Spent)
    """Every reply that this run was sent. A reused caption adds nothing."""

    @property
    def done(self) -> int:
        return self.captioned + self.failed + self.skipped + self.retryable + self.passed_on


@dataclass(frozen=True, slots=True)
class ChunkReport:
    """The run has done all that it will for this chunk."""

    chunk: Chunk
    tally: Tally
    rows: int = 0
    """How many of them this run worked on."""
    samples: tuple[tuple[str, str], ...] = ()
    """A few keys, with their captions."""


Event = Notice | Progress | ChunkReport
