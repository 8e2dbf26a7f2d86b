"""What a reply says that it used, and the meter that each request passes through."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from caption_assets.engines.base import Question
from caption_assets.engines.chat import ChatCompletion
from caption_assets.engines.waiting import Waiting
from caption_assets.settings.engine import EndpointSettings


class Usage(NamedTuple):
    """The tokens of one reply. All are 0 where the server gave no counts."""

    prompt: int = 0
    completion: int = 0
    cached: int = 0
    cache_written: int = 0
    """These two are parts of `prompt`."""
    reasoning: int = 0
    """A part of `completion`."""
    tier: str = ""
    model: str = ""
    """Both as the reply names them, which may not be as the request did."""


Count = Callable[[Usage], object]
Post = Callable[[dict[str, Any], Count], Awaitable[ChatCompletion]]
"""Sends a request's fields. It counts any reply, also one that it goes on to raise a fault for."""


class ServerMeter(Protocol):
    """Counts what one server's replies cost, and holds back requests that cannot be paid for."""

    async def send(
        self, question: Question, fields: dict[str, Any], post: Post, waiting: Waiting
    ) -> ChatCompletion: ...


MeterFor = Callable[[EndpointSettings | None, str], ServerMeter]
"""Takes an endpoint, or None for a server that we start, and the model's name there."""


def usage_in(body: Any) -> Usage:
    if not isinstance(body, dict) or not isinstance(usage := body.get("usage"), dict):
        return Usage()
    prompt, completion = _tokens(usage, "prompt_tokens"), _tokens(usage, "completion_tokens")
    reasoning = _tokens(usage.get("completion_tokens_details"), "reasoning_tokens")
    if reasoning > completion:
        completion += reasoning
    # Gemini and xAI charge for reasoning, but count it only in the total.
    if prompt and (hidden := _tokens(usage, "total_tokens") - prompt - completion) > 0:
        completion, reasoning = completion + hidden, max(reasoning, hidden)
    details = usage.get("prompt_tokens_details")
    cached = min(_tokens(details, "cached_tokens"), prompt)
    written = min(_tokens(details, "cache_write_tokens"), prompt - cached)
    tier, model = str(body.get("service_tier") or ""), str(body.get("model") or "")
    return Usage(prompt, completion, cached, written, reasoning, tier, model)


def _tokens(counts: Any, name: str) -> int:
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 1 << 24 else 0
