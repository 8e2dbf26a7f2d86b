"""Optional: bounds on a caption's length."""

from caption_assets.recipe.rules.draft import Draft, Fault
from caption_assets.recipe.text import clip_tokens, count_words


def check(draft: Draft) -> Fault | None:
    rules = draft.rules
    if rules.min_words or rules.max_words:
        words = sum(map(count_words, draft.passages))
        if rules.min_words and words < rules.min_words:
            return Fault("too_short", f"{words} words, and rules.min_words is {rules.min_words}.")
        if rules.max_words and words > rules.max_words:
            return Fault("too_long", f"{words} words, and rules.max_words is {rules.max_words}.")
    if (most := rules.max_clip_tokens) and (tokens := clip_tokens(draft.text)) > most:
        return Fault("too_long", f"{tokens} CLIP tokens, and rules.max_clip_tokens is {most}.")
    return None
