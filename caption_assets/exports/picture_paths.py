"""For formats that are one file of paths to pictures: where those pictures are."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from caption_assets.errors import UsageError
from caption_assets.exports.base import Export
from caption_assets.exports.naming import is_loose
from caption_assets.exports.rows import Item
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import column_by_chunk, most_pictures


def with_paths(export: Export, items: Iterable[Item]) -> Iterator[tuple[Item, list[str]]]:
    """A local folder's pictures are checked and named where they are. Others are copied."""
    rows, snapshot = export.rows, export.rows.snapshot
    if rows.settings.pictures is False:
        if most_pictures(snapshot) > 1:
            raise UsageError("A row's key names only one of its pictures. Drop --no-pictures.")
        yield from ((item, [item.key]) for item in items)
    elif not rows.settings.pictures and keys_are_paths(snapshot):
        rows.notify(f"The pictures' paths start from {snapshot.manifest.listing.root}")
        yield from ((item, [item.key]) for item in rows.with_pictures(items))
    else:
        folder = copies_folder(export)
        rows.notify(f"The pictures' paths start from {folder}")
        for item, _, files in export.copied(export.names(), f"{folder.name}/", items):
            yield item, files


def stills_with_path(export: Export) -> Iterator[tuple[Item, str]]:
    """For a format whose readers open each path as one picture."""
    stills = export.rows.of_one_kind(clips=False, others_need="txt, or a video trainer's")
    return ((item, only_path(item, paths)) for item, paths in with_paths(export, stills))


def only_path(item: Item, paths: list[str]) -> str:
    if len(paths) > 1:
        raise UsageError(
            f"{item.key} has {len(paths)} pictures, and this format takes one for a caption. "
            "Use imagefolder, webdataset, llava, sharegpt or parquet --pictures."
        )
    return paths[0]


def copies_folder(export: Export) -> Path:
    return export.target.with_name(f"{export.target.name}.images")


def keys_are_paths(snapshot: Snapshot) -> bool:
    return (
        is_loose(snapshot)
        and "://" not in snapshot.manifest.listing.root
        and most_pictures(snapshot) <= 1
        and not snapshot.manifest.listing.has_spans
        # JSON cannot spell a name that is not UTF-8.
        and all(raw.null_count == len(raw) for raw in column_by_chunk(snapshot, "raw_key"))
    )
