"""Tags in a caption: the short parts that commas, or a sentence's end, set apart."""

import re
from functools import lru_cache

from caption_assets.exports.shaping import with_affixes
from caption_assets.steps.text import count_words
from caption_assets.store.replacements import substituted

_COMMA = re.compile(r"[,，、\n]|[.!?]\s")
_MOST_WORDS = 4


def tags_in(text: str) -> set[str]:
    """In lower case. Where most parts are longer than a tag, the text is prose and has none."""
    parts = [part for one in _COMMA.split(text.lower()) if (part := one.strip().removesuffix("."))]
    short = {part for part in parts if count_words(part) <= _MOST_WORDS}
    is_a_list = len(parts) > 1 and 2 * len(short) >= len(set(parts))
    return short if is_a_list else set()


def has_tag(text: str, tag: str) -> bool:
    return bool(_pattern(tag).search(text))


def with_tag(text: str, tag: str, *, first: bool = False) -> str:
    if has_tag(text, tag):
        return text
    return with_affixes(text, tag, "") if first else with_affixes(text, "", tag)


def without_tag(text: str, tag: str) -> str:
    """The same words inside a longer tag or a sentence stay."""
    return substituted(_pattern(tag), "", text)


@lru_cache(maxsize=64)
def _pattern(tag: str) -> re.Pattern[str]:
    words = r"\s+".join(map(re.escape, tag.split()))
    start = r"(?:^|(?<=[,，、])|(?<=[,，、.!?] ))"
    return re.compile(
        rf"{start}{words}(?:[，、]|(?= *(?:,|\.?$|\. )))", re.IGNORECASE | re.MULTILINE
    )
