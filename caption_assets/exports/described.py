"""A row as a plain object: what `jsonl` writes."""

from typing import Any

import msgspec

from caption_assets.store.entries import Entry


def describe(entry: Entry) -> dict[str, Any]:
    record = entry.record
    return {
        "job_id": entry.job_id,
        "key": record.key,
        "captions": entry.captions,
        "outputs": entry.outputs,
        "metadata": entry.metadata,
        "edited": entry.edit is not None,
        "flags": record.flags,
        "pictures": msgspec.to_builtins(record.pictures),
        "provenance": [
            {name: getattr(output, name) for name in _PROVENANCE} for output in record.outputs
        ],
    }


_PROVENANCE = (
    "stage",
    "field",
    "model",
    "revision",
    "prompt",
    "endpoint",
    "fingerprint",
    "flags",
    "finish_reason",
    "prompt_tokens",
    "completion_tokens",
)
