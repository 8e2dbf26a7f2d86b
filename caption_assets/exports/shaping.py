"""Trigger words and length budgets: what an export does to a caption's text."""

import re
from collections.abc import Callable

from caption_assets.errors import UsageError
from caption_assets.settings.exports import ExportSettings
from caption_assets.steps.text import clip_tokens, count_words, shorten
from caption_assets.store.sidecars import one_line

_STOPS = tuple(",.:;!?…")
_WIDE_STOPS = tuple("，。、：；！？")


def with_affixes(text: str, prefix: str, suffix: str) -> str:
    """An affix with no separator of its own gets one. One that is there already is not repeated."""
    if prefix.strip() and not _starts_with(prefix, text):
        text = prefix + _separator(prefix) + text
    if suffix.strip() and not _ends_with(suffix, text):
        has_its_own = suffix[0].isspace() or suffix.startswith(_STOPS + _WIDE_STOPS)
        text += suffix if has_its_own else _separator(text) + suffix
    return text


def without_affixes(text: str, prefix: str, suffix: str) -> str:
    """Takes off what `with_affixes` put on. A trigger word inside a sentence stays."""
    if prefix.strip():
        joined = one_line(prefix + _separator(prefix) + "x")[:-1]
        text = re.sub(r"\A" + r"\s+".join(map(re.escape, joined.split(" "))), "", text)
    if (ending := one_line(suffix)) and text.endswith(ending):
        rest = text.removesuffix(ending).rstrip()
        for shorter in (rest.removesuffix(","), rest):
            if one_line(with_affixes(shorter, "", suffix)) == text:
                return shorter
    return text


def with_prefix_replaced(text: str, earlier: str, prefix: str) -> str:
    """For a text that is about to get `prefix`. An earlier one goes where it is a tag of its own,
    and becomes `prefix` where it starts the text. Elsewhere it may be an ordinary word.

    A text that has both is about two things, and stays as it is."""
    word = bare_affix(earlier)
    if word != bare_affix(prefix) and mentions(text.replace(word, ""), prefix):
        return text
    text = ",".join(tag for tag in text.split(",") if tag.strip() != word).strip() or text
    if is_one_name(prefix) and (start := _starts_with(earlier, text)):
        return bare_affix(prefix) + text[start.end() :]
    return text


def is_one_name(prefix: str) -> bool:
    """Not a list of tags, so it can take a word's place in a sentence."""
    return "," not in bare_affix(prefix)


def mentions(text: str, affix: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(bare_affix(affix))}(?![\w-])", text))


def _separator(left: str) -> str:
    if left[-1:].isspace() or left.endswith(_WIDE_STOPS):
        return ""
    return " " if left.endswith(_STOPS) else ", "


def _starts_with(prefix: str, text: str) -> re.Match[str] | None:
    return re.match(rf"{re.escape(bare_affix(prefix))}(?![\w-])", text)


def _ends_with(suffix: str, text: str) -> re.Match[str] | None:
    return re.search(rf"(?<![\w-]){re.escape(bare_affix(suffix))}\Z", text)


def bare_affix(affix: str) -> str:
    return affix.strip().strip(",，").strip() or affix


class Shaper:
    """Adds the trigger words, and cuts the caption until the whole fits every length budget."""

    def __init__(self, settings: ExportSettings) -> None:
        self._affixes = settings.prefix, settings.suffix
        budgets: dict[str, tuple[int | None, Callable[[str], int]]] = {
            "words": (settings.max_words, count_words),
            "clip_tokens": (settings.max_clip_tokens, clip_tokens),
            "characters": (settings.max_characters, len),
        }
        self._budgets = {unit: (most, size) for unit, (most, size) in budgets.items() if most}
        self._room = {
            unit: most - size(with_affixes("x", *self._affixes)) + size("x")
            for unit, (most, size) in self._budgets.items()
        }
        for unit, room in self._room.items():
            if room < 1:
                raise UsageError(
                    f"The prefix and suffix alone fill --max-{unit.replace('_', '-')}. Raise it."
                )

    def shape(self, text: str) -> tuple[str, bool]:
        """The caption, which is empty if nothing is left of it, and whether it was cut."""
        if not one_line(text):
            return "", False
        whole = with_affixes(text, *self._affixes)
        if all(size(whole) <= most for most, size in self._budgets.values()):
            return whole, False
        short = shorten(text, **self._room)
        return short and with_affixes(short, *self._affixes), True
