"""How the gallery's page names a row, and what it is told of one."""

from typing import Any, NamedTuple

from caption_assets.media.video import is_clip
from caption_assets.review.edits import why_not_editable
from caption_assets.store.edits import laid_over
from caption_assets.store.records import content_hash
from caption_assets.store.table import Entry


class RowName(NamedTuple):
    """A row's place and its pictures' hash. The place alone may come to hold another picture."""

    shard: str
    row: int
    content: str

    @classmethod
    def of(cls, entry: Entry) -> "RowName":
        return cls(entry.record.shard, entry.record.row, content_hash(entry.record.pictures))


def outcome(entry: Entry) -> dict[str, Any]:
    """What the model made of the row, whatever a person wrote."""
    record = entry.record
    return {
        "captions": entry.model_captions,
        "status": record.status,
        "reason": record.reason,
        "detail": record.detail,
    }


def described(entry: Entry) -> dict[str, Any]:
    record, name = entry.record, RowName.of(entry)
    written = laid_over(entry.edit, ())
    return outcome(entry) | {
        "id": "/".join(map(str, name)),
        "name": name,
        "job_id": entry.job_id,
        "key": record.key,
        "content": name.content,
        "shown": [
            {"position": at, "text": text, "edited": at in written}
            for at, text in laid_over(entry.edit, entry.model_captions).items()
        ],
        "editable": why_not_editable(record) is None and record.status != "skipped",
        "flags": record.flags,
        "pictures": record.pictures,
        "is_clip": is_clip(record.pictures),
        "metadata": {name: str(v)[:1000] for name, v in entry.metadata.items() if v is not None},
    }
