"""The model says the prompt back. A reply that holds the prompt among other words passes."""

import functools
import re

from caption_assets.steps.chat.rules.draft import ReplyDraft, RuleFault

_NOT_A_WORD = re.compile(r"[\W_]+")
_ADDRESS = re.compile(
    r"\W*(?:(?:user|human|question|prompt|instruction)\W*:\W*)?"
    r"(?:(?:please|(?:can|could) you),? )*",
    re.I,
)
_THIS = re.compile(r"\b(?:this|that)\b")
# Of a prompt's letters. A smaller part may be an answer that the prompt offers, such as "No text".
_LEAST_SHARE = 0.7


def check(draft: ReplyDraft) -> RuleFault | None:
    if not (draft.is_new and draft.rules.prompt_echo) or draft.strings is not None:
        return None
    call = draft.call
    said = _ADDRESS.sub("", draft.text, count=1)
    start = said.partition(" ")[0][:7].lower().rstrip(".,:!?")
    texts = (call.prompt, call.retry_prompt, call.system)
    sent = [text for text in texts if text and start in text.lower()]
    if not sent or _ends_in_a_new_word(said, [*sent, *draft.asked.prompts]):
        return None
    reply = _letters(said)
    # Where the prompt is only a row's text, to be corrected or translated, the same may be right.
    own = [letters for text in draft.asked.prompts if (letters := _prompt_letters(text))]
    is_whole = own and any(reply in (one, one * 2) for one in map(_prompt_letters, sent))
    is_most = any(reply in one and len(reply) >= _LEAST_SHARE * len(one) for one in own)
    if not (reply and (is_whole or is_most)):
        return None
    return RuleFault(
        "prompt_echo",
        "The model said the prompt back. Check the server's chat template, or try another prompt.",
        suspect_engine=True,
    )


def _ends_in_a_new_word(said: str, prompts: list[str]) -> bool:
    """This clears most captions, and is much quicker than comparing all of one."""
    last = said.rpartition(" ")[2].lower().rstrip(".")
    if not last.isalnum() or last in ("this", "that"):
        return False
    return not any(last in _prompt_letters(text) * 2 for text in prompts)


def _letters(text: str) -> str:
    """One spelling for a request, whoever is said to make it and however politely."""
    return _NOT_A_WORD.sub("", _THIS.sub("the", _ADDRESS.sub("", text.lower(), count=1)))


_prompt_letters = functools.lru_cache(maxsize=64)(_letters)
