"""What LTX-2's trainer reads: JSON, JSONL or CSV of `video` and `caption`."""

from collections.abc import Iterator

from caption_assets.exports.base import Export
from caption_assets.exports.clip_lists import layouts, with_files


def _lines(export: Export) -> Iterator[dict[str, str]]:
    return ({"video": path, "caption": item.line} for item, path in with_files(export))


BY_SUFFIX = layouts(_lines, ".json", ".jsonl", ".csv")
FORMAT = BY_SUFFIX[".json"]
