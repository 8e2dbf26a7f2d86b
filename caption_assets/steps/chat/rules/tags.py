"""A reply to the `tags` preset must be a list of tags, and not prose or a form."""

import re

from caption_assets.steps.chat.rules.draft import ReplyDraft, RuleFault
from caption_assets.steps.text import count_words

_SEPARATOR = re.compile(r"[,;\n，、；،]")
_GRAMMAR = re.compile(r"\b(?:an?|the|is|are|of|with)\b", re.IGNORECASE)
"""Tells a sentence from tags that have only spaces between them."""
_VERB = re.compile(r"\b(?:is|are) ")
"""Makes a sentence of even a few words."""
_HEADING = re.compile(r"\b(?:subjects?|actions?|setting|style): ", re.IGNORECASE)
"""A small model takes the prompt's 'Cover subjects, actions...' for a form to fill in."""
_LONGEST_TAG = 6
"""In words. A list may hold a longer tag, so long as most of its words are in short ones."""


def check(draft: ReplyDraft) -> RuleFault | None:
    asks_for_tags = draft.asked.preset == "tags" and draft.strings is None
    if not (asks_for_tags and draft.is_new and draft.rules.not_tags):
        return None
    tags = _SEPARATOR.split(draft.text)
    in_sentences = sum(count_words(tag) for tag in tags if _is_sentence(tag, len(tags) == 1))
    is_form = len(_HEADING.findall(draft.text)) > 1 or "cover subjects" in draft.text.lower()
    if 2 * in_sentences <= count_words(draft.text) and not is_form:
        return None
    return RuleFault(
        "not_tags",
        "The reply is not a list of short tags with commas. Try a larger model, or keep such "
        "replies with `rules: {not_tags: false}`.",
    )


def _is_sentence(tag: str, is_whole_reply: bool) -> bool:
    if not _GRAMMAR.search(tag):
        return False
    is_long = count_words(tag) > _LONGEST_TAG
    return is_long or bool(_VERB.search(tag)) or (is_whole_reply and tag.endswith("."))
