"""The most that a request can cost, which is held back until its reply is in.

The reply's part is certain, because `max_tokens` bounds it. That bound is usually many times a real
reply, so when money runs short the request goes out with a lower one.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from caption_assets.engines.base import Question
from caption_assets.pipeline.money.allowance import ROUNDING
from caption_assets.store.spending import LargestRequest

_PROMPT_MARGIN = 1.2
_MOST_TOKENS_A_PICTURE = 50_000
"""For a model that has yet to reply. GPT-4o mini counts up to 48,169."""
_REPLIES_TO_GO_BY = 8
_BYTES_A_TOKEN, _PIXELS_A_TOKEN = 4, 750


class Hold(NamedTuple):
    """Money that is set aside for a request, and the most tokens that its reply may then have."""

    amount: float
    tokens: int


def weight_of(question: Question, max_pixels: int) -> float:
    """A rough count of a request's tokens. Once a model has replied, only its ratios matter."""
    call = question.call
    text = f"{call.system or ''}{max(call.prompt, call.retry_prompt or '', key=len)}"
    pixels = sum(min(picture.width * picture.height, max_pixels) for picture in question.pictures)
    return 1 + len(text.encode(errors="replace")) / _BYTES_A_TOKEN + pixels / _PIXELS_A_TOKEN


def most_prompt_tokens(question: Question, weight: float, size: LargestRequest | None) -> int:
    if size is None:
        return math.ceil(weight * _BYTES_A_TOKEN) + _MOST_TOKENS_A_PICTURE * len(question.pictures)
    return math.ceil(size.prompt_tokens * max(weight / size.weight, 1) * _PROMPT_MARGIN)


@dataclass(frozen=True, slots=True)
class Quote:
    """What one request can cost, in US dollars."""

    prompt: float
    """At most."""
    likely_prompt: float
    """The same, except before the model's first reply, when `prompt` is far too high."""
    a_token: float
    """For each token of the reply."""
    max_tokens: int
    size: LargestRequest | None
    """Of earlier requests like it, if there have been any."""

    def hold(self, left: float, requests: int) -> Hold:
        """`requests`, in flight or waiting, share what is `left`."""
        size = self.size
        longest = size.completion_tokens if size else 0
        # Some servers write more than they are asked to.
        tokens = max(self.max_tokens, longest)
        is_short = requests * (self.prompt + tokens * self.a_token) > left
        if is_short and self.a_token and size and size.replies >= _REPLIES_TO_GO_BY:
            tokens = min(tokens, 2 * max(longest, 1))
        return Hold(self.prompt + tokens * self.a_token, tokens)

    def last_hold(self, left: float) -> Hold | None:
        """All that is left, if that pays for a reply as long as the longest so far."""
        size, spare = self.size, left - self.likely_prompt + ROUNDING
        if spare < 0:
            return None
        if size is None:
            spare /= 2  # The other half is for a prompt that is larger than we guess.
        tokens = int(spare / self.a_token) if self.a_token else self.max_tokens
        needed = size.completion_tokens if size and self.a_token else 1
        return Hold(left, tokens) if tokens >= max(needed, 1) else None
