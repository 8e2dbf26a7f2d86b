"""`skip` and the `skip_thresholds:` section: which rows are not worth a model call."""

import re
from typing import Any, Literal, get_args

from pydantic import Field

from caption_assets.errors import UsageError
from caption_assets.settings.base import Section

SkipReason = Literal["tiny", "blurry", "duplicate"]
SKIP_REASONS: tuple[SkipReason, ...] = get_args(SkipReason)
"""A row that has several is skipped for the first."""
SKIP_SETTINGS = ("skip", "skip_thresholds", "measure")


class SkipThresholds(Section):
    """The `skip_thresholds:` section. None of it is part of the recipe."""

    tiny: int = Field(default=64, ge=1)
    """A picture is tiny if its shorter side has fewer pixels than this."""
    blurry: float = Field(default=0.3, ge=0, le=1)
    """A picture is blurry if its sharpness is below this."""
    duplicate: int = Field(default=20, ge=0, le=32)
    """Two pictures can be the same if at most this many of their hashes' 256 bits differ."""


def from_skip_flag(given: Any) -> dict[str, Any]:
    """The settings that `--skip` stands for. A value is a reason, `reason=threshold` or `none`."""
    values = given if isinstance(given, list | set | frozenset) else [given or ""]
    reasons, thresholds = set(), {}
    for word in skip_words(" ".join(map(str, values))):
        reason, has_threshold, threshold = word.partition("=")
        if reason not in SKIP_REASONS:
            raise UsageError(
                f"--skip cannot be '{word}'. Choose from: {', '.join(SKIP_REASONS)}. "
                "To skip nothing, give --skip none by itself."
            )
        reasons.add(reason)
        if has_threshold:
            thresholds[reason] = _number(threshold, word)
    settings: dict[str, Any] = {"skip": [one for one in SKIP_REASONS if one in reasons]}
    return settings | ({"skip_thresholds": thresholds} if thresholds else {})


def skip_words(text: str) -> list[str]:
    """What a person has listed, with commas or spaces, in our spelling. `none` lists nothing."""
    # A comma before a digit is part of a number.
    typed = re.split(r"\s+|,(?!\d)", re.sub(r"\s*=\s*", "=", text.lower()))
    words = [re.sub(r"\Aduplicates\b", "duplicate", word) for word in typed if word]
    return [] if set(words) == {"none"} else words


def _number(text: str, word: str) -> float:
    text = re.sub(r"\A0,", "0.", text.removesuffix("px"))
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise UsageError(f"--skip {word} needs a number after the =, as in tiny=256.") from None
