"""musubi-tuner's JSONL: `video_path` or `image_path`, and `caption`."""

from collections.abc import Iterator

from caption_assets.exports.base import Export
from caption_assets.exports.clip_lists import layouts, with_files

_MIXED = (
    "musubi-tuner reads pictures or clips from a file, never both; export each kind by itself, as "
    "with --where \"key LIKE '%.mp4'\". Not of the first row's kind"
)


def _lines(export: Export) -> Iterator[dict[str, str]]:
    first_field = None
    # It opens each path as it stands, from whichever folder it was started in.
    for item, path in with_files(export, absolute=True):
        field = "video_path" if item.clip else "image_path"
        if field != (first_field := first_field or field):
            export.rows.notes.add(_MIXED, item.key)
        yield {field: path, "caption": item.line}


FORMAT = layouts(_lines, ".jsonl")[".jsonl"]
