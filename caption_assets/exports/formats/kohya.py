"""What kohya's sd-scripts read: `.caption` sidecars in a folder, or one JSON or JSONL file."""

from collections.abc import Iterator

import msgspec

from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.described import write_joined, write_lines
from caption_assets.exports.picture_paths import stills_with_path
from caption_assets.exports.rows import Item
from caption_assets.exports.sidecars import sidecar_format
from caption_assets.exports.templates import stage_texts
from caption_assets.exports.trainers import is_turned, warn_if_misread
from caption_assets.steps.base import Stage
from caption_assets.steps.text import count_words
from caption_assets.store.sidecars import one_line

_WINDOW = 75


def write_json(export: Export) -> None:
    # A stage called `tags` fills kohya's field of that name.
    others = (one for one in export.rows.snapshot.recipe.stages if one is not export.rows.stage)
    tagger = next((stage for stage in others if stage.field == "tags"), None)
    with export.open() as file:
        write_joined(file, b"{}", (_member(item, path, tagger) for item, path in _rows(export)))


def _member(item: Item, path: str, tagger: Stage | None) -> bytes:
    described = {"caption": item.line}
    texts = stage_texts(item.entry, tagger) if tagger else []
    tags = tagger.value(texts) if tagger and tagger.output_count == 1 else next(iter(texts), None)
    if isinstance(tags, list) and all(isinstance(tag, str) for tag in tags):
        described["tags"] = one_line(", ".join(tags))
    elif tags is not None:
        described["tags"] = one_line(tags if isinstance(tags, str) else texts[0] or "")
    return msgspec.json.encode({path: described})[1:-1]


def write_jsonl(export: Export) -> None:
    with export.open() as file:
        lines = (
            {"image_path": path, "caption": item.line} | _size(item) for item, path in _rows(export)
        )
        write_lines(file, lines)


def _size(item: Item) -> dict[str, object]:
    """sd-scripts ignores EXIF, and would stretch a rotated picture to its upright size."""
    if not item.pictures or is_turned(item.pictures[0]):
        return {}
    picture = item.entry.record.pictures[0]
    return {"image_size": [picture.width, picture.height]}


def _rows(export: Export) -> Iterator[tuple[Item, str]]:
    for item, path in stills_with_path(export):
        _inspect(export, item)
        warn_if_misread(export.rows.notes, item)
        yield item, path


def _inspect(export: Export, item: Item) -> None:
    notes, line = export.rows.notes, item.line
    if "{" in line:
        notes.add("Braces, which kohya reads as wildcards under enable_wildcard", item.key)
    if count_words(line) > _WINDOW and not export.rows.settings.max_clip_tokens:
        remark = f"Longer than the {_WINDOW} tokens that kohya reads by default"
        notes.add(f"{remark}; see --max-clip-tokens", item.key)


FORMAT = sidecar_format(".caption", _inspect)
BY_SUFFIX = {
    ".json": ExportFormat(write=write_json, takes=("pictures",), one_caption=True),
    ".jsonl": ExportFormat(write=write_jsonl, takes=("pictures",), one_caption=True),
}
