"""A row under way, and the record that is stored for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from caption_assets.errors import RowError
from caption_assets.logins import without_logins
from caption_assets.media.info import PictureInfo
from caption_assets.media.loader import RowMedia
from caption_assets.sources.base import Row
from caption_assets.store.chunks import Chunk
from caption_assets.store.earlier import as_captioned
from caption_assets.store.edits import NOT_WANTED
from caption_assets.store.records import AWAITS_REDO, Output, Record, Status, content_hash, flags_of

MOST_ATTEMPTS = 3
"""A retryable failure becomes permanent in the third run that meets it."""
NEXT_STAGE = "next_stage"
"""The reason on a row whose earlier stages are done and whose later ones are not."""
REDO_FAILED = "redo_failed"
"""The flag of a row that kept its caption, because a `redo` could not get it another."""
CHECK_FAILED = "check_failed"
"""The flag of a row that kept its caption, though a judge or a further sample failed."""
MAX_METADATA_BYTES = 16 << 20
"""For a row's other columns, as JSON."""


@dataclass(slots=True)
class RowWork:
    """What is known so far of one row in one run."""

    row: Row
    chunk: Chunk | None
    """None for a row that is tried, and not stored."""
    prior: Record | None
    media: RowMedia
    run_id: str
    host: str
    outputs: list[Output] = field(default_factory=list)
    metadata: str = "{}"
    redo: int = 0
    paid: bool = False
    """A model was called for it."""
    may_be_new: bool = True
    """Nothing has yet shown that the dataset has had its pictures before."""
    failed_check: RowError | None = None

    def take_metadata(self) -> None:
        """Any login in a URL is taken out of the row's columns, for the steps too."""
        encoded = msgspec.json.encode(self.row.metadata)
        if len(encoded) > MAX_METADATA_BYTES:
            limit = f"{MAX_METADATA_BYTES >> 20} MiB"
            raise RowError("row_too_large", f"its other columns hold over {limit}")
        self.metadata = encoded.decode()
        if (public := without_logins(self.metadata)) != self.metadata:
            self.metadata, self.row.metadata = public, msgspec.json.decode(public)

    def unfinished(self) -> Record:
        """Keeps the outputs that the row has so far, at no cost in attempts."""
        return self.record("retryable", RowError(NEXT_STAGE))

    def fail_check(self, error: RowError) -> None:
        """The row goes on with the caption that it has, unless a later run may do better."""
        if not self._is_final(error) or error.reason in NOT_WANTED:
            raise error
        self.failed_check = self.failed_check or error

    def captioned(self) -> Record:
        record = self.record("captioned")
        if self.failed_check is None:
            return record
        flags = tuple(sorted({*record.flags, CHECK_FAILED}))
        return replace(record, detail=_storable(str(self.failed_check)), flags=flags)

    def _attempts_after(self, error: RowError) -> int:
        return (self.prior.attempts if self.prior else 0) + error.costs_attempt

    def _is_final(self, error: RowError) -> bool:
        is_last = error.costs_attempt and self._attempts_after(error) >= MOST_ATTEMPTS
        return error.permanent or is_last

    def failed(self, error: RowError) -> Record:
        attempts, final = self._attempts_after(error), self._is_final(error)
        record = replace(self.record("failed" if final else "retryable", error), attempts=attempts)
        if final and error.reason not in NOT_WANTED and (kept := as_captioned(record)):
            detail = f"{record.reason}: {record.detail}"
            return replace(kept, detail=detail, flags=tuple(sorted({*kept.flags, REDO_FAILED})))
        return record

    def record(self, status: Status, cause: RowError | None = None) -> Record:
        row, prior = self.row, self.prior
        flags = flags_of(self.outputs)
        pictures, outputs = self.media.info, tuple(self.outputs)
        if prior and _is_same_picture(prior, pictures):
            superseded = self._superseded(prior, status)
            outputs = (*superseded, *outputs)
            awaiting = [output for output in prior.outputs if AWAITS_REDO in output.flags]
            if status != "captioned" and (superseded or awaiting):
                pictures, outputs = prior.pictures, (*outputs, *awaiting)
        return Record(
            shard=self.chunk.shard.id if self.chunk else "",
            row=row.index,
            generation=prior.generation + 1 if prior else 0,
            redo=self.redo,
            key=row.key,
            raw_key=row.raw_key,
            status=status,
            reason=cause.reason if cause else None,
            detail=_storable(cause.detail) if cause else None,
            attempts=prior.attempts if prior else 0,
            flags=tuple(sorted({*row.flags, *flags})),
            pictures=pictures,
            metadata=self.metadata,
            time=datetime.now(UTC),
            host=self.host,
            run_id=self.run_id,
            outputs=outputs,
        )

    def _superseded(self, prior: Record, status: Status) -> list[Output]:
        """Those still worth keeping. A finished row needs no second copy of one that it reused."""
        if prior.redo != self.redo:
            return []
        reused = {(o.fingerprint, o.prompt) for o in self.outputs if status == "captioned"}
        return [
            output
            for output in prior.outputs
            if output.is_superseded and (output.fingerprint, output.prompt) not in reused
        ]


def _is_same_picture(prior: Record, pictures: Sequence[PictureInfo]) -> bool:
    """Pictures that could not be read are taken to be the same."""
    return not pictures or content_hash(pictures) == content_hash(prior.pictures)


def _storable(detail: str) -> str:
    return without_logins(detail)[:1000].encode(errors="backslashreplace").decode()
