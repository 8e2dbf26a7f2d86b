"""A reply with nothing to read."""

import re

from caption_assets.recipe.rules.draft import Draft, Fault

# A letter, a digit or an emoji.
_CONTENT = re.compile(r"[^\W_]|[\u2600-\u27bf\U0001f000-\U0001faff]")


def check(draft: Draft) -> Fault | None:
    if not draft.rules.empty or draft.strings is not None or _CONTENT.search(draft.text):
        return None
    return Fault("empty", "The reply holds no words.", suspect_engine=True)
