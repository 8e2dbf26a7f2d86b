"""The model says back the words that we put among a clip's frames: the preamble, and the times."""

import re

from caption_assets.steps.chat.rules.draft import ReplyDraft, RuleFault

_WORD = re.compile(r"[^\W\d_]+")
_PREAMBLE_WORDS = frozenset(
    {"sure", "this", "these", "those", "it", "they", "here", "there", "is", "are", "s", "re"}
    | {"a", "the", "one", "single", "same", "of", "from", "in"}
    | {"frame", "frames", "video", "order", "sequence"}
)
_TIME_WORDS = frozenset({"at", "s", "sec", "second", "seconds", "and", "to", "frame"})
_TIME = re.compile(r"(?:\.\d+ ?|\d )s(?:ec(?:onds?)?)?\b", re.IGNORECASE)
_LABEL = r"at \d+(?:\.\d+)? ?s\**:"
_ANY_LABEL = re.compile(_LABEL, re.IGNORECASE)
_EMPTY_LABELS = re.compile(rf"(?:\s*{_LABEL}(?= *\n|\s*{_LABEL}))+\s*", re.IGNORECASE)
_FIRST_SENTENCE = re.compile(r"[^.:!\n]{1,80}[.:!\n]\**\s*")


def check(draft: ReplyDraft) -> RuleFault | None:
    """A reply of nothing else is rejected. Before a caption, the preamble is removed."""
    if not draft.call.is_clip:
        return None
    if _is_only_ours(draft.main_passage, draft.asked.wants_a_caption):
        if not (draft.is_new and draft.rules.prompt_echo):
            return None
        return RuleFault(
            "prompt_echo",
            "The model said back the words that introduce a clip's frames, or their times. Try "
            "a larger model, or a lower video.max_frames.",
        )
    if draft.may_clean and draft.rules.chatter and draft.strings is None:
        first = _FIRST_SENTENCE.match(draft.text)
        if first and (words := _words(first[0])) <= _PREAMBLE_WORDS and _is_whole_preamble(words):
            labels = _EMPTY_LABELS.match(draft.text, first.end())
            draft.clean(draft.text[(labels or first).end() :])
    return None


def _is_only_ours(text: str, wants_a_caption: bool) -> bool:
    words = _words(text)
    if not words <= _PREAMBLE_WORDS | _TIME_WORDS:
        return False
    if wants_a_caption:
        return bool(words & {"frame", "frames"} or _TIME.search(text))
    # "At 1.25 s." or "The frames are in order." may be the answer to a user's own question.
    return _is_whole_preamble(words) or bool(_ANY_LABEL.search(text))


def _is_whole_preamble(words: set[str]) -> bool:
    return {"video", "order"} <= words and bool(words & {"frame", "frames"})


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
