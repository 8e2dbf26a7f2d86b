"""musubi-tuner's JSONL: `video_path` or `image_path`, and `caption`."""

from collections.abc import Iterator

from caption_assets.exports.base import Export
from caption_assets.exports.clip_lists import layouts, with_files


def _lines(export: Export) -> Iterator[dict[str, str]]:
    # It opens each path as it stands, from whichever folder it was started in.
    for item, path in with_files(export, absolute=True):
        yield {"video_path" if item.clip else "image_path": path, "caption": item.line}


FORMAT = layouts(_lines, ".jsonl")[".jsonl"]
