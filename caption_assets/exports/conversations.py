"""A row as a question and its answer, for training vision-language models."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from caption_assets.exports.base import Export
from caption_assets.exports.picture_paths import with_paths
from caption_assets.exports.rows import ExportRows, Item
from caption_assets.media.video import is_clip
from caption_assets.steps.chat.presets import for_clips, for_pictures
from caption_assets.steps.templates import names_in

_PLACEHOLDER = re.compile(r"<(image|video|audio)>")
_INSTRUCTION = "Describe this {medium}."


class Exchange(NamedTuple):
    """One row as a question about its pictures, and the answer."""

    item: Item
    paths: list[str]
    question: str
    answer: str
    medium: str
    """`image` or `video`."""


def exchanges(export: Export) -> Iterator[Exchange]:
    """Trainers count `<image>` against the pictures, so it stands nowhere but where we put it."""
    instructions = {
        medium: _PLACEHOLDER.sub("", _instruction(export.rows, medium)).strip()
        for medium in ("image", "video")
    }
    for item, paths in with_paths(export, export.rows.items()):
        answer, found = _PLACEHOLDER.subn(r"[\1]", item.captions[0])
        if found:
            export.rows.notes.add("Wrote a caption's literal <image> as [image]", item.key)
        medium = "video" if is_clip(item.entry.record.pictures) else "image"
        question = f"<{medium}>\n" * len(paths) + instructions[medium]
        yield Exchange(item, paths, question, answer, medium)


def _instruction(rows: ExportRows, medium: str) -> str:
    """The prompt, unless it is filled in with text that the trained model will not be given."""
    stage = rows.stage.settings
    prompt = stage.prompts[rows.settings.prompt_index or 0] if stage.prompts else ""
    usable = prompt and not (stage.text_only or names_in(prompt))
    asked = for_clips(prompt) if medium == "video" else for_pictures(prompt)
    return rows.settings.instruction or (asked if usable else _INSTRUCTION.format(medium=medium))
