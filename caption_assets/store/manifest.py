"""A manifest: the shards of one source revision, and the recipe in force."""

from typing import Any

import msgspec

from caption_assets.errors import StoreError
from caption_assets.sources.base import Listing, Shard

FORMAT = 1


class Judged(msgspec.Struct, frozen=True, kw_only=True):
    """What the measures say of one shard's rows."""

    skipped: str
    """The blob that marks the rows that `skip` leaves out."""
    verdicts: str
    """The blob that says why, and which row each copy repeats. See `store.skips`."""
    counts: dict[str, int]
    """The skipped rows, by reason."""


class Place(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a shard stands in the dataset."""

    name: str
    """Unique in the dataset, and safe in job_ids, partition keys and file names."""
    asset: str
    skipped: str | None = None
    """The blob that marks the rows that `where` leaves out."""
    judged: Judged | None = None


class Counted(msgspec.Struct, frozen=True):
    """What a run found on reading through a shard that its manifest had no row count for."""

    shard: Shard
    skipped: str | None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """A dataset's settings and shards at one moment. It never changes once it is committed."""

    format: int = FORMAT
    number: int
    dataset_id: str
    """Names the dataset's caches. A moved or copied dataset gets another, and so shares none."""
    first_id: str | None = None
    """The id that the dataset began with, if that was another. Partition keys hash this one."""
    written_in: str | None = None
    """The dataset's folder at the time, which shows whether it has moved since."""
    settings: dict[str, Any]
    """dataset.yaml as it was when this was committed."""
    recipe_id: str
    unnamed_model: str | None = None
    """See `plan_recipe`."""
    chunk_size: int
    prunes: int = 0
    """Counts prunes, so that every host drops the replies that it journalled before one."""
    preparation: int = 0
    """The version of picture preparation that the dataset began with. No caption's is older."""
    listing: Listing
    places: dict[str, Place]
    """By shard id."""


class _ManifestFormat(msgspec.Struct):
    """The one field that a manifest of any store format has."""

    format: int


def decode_manifest(data: bytes, path: str) -> Manifest:
    try:
        stored = msgspec.json.decode(data, type=_ManifestFormat).format
        if stored > FORMAT:
            raise StoreError(
                f"{path} is in store format {stored}, and this version reads up to {FORMAT}. "
                "Upgrade caption-assets; the store has not been touched."
            )
        return msgspec.json.decode(data, type=Manifest)
    except msgspec.DecodeError as error:
        raise StoreError(
            f"{path} is damaged ({error}). Restore it from a backup, or delete it to go back to "
            "the manifest before it; captions are kept either way."
        ) from error
