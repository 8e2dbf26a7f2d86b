"""Plans a copy of each of the source's shards: its name, its version, and how to write it."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, groupby
from pathlib import Path

from caption_assets.digests import digest
from caption_assets.errors import UsageError
from caption_assets.exports.absences import nothing_to_export
from caption_assets.exports.rows import ExportRows
from caption_assets.exports.shards.captions import ShardCaptions
from caption_assets.exports.shards.parquet import ParquetCopier
from caption_assets.exports.shards.tar import TarCopier
from caption_assets.sources import folders
from caption_assets.sources.base import Shard
from caption_assets.sources.clips import scenes
from caption_assets.sources.shards import file_of
from caption_assets.sources.tables.parquet import PARQUET
from caption_assets.sources.tars import TAR
from caption_assets.sources.trees.base import system_path

Copier = ParquetCopier | TarCopier
_COPIERS: dict[str, type[Copier]] = {PARQUET.kind: ParquetCopier, TAR.kind: TarCopier}


@dataclass(frozen=True)
class ShardCopy:
    """One file of the export. It can be written only until the next one is asked for."""

    name: str
    version: str
    """Changes when the source's file or its captions do."""
    rows: int
    """How many of its rows have a caption."""
    write: Callable[[Path], bool]
    """Gives False if a caption was left out, so that the next export tries the shard again."""


def shard_names(rows: ExportRows) -> list[str]:
    """The files that the export consists of. It raises if the source has no shards to copy."""
    snapshot = rows.snapshot
    if other := next((one for one in snapshot.shards if one.kind not in _COPIERS), None):
        what = "loose pictures" if other.kind == folders.KIND else other.path
        what = "the scenes of its videos" if other.kind == scenes.KIND else what
        raise UsageError(
            f"--format shards copies a source's Parquet files or tars, and {snapshot.name} is read "
            f"from {what}. To make new shards, use --format webdataset, or "
            "--format parquet --pictures."
        )
    return [system_path(file_of(shard)) for shard in snapshot.shards]


def shard_copies(rows: ExportRows) -> Iterator[ShardCopy]:
    """One for each shard, in source order. It raises at once if no row has a caption."""
    names, items = shard_names(rows), rows.items()
    if (first := next(items, None)) is None:
        raise nothing_to_export(rows)
    copier = _COPIERS[first.entry.chunk.shard.kind](rows)
    column = _caption_column(rows, copier)
    groups = groupby(chain([first], items), lambda item: item.entry.chunk.shard.id)

    def copies() -> Iterator[ShardCopy]:
        shard_id, group = next(groups)
        for shard, name in zip(rows.snapshot.shards, names, strict=True):
            with closing(ShardCaptions(group if shard.id == shard_id else ())) as captions:
                version = digest(shard.id, shard.details["file"], column, captions.version)
                write = partial(_write, rows, copier, shard, column, captions)
                yield ShardCopy(name, version, captions.count, write)
            if shard.id == shard_id:
                shard_id, group = next(groups, ("", group))

    return copies()


def _write(
    rows: ExportRows, copier: Copier, shard: Shard, column: str, captions: ShardCaptions, path: Path
) -> bool:
    copier.copy(shard, column, captions, path)
    delivered = rows.delivered
    for caption in captions.unplaced():
        rows.leave_out(caption, "picture_changed")
    return rows.delivered == delivered


def _caption_column(rows: ExportRows, copier: Copier) -> str:
    """The name of the new column, or the suffix of the new members. All shards share it."""
    taken = {name.casefold() for shard in rows.snapshot.shards for name in copier.names_in(shard)}
    if rows.settings.caption_column:
        asked = copier.spelt(rows.settings.caption_column)
        if asked.casefold() in taken:
            raise UsageError(
                f"The source has a {copier.noun} '{asked}' already, and nothing of the source's "
                "is replaced. Give another --caption-column."
            )
        return asked
    numbered = (f"recaption_{number}" for number in count(2))
    choices = map(copier.spelt, chain([copier.usual, "recaption"], numbered))
    free = next(name for name in choices if name.casefold() not in taken)
    if free != copier.usual:
        remark = f"The source has a {copier.noun} '{copier.usual}', so the captions are in"
        rows.cautions.append(f"{remark} '{free}'. --caption-column chooses another name.")
    return free
