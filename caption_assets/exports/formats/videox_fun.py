"""VideoX-Fun's JSON list of `file_path`, `text` and `type`."""

from collections.abc import Iterator

from caption_assets.exports.base import Export
from caption_assets.exports.clip_lists import layouts, with_files


def _lines(export: Export) -> Iterator[dict[str, str]]:
    for item, path in with_files(export):
        yield {"file_path": path, "text": item.line, "type": "video" if item.clip else "image"}


FORMAT = layouts(_lines, ".json")[".json"]
