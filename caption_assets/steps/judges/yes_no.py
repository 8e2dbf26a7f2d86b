"""Puts a yes-or-no question to a chat model, and reads the probability of yes from its reply."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from caption_assets.engines.base import Call
from caption_assets.engines.verdict import Reply, Token, Verdict
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.chat.rules import reasoning

NO_VERDICT = "no_verdict"
ROOM_TO_REASON = 1024
"""The most tokens in the reply of a model that does not answer with its first."""

_ALTERNATIVES = 5
"""The most `top_logprobs` that every server which has them allows."""
_LEAST_PROBABILITY = 0.3
"""Where yes and no together have less than this, the model is writing something else."""
_FIRST_TOKENS = 4
"""Markup or a label may come before the word."""
_WORD = re.compile(r"[\W_]*(?:answer[\W_]*)?(yes|no)(?![^\W_])", re.IGNORECASE)
_END_OF_REASONING = re.compile(r"</think>|\[/THINK\]|<channel\|>|<\|message\|>")


class YesNoAsker:
    """What the engine sees of a verify stage. A verdict's text is the probability of yes."""

    def __init__(self, settings: StageSettings, fingerprint: str, *, own_limit: bool) -> None:
        """Unless the recipe has its `own_limit` of tokens, one token is tried first."""
        self.settings = settings
        self.fingerprint = fingerprint
        self._needs_room = own_limit

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def sampling(self) -> Mapping[str, Any]:
        return self.settings.sampling.as_request()

    def sampling_for(
        self, call: Call, retries: int, fault: str, *, loosen: bool
    ) -> Mapping[str, Any]:
        if not loosen:
            return self.sampling
        wanted = {"temperature": 0, "logprobs": True, "top_logprobs": _ALTERNATIVES}
        limit = {} if retries or self._needs_room else {"max_tokens": 1}
        return {**wanted, **self.sampling, **limit}

    def judge(self, reply: Reply, call: Call) -> Verdict:
        score = _from_tokens(reply.tokens)
        answer, _ = reasoning.as_raw(reply, (reply.finish_reason or "").lower(), self.settings)
        if score is None and (word := _WORD.match(answer.removeprefix("</think>"))):
            score = float(word[1].lower() == "yes")
        if score is not None:
            return Verdict(str(round(score, 4)))
        # A model that opens with reasoning or markup will do so every time.
        self._needs_room |= not answer[:1].isalpha()
        return Verdict(fault=NO_VERDICT, detail="The model answered neither yes nor no.")


def _from_tokens(tokens: Sequence[Token]) -> float | None:
    ends = [at for at, token in enumerate(tokens) if _END_OF_REASONING.search(token.text)]
    for token in tokens[ends[-1] + 1 if ends else 0 :][:_FIRST_TOKENS]:
        yes, no = (
            sum(chance for text, chance in token.likeliest if _bare(text) == word)
            for word in ("yes", "no")
        )
        if yes + no >= _LEAST_PROBABILITY:
            return yes / (yes + no)
        if _bare(token.text) not in ("", "answer"):
            break
    return None


def _bare(token: str) -> str:
    """Without markup, or the marks that tokenizers write for a space."""
    return re.sub(r"[\W_Ġ]", "", token).lower()
