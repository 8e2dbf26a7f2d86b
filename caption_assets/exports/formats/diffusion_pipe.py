"""diffusion-pipe's `captions.json`: all the captions of each picture in one folder, by its name."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from caption_assets.errors import UsageError
from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.described import write_joined
from caption_assets.exports.picture_paths import keys_are_paths
from caption_assets.store.sidecars import one_line


def write(export: Export) -> None:
    if not keys_are_paths(export.rows.snapshot):
        raise UsageError(
            "diffusion_pipe describes a local folder, with one whole file to a row and names in "
            "UTF-8. For this source, use --format txt --pictures."
        )
    with export.open() as file:
        write_joined(file, b"{}", _members(export))


def _members(export: Export) -> Iterator[bytes]:
    """Inside the source, the file describes the folder that it lies in. Elsewhere, every row."""
    rows, folder = export.rows, export.target.parent
    root = Path(rows.snapshot.manifest.listing.root).resolve()
    keys: dict[str, str] = {}
    for item in rows.with_pictures(rows.items()):
        path = root / item.key
        if folder.is_relative_to(root) and path.parent != folder:
            remark = "Left out, as the picture lies in another folder, which needs its own file"
            rows.leave_out(item, "other_folder", remark)
        elif (other := keys.setdefault(path.name, item.key)) != item.key:
            raise UsageError(
                f"{other} and {item.key} have one name, and this format holds no folders. "
                "Export a file into each folder, or choose one folder's rows with --where."
            )
        else:
            yield msgspec.json.encode({path.name: list(map(one_line, item.captions))})[1:-1]


FORMAT = ExportFormat(write=write)
