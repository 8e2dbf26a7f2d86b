"""Ready-made stage options. A preset's wording is part of users' recipes, so it never changes."""

import re
from typing import Any

from caption_assets.errors import UsageError
from caption_assets.settings.shapes import normalize_key
from caption_assets.steps.templates import render

DEFAULT_PRESET = "short"

PRESETS: dict[str, dict[str, Any]] = {
    "short": {
        "prompts": ["Describe this image in one or two sentences."],
        "sampling": {"max_tokens": 256},
    },
    "detailed": {
        "prompts": [
            "Describe this image in one thorough paragraph. Start with the main subject and what "
            "it is doing, then give the setting, colours, lighting, viewpoint and medium. Quote "
            "any legible text. State only what can be seen."
        ],
        "sampling": {"max_tokens": 512},
    },
    "tags": {
        "prompts": [
            "List 10 to 25 short tags for this image on one line, separated by commas, the most "
            "important first. Cover subjects, actions, setting and style. Give only the tags."
        ],
        "sampling": {"max_tokens": 160},
    },
    "alt-text": {
        "prompts": [
            "Write alt text for someone who cannot see this image: one plain sentence of at most "
            "25 words that says what matters in it. Give only that sentence."
        ],
        "sampling": {"max_tokens": 96},
        "rules": {"strip_openers": True},
    },
    "ocr": {
        "prompts": [
            "Copy out all the text in this image exactly as written, in reading order, keeping "
            "its line breaks. Add nothing. If there is none, answer: No text."
        ],
        "sampling": {"max_tokens": 1024, "temperature": 0},
        # A page may well say "I can't help you", with no quotation marks to show whose words.
        "rules": {"refusal": False},
    },
    "recaption": {
        "prompts": [
            "This image was published with the following text, which may be wrong or unrelated:\n"
            "{column:txt}\n\n"
            "Describe the image in two or three sentences. Keep names, places and titles from "
            "that text where the image bears them out, and do not mention the text itself."
        ],
        "sampling": {"max_tokens": 256},
    },
    # A trainer ties to the name whatever the captions leave unsaid.
    "character": {
        "prompts": [
            "The character in this image is called {column:subject}. Describe the image in one or "
            "two sentences, and use that name, spelt exactly so, inside the first. Give the pose, "
            "expression, clothing, setting, lighting and framing. Say nothing of the features "
            "that the character always has, such as face, eyes, hair, build and age."
        ],
        "sampling": {"max_tokens": 256},
        "rules": {"required_phrases": ["{column:subject}"], "strip_openers": True},
    },
    "style": {
        "prompts": [
            "Describe what this image depicts in one or two sentences: who or what is there, what "
            "is happening, and where. Work the words 'in the style of {column:subject}' into the "
            "first, spelt exactly so. Say nothing else of how it was made or how it looks, such "
            "as medium, technique, palette, texture, period or artist."
        ],
        "sampling": {"max_tokens": 256},
        "rules": {"required_phrases": ["{column:subject}"], "strip_openers": True},
    },
    "motion": {
        "prompts": [
            "Describe what moves in this video in two or three sentences: who or what it is, what "
            "it does, in which direction and how fast. Then say where it takes place. Speak of "
            "the video as a whole, and not of frames."
        ],
        "sampling": {"max_tokens": 256},
    },
    "camera": {
        "prompts": [
            "Describe the camera work in this video in one or two sentences: the size of the "
            "shot, the angle, and whether the camera is still, pans, tilts, zooms, follows "
            "something or is held by hand. Name the subject that it shows, and mention any cut."
        ],
        "sampling": {"max_tokens": 256},
    },
    "events": {
        "prompts": [
            "Tell what happens in this video from its start to its end, in order, in one "
            "paragraph. Say what is there at first, what changes, and how it ends. State only "
            "what can be seen, and do not mention frames or their times."
        ],
        "sampling": {"max_tokens": 512},
    },
}

_FOR_CLIPS = {
    "short": "Describe this video in one or two sentences: what it shows, and what happens.",
    "detailed": (
        "Describe this video in one thorough paragraph. Start with the main subject and what it "
        "does, in the order in which that happens. Then give the setting, colours and lighting, "
        "and how the camera moves. Quote any legible text. State only what can be seen, and do "
        "not mention frames or their times."
    ),
    "character": (
        "The character in this video is called {column:subject}. Describe the video in two or "
        "three sentences, and use that name, spelt exactly so, inside the first. Give what they "
        "do, in order, and the clothing, setting, lighting and camera work. Say nothing of the "
        "features that the character always has, such as face, eyes, hair, build and age."
    ),
}
"""The other presets for pictures only have their word for the picture changed."""

_FOR_PICTURES: dict[str, str] = {
    PRESETS[name]["prompts"][0]: prompt
    for name, prompt in {
        "motion": PRESETS["short"]["prompts"][0],
        "events": PRESETS["detailed"]["prompts"][0],
        "camera": (
            "Describe the camera work in this image in one or two sentences: the size of the "
            "shot, and the angle. Name the subject that it shows."
        ),
    }.items()
}
"""By the prompt for a clip. A model that is asked what moves in a picture makes something up."""

LATEST_VERSION = 2
REVISED = ("ocr", "recaption")
"""From version 2, `ocr` has no presence penalty, and `recaption` has `PLAIN_PROMPT`."""
PLAIN_PROMPT = "Describe the image in two or three sentences."
"""What `recaption` asks about a row that has no text."""

_IMAGE = re.compile(r"\b([Tt]his|the) image\b")
_BY_WORDING = {render(options["prompts"][0], {}): name for name, options in PRESETS.items()}


def preset_of(template: str) -> str | None:
    """The preset that has this prompt, whichever column it reads."""
    return _BY_WORDING.get(render(template, {}))


def for_clips(template: str) -> str:
    """A preset's prompt in the words for a clip. A user's own prompt is never changed."""
    preset = preset_of(template)
    if preset is None and template != PLAIN_PROMPT:
        return template
    return _FOR_CLIPS.get(preset or "") or _IMAGE.sub(r"\1 video", template)


def for_pictures(template: str) -> str:
    """A video preset's prompt in the words for a picture. Any other stays as it is."""
    return _FOR_PICTURES.get(template, template)


def preset_options(name: str) -> dict[str, Any]:
    """`recaption:COLUMN` takes the existing text from that column, rather than from `txt`."""
    wanted, _, column = name.partition(":")
    found = next((own for own in PRESETS if normalize_key(own) == normalize_key(wanted)), None)
    if found is None or (column and found != "recaption"):
        raise UsageError(
            f"There is no preset '{name}'. Choose from: {', '.join(PRESETS)}, recaption:COLUMN."
        )
    options = PRESETS[found]
    if not column.strip():
        return options
    field = f"{{column:{column.strip()}}}"
    return options | {
        "prompts": [text.replace("{column:txt}", field) for text in options["prompts"]]
    }
