"""What is stored about a row. The Arrow schema is the store's format: fields may only be added."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, Literal

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.logins import without_logins
from caption_assets.media.info import PictureInfo

Status = Literal["retryable", "failed", "skipped", "captioned"]
STATUS_ORDER: tuple[Status, ...] = ("retryable", "failed", "skipped", "captioned")
"""Between records of one row and one generation, the later status here wins."""
AWAITS_REDO = "awaits_redo"
"""On an output that `redo` has discarded. It is never reused, but stays until it is replaced."""
IMPORTED = "imported"
"""On an output that `import` took in. Which model wrote it is not known."""
DRAFT = "/draft"
"""Ends the stage's name in an output that was paid for and not chosen. It is kept for reuse."""
SUPERSEDED = "/superseded" + DRAFT
"""Likewise, in an output from before the row's sidecar changed, in case it is changed back."""


class Output(msgspec.Struct, frozen=True, kw_only=True):
    """The outcome of one prompt of one stage."""

    stage: str
    field: str
    prompt: str
    """As rendered for this row."""
    text: str | None
    """None where every attempt broke a rule; `flags` then holds that rule's name."""
    raw: str | None = None
    """The reply before the rules trimmed or mended it, where they did."""
    flags: tuple[str, ...] = ()
    model: str
    revision: str | None = None
    endpoint: str
    fingerprint: str
    finish_reason: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @property
    def is_draft(self) -> bool:
        return self.stage.endswith(DRAFT)

    @property
    def is_superseded(self) -> bool:
        return self.stage.endswith(SUPERSEDED)


def flags_of(outputs: Iterable[Output]) -> list[str]:
    """What these outputs add to their row's flags."""
    return [flag for o in outputs if o.text and not o.is_draft for flag in o.flags]


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """What is stored about one row: its status, its pictures and its stages' outputs."""

    shard: str
    row: int
    generation: int = 0
    redo: int = 0
    """The number of the last `redo` of this row. Outputs from before it are not reused."""
    key: str
    raw_key: bytes | None = None
    status: Status
    reason: str | None = None
    detail: str | None = None
    attempts: int = 0
    """Runs that tried this row and failed through its own fault."""
    flags: tuple[str, ...] = ()
    """The row's own and its outputs', so that counting them reads no text."""
    pictures: tuple[PictureInfo, ...] = ()
    metadata: str = "{}"
    time: datetime
    host: str
    run_id: str
    outputs: tuple[Output, ...] = ()


_PICTURE = pa.struct(
    {
        "sha256": pa.string(),
        "bytes": pa.int64(),
        "width": pa.int32(),
        "height": pa.int32(),
        "format": pa.string(),
        "url": pa.string(),
    }
)
_OUTPUT = pa.struct(
    {
        "stage": pa.string(),
        "field": pa.string(),
        "prompt": pa.string(),
        "text": pa.string(),
        "raw": pa.string(),
        "flags": pa.list_(pa.string()),
        "model": pa.string(),
        "revision": pa.string(),
        "endpoint": pa.string(),
        "fingerprint": pa.string(),
        "finish_reason": pa.string(),
        "prompt_tokens": pa.int64(),
        "completion_tokens": pa.int64(),
    }
)
SCHEMA = pa.schema(
    {
        "shard": pa.string(),
        "row": pa.int64(),
        "generation": pa.int32(),
        "redo": pa.int32(),
        "key": pa.string(),
        "raw_key": pa.binary(),
        "status": pa.string(),
        "reason": pa.string(),
        "detail": pa.string(),
        "attempts": pa.int32(),
        "flags": pa.list_(pa.string()),
        "pictures": pa.list_(_PICTURE),
        "metadata": pa.string(),
        "time": pa.timestamp("ms", "UTC"),
        "host": pa.string(),
        "run_id": pa.string(),
        "outputs": pa.list_(_OUTPUT),
    }
)


def to_table(records: Sequence[Record]) -> pa.Table:
    rows = msgspec.to_builtins(records, builtin_types=(bytes, datetime))
    return pa.Table.from_pylist(rows, schema=SCHEMA)


def from_table(table: pa.Table) -> list[Record]:
    return [_without_logins(record) for record in msgspec.convert(as_dicts(table), list[Record])]


def as_dicts(table: pa.Table) -> list[dict[str, Any]]:
    """`to_pylist` spends twice as long on a time's zone as on the rest of a record."""
    rows: list[dict[str, Any]] = table.drop_columns("time").to_pylist()
    for row, time in zip(rows, table["time"].to_numpy().tolist(), strict=True):
        row["time"] = time.replace(tzinfo=UTC)
    return rows


def _without_logins(record: Record) -> Record:
    """Format 1 allowed a URL's login into a record, and no reader may pass it on."""
    texts = (record.metadata, record.detail, *(picture.url for picture in record.pictures))
    if not any(text and "@" in text for text in texts):
        return record
    return replace(
        record,
        metadata=without_logins(record.metadata),
        detail=record.detail and without_logins(record.detail),
        pictures=public_pictures(record.pictures),
        outputs=tuple(replace(o, prompt=without_logins(o.prompt)) for o in record.outputs),
    )


def public_pictures(pictures: Iterable[PictureInfo]) -> tuple[PictureInfo, ...]:
    return tuple(
        replace(one, url=without_logins(one.url)) if one.url and "@" in one.url else one
        for one in pictures
    )


def content_hash(pictures: Iterable[PictureInfo]) -> str:
    """Names what a row shows, wherever the row is. For one picture, it is the file's SHA-256."""
    return _joined([picture.sha256 for picture in pictures])


def content_hashes(pictures: pa.ChunkedArray) -> list[str | None]:
    """The same for a `pictures` column. It is None where a row's pictures were never read."""
    lists = pictures.combine_chunks()
    hashes = lists.flatten().field("sha256").to_pylist()
    offsets = lists.offsets.to_numpy()
    if (offsets[1:] - offsets[:-1] == 1).all():  # The usual case, and much quicker.
        return list(hashes)
    ends = (offsets - offsets[0]).tolist()
    return [_joined(hashes[start:end]) if end > start else None for start, end in pairwise(ends)]


def _joined(hashes: list[str]) -> str:
    return hashes[0] if len(hashes) == 1 else digest(hashes, length=64)
