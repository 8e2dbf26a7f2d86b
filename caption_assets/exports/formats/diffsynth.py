"""DiffSynth's CSV of `video` and `prompt`."""

from collections.abc import Iterator

from caption_assets.exports.base import Export
from caption_assets.exports.clip_lists import layouts, with_files


def _lines(export: Export) -> Iterator[dict[str, str]]:
    return ({"video": path, "prompt": item.line} for item, path in with_files(export))


FORMAT = layouts(_lines, ".csv")[".csv"]
