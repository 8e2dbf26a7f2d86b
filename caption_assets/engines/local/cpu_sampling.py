"""The cpu engine's sampler. Every request in a batch has its own settings and its own seed."""

from collections.abc import Callable
from typing import Any

import torch
from transformers import GenerationConfig

from caption_assets.engines.local.cpu_protocol import ChatRequest

_LEAST_LOGPROB = -9999.0
"""Stands for a probability of 0, since JSON has no infinity."""


def logprob_entry(
    logits: torch.Tensor, token: int, alternatives: int, decode: Callable[..., str]
) -> dict[str, Any]:
    """As in vLLM, these are the model's own probabilities, before any temperature or penalty."""
    logprobs = logits.float().log_softmax(-1).clamp(min=_LEAST_LOGPROB).cpu()

    def described(one: int) -> dict[str, Any]:
        return {"token": decode([one]), "logprob": float(logprobs[one])}

    likeliest = logprobs.topk(alternatives).indices.tolist()
    return described(token) | {"top_logprobs": list(map(described, likeliest))}


class Sampler:
    """Chooses the tokens of one request's reply."""

    def __init__(self, request: ChatRequest, defaults: GenerationConfig) -> None:
        self._request = request
        own_temperature = (defaults.temperature or 1.0) if defaults.do_sample else 0.0
        self._temperature = own_temperature if request.temperature is None else request.temperature
        self._top_k = (defaults.top_k or 0) if request.top_k is None else request.top_k
        self._top_p = request.top_p or defaults.top_p or 1.0
        self._repetition_penalty = request.repetition_penalty or defaults.repetition_penalty or 1.0
        self._random = torch.Generator()
        if request.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(request.seed % 2**64)

    def choose(self, logits: torch.Tensor, prompt: list[int], reply: list[int]) -> int:
        logits = self._penalized(logits.to("cpu", torch.float32, copy=True), prompt, reply)
        if self._temperature < 1e-5:
            return int(logits.argmax())
        chances = (logits / self._temperature).softmax(-1)
        kept = chances.sort(descending=True).values
        kept = kept[kept >= kept[0] * (self._request.min_p or 0)]
        if self._top_k > 0:
            kept = kept[: self._top_k]
        kept = kept[kept.cumsum(0) - kept < self._top_p * kept.sum()]
        # Drawn over the whole vocabulary in its own order, so that a seed's random numbers meet
        # the same tokens whatever rounding the rest of the batch causes.
        return int(torch.multinomial(chances * (chances >= kept[-1]), 1, generator=self._random))

    def _penalized(self, logits: torch.Tensor, prompt: list[int], reply: list[int]) -> torch.Tensor:
        """As in vLLM, only the repetition penalty counts the prompt's tokens."""
        if (penalty := self._repetition_penalty) != 1:
            seen = torch.tensor(prompt + reply)
            scores = logits[seen]
            logits[seen] = torch.where(scores > 0, scores / penalty, scores * penalty)
        presence = self._request.presence_penalty or 0
        frequency = self._request.frequency_penalty or 0
        if reply and (presence or frequency):
            counts = torch.tensor(reply).bincount(minlength=len(logits))
            logits -= frequency * counts + presence * (counts > 0)
        return logits
