"""Optional: phrases that no caption may hold."""

from caption_assets.recipe.rules.draft import Draft, Fault
from caption_assets.recipe.rules.phrases import any_of, fold


def check(draft: Draft) -> Fault | None:
    if not draft.rules.banned_phrases:
        return None
    banned = any_of(tuple(draft.rules.banned_phrases))
    for text in draft.passages:
        if found := banned.search(fold(text)):
            return Fault("banned_phrase", f"The reply has {found[0]!r}, from rules.banned_phrases.")
    return None
