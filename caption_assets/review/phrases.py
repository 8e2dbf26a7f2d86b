"""The phrases that many captions share, which a trainer would learn along with the subject."""

import re
from collections import Counter
from collections.abc import Sequence

from caption_assets.steps.text import UNSPACED

_LEAST_SHARE = 1 / 3
_LONGEST = 30
"""In words. Captions that share more than this are listed as repeats."""
_SAME_PHRASE = 0.9
"""A phrase is not listed if a longer one accounts for this share of its captions."""
_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+(?:['’-][^\W{UNSPACED}]+)*|[^\w\s]")
_SPACE_IN_UNSPACED = re.compile(rf"(?<=[{UNSPACED}]) (?=[{UNSPACED}])")
_FILLERS = re.compile(
    r"an?|and|are|as|at|by|for|from|has|have|in|is|its?|of|on|or|that|the|there|this|to|with"
)

_Phrase = tuple[str, ...]


def shared_phrases(
    captions: Sequence[str], least_share: float = _LEAST_SHARE
) -> list[tuple[str, int]]:
    """Each with the number of captions that hold it, the commonest first."""
    counts = _frequent([_WORD.findall(text.lower()) for text in captions], least_share)
    parts = {
        part
        for phrase, count in counts.items()
        for part in (phrase[1:], phrase[:-1])
        if part and count >= _SAME_PHRASE * counts[part]
    }
    found = [
        (_SPACE_IN_UNSPACED.sub("", " ".join(phrase)), count)
        for phrase, count in counts.items()
        if phrase not in parts and not all(map(_FILLERS.fullmatch, phrase))
    ]
    return sorted(found, key=lambda one: (-one[1], one[0]))


def common_phrases(captions: Sequence[str], least_share: float) -> list[tuple[str, int]]:
    """Down to a small share, for browsing. None trails off, as `a cat on the` does."""
    found = shared_phrases(captions, least_share)
    return [(text, count) for text, count in found if not _FILLERS.fullmatch(text.split()[-1])]


def _frequent(captions: list[list[str]], least_share: float) -> dict[_Phrase, int]:
    """Only a frequent phrase can start a longer one, so each round looks at fewer places."""
    least = max(2, least_share * len(captions))
    found: dict[_Phrase, int] = {}
    places = [(words, list(range(len(words)))) for words in captions]
    for length in range(1, _LONGEST + 1):
        counts: Counter[_Phrase] = Counter()
        for words, starts in places:
            # No phrase crosses a punctuation mark.
            starts[:] = [
                at
                for at in starts
                if at + length <= len(words)
                and words[at + length - 1][0].isalnum()
                and (length == 1 or tuple(words[at : at + length - 1]) in found)
            ]
            counts.update({tuple(words[at : at + length]) for at in starts})
        found |= {phrase: count for phrase, count in counts.items() if count >= least}
    return found
