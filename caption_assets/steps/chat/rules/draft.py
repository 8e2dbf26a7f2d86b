"""What the rules work on, and what they return."""

import re
from dataclasses import dataclass, field

from caption_assets.engines.base import Call
from caption_assets.settings.rules import RuleSettings
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.chat.rules.asked import Asked

CLEANED = "cleaned"
"""The flag of a caption from which a rule removed marks, chatter, markdown or an opener."""
STOPPED_SHORT = frozenset({"length", "max_tokens", "model_length", "abort", "error"})
"""The finish reasons of a reply that the model did not end itself."""

_UNSTORABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff\ufeff]")


def storable(text: str) -> str:
    """Without control characters, or the half surrogates that JSON can carry and UTF-8 cannot."""
    return (text if text.isprintable() else _UNSTORABLE.sub(" ", text)).strip()


@dataclass(frozen=True, slots=True)
class RuleFault:
    """The rule that a reply broke, and how."""

    name: str
    detail: str
    suspect_engine: bool = False


@dataclass(slots=True)
class ReplyDraft:
    """A reply on its way to being a caption."""

    text: str
    finish_reason: str
    stage: StageSettings
    call: Call
    asked: Asked
    is_new: bool
    """False for a stored reply. Rules that it may have been stored without must let it pass."""
    may_clean: bool
    """A stored reply is cleaned again only if it was cleaned at first."""
    flags: list[str] = field(default_factory=list)
    strings: list[str] | None = None
    """The string values of a structured reply, once it has been parsed."""
    value: object = None
    """And its parsed value."""
    rules: RuleSettings = field(init=False)
    stopped_short: bool = field(init=False)

    def __post_init__(self) -> None:
        self.rules, self.stopped_short = self.stage.rules, self.finish_reason in STOPPED_SHORT

    def clean(self, text: str) -> None:
        if text != self.text and CLEANED not in self.flags:
            self.flags.append(CLEANED)
        self.text = text

    @property
    def passages(self) -> list[str]:
        """The model's own words, without JSON's keys and punctuation."""
        return [self.text] if self.strings is None else self.strings

    @property
    def main_passage(self) -> str:
        """Where a model that is forced to write JSON would put an excuse."""
        return self.text if self.strings is None else max(self.strings, key=len, default="")
