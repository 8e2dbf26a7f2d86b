"""One export, from its settings to its outcome."""

import importlib
import os
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from caption_assets.digests import digest
from caption_assets.errors import CaptionAssetsError, UsageError
from caption_assets.exports import receipts
from caption_assets.exports.absences import absences, raise_if_empty
from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.draft import drafting
from caption_assets.exports.guard import Guard
from caption_assets.exports.notes import Notes
from caption_assets.exports.rows import ExportRows
from caption_assets.exports.source_sidecars import SourceSidecars
from caption_assets.settings.exports import ExportSettings, Standalone
from caption_assets.sources import names
from caption_assets.sources.locations import HUB, normalise_location
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.versions import captions_version

_BY_ENDING = {f".{name}": name for name in get_args(Standalone)} | {".ndjson": "jsonl"}
_NOT_EVERY_FORMATS = (
    "rows",
    "pictures",
    "extension",
    "instruction",
    "shard_rows",
    "public",
    "match_names",
    "exclusive",
    "caption_column",
    "lines",
    "columns",
)


@dataclass(frozen=True)
class Outcome:
    """What an export did, and what its user should be told."""

    target: str
    rows: int
    """Those that reached the target, and so not those whose file gave way to a person's."""
    left_out: dict[str, int]
    warnings: list[str]


def export(snapshot: Snapshot, settings: ExportSettings, notify: Callable[[str], None]) -> Outcome:
    """Raises if no row would be delivered, having removed only sidecars that were wrong."""
    target = settings.target(snapshot.dataset.store.location)
    gated = settings.min_captioned is not None or settings in snapshot.settings.exports.values()
    share = receipts.captioned_share(snapshot) if gated else None
    if share is not None and share < (settings.min_captioned or 0):
        raise CaptionAssetsError(
            f"Only {share:.1%} of the rows are captioned, and `min_captioned` asks for "
            f"{settings.min_captioned:.1%}, so {target} is as it was. To see why: "
            f"{snapshot.dataset.command('status')}"
        )
    rows = ExportRows(snapshot, settings, notify)
    try:
        published = (_upload if "://" in target else _write)(rows, target)
    except (OSError, sqlite3.OperationalError) as error:
        raise CaptionAssetsError(
            f"Cannot write {target}: {getattr(error, 'strerror', None) or error}. Check the path, "
            "its permissions and the free space, then export again."
        ) from error
    if not published:
        rows.cautions.append(f"{target} is as it was, since the export's files only fit together.")
    elif share is not None and rows.delivered:
        receipts.save_receipt(snapshot.dataset, target, share)
    warnings = [*rows.notes.lines(), *absences(rows), *rows.cautions]
    return Outcome(target, rows.delivered if published else 0, dict(rows.left_out), warnings)


def content_version(snapshot: Snapshot) -> str:
    """Changes whenever an export would."""
    return digest(captions_version(snapshot), sidecars_version(snapshot))


def sidecars_version(snapshot: Snapshot) -> str:
    """Changes when a person's sidecar in the source does. Empty if no export uses those."""
    in_use = any(settings.use_sidecars for settings in snapshot.settings.exports.values())
    return SourceSidecars(snapshot, Notes()).version() if in_use else ""


def _upload(rows: ExportRows, target: str) -> bool:
    from caption_assets.exports import bucket, hub

    settings, on_hub = rows.settings, normalise_location(target).startswith(HUB)
    if settings.format == "shards":
        name, format = _format(settings, target)
        takes = (*format.takes, "public") if on_hub else format.takes
        _check(settings, f"The format {name}", takes, format.always_pictures)
        _caution_if_several(rows, format)
    elif on_hub:
        _check(settings, "The Hub", ("rows", "pictures", "shard_rows", "public"))
    if on_hub:
        return hub.upload(rows, target)
    bucket.upload(rows, target)
    return True


def _write(rows: ExportRows, given: str) -> bool:
    name, format = _format(rows.settings, given)
    _check(rows.settings, f"The format {name}", format.takes, format.always_pictures)
    target = Path(os.path.realpath(given))
    _check_target(rows, target, name, format)
    folder = target if format.folder else target.parent
    with drafting(rows, target, folder, format.folder or "file") as draft:
        format.write(Export(rows, draft, target))
        if not rows.delivered and draft.removes_sidecars:
            draft.publish(whole=False)
        raise_if_empty(rows)
        if format.whole:
            draft.drop_earlier()
        published = draft.publish(whole=format.whole, claims=format.claims)
        rows.delivered -= draft.rows_kept_back
    _caution_if_several(rows, format)
    return published


def _format(settings: ExportSettings, target: str) -> tuple[str, ExportFormat]:
    ending = names.suffix(target)
    name = settings.format or _BY_ENDING.get(ending)
    if name is None:
        raise UsageError(f"The name {target} does not say which format to write. Give --format.")
    module = importlib.import_module(f"caption_assets.exports.formats.{name}")
    return name, getattr(module, "BY_SUFFIX", {}).get(ending, module.FORMAT)


def _check(
    settings: ExportSettings, subject: str, takes: tuple[str, ...], always_pictures: bool = False
) -> None:
    given = settings.model_dump(exclude_defaults=True)
    # Asking for what the format does anyway is no mistake.
    if settings.pictures == always_pictures:
        del given["pictures"]
    for name in _NOT_EVERY_FORMATS:
        if name in given and name not in takes:
            hint = " Failed rows go in jsonl, json, csv or parquet." if name == "rows" else ""
            if name == "columns":
                name, hint = "column", " That is for jsonl, json, csv and parquet."
            raise UsageError(f"{subject} has no use for --{name.replace('_', '-')}.{hint}")
    if settings.pictures and settings.rows != "captioned":
        raise UsageError("Only captioned rows come with pictures. Drop --pictures or --rows.")


def _check_target(rows: ExportRows, target: Path, name: str, format: ExportFormat) -> None:
    # Whether it is ours is judged later, with the ledger.
    Guard(rows.snapshot, rows.settings).check(target, ours=True)
    if format.folder and target.exists() and not target.is_dir():
        raise UsageError(f"The format {name} writes into a folder, and {target} is a file.")
    if not format.folder and target.exists() and not target.is_file():
        raise UsageError(
            f"The format {name} writes one file, and {target} is not one. Give a file's name."
        )


def _caution_if_several(rows: ExportRows, format: ExportFormat) -> None:
    prompts = rows.stage.output_count
    takes_one = format.one_caption and not rows.settings.lines
    if takes_one and prompts > 1 and rows.settings.prompt_index is None:
        rows.cautions.append(
            f"Rows have {prompts} captions, and this format takes the first. "
            "--prompt-index chooses another."
        )
