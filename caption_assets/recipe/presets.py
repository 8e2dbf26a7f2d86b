"""Ready-made stage options. A preset's wording is part of users' recipes, so it never changes."""

from typing import Any

from caption_assets.errors import UsageError

DEFAULT_PRESET = "short"

PRESETS: dict[str, dict[str, Any]] = {
    "short": {
        "prompts": ["Describe this image in one or two sentences."],
        "sampling": {"max_tokens": 256},
    },
}


def preset_options(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        raise UsageError(f"There is no preset '{name}'. Choose from: {', '.join(PRESETS)}.")
    return PRESETS[name]
