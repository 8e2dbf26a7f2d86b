"""The tokens that a reply says it used."""

from typing import Any, NamedTuple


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


def usage_in(body: Any) -> Usage:
    if not isinstance(body, dict) or not isinstance(usage := body.get("usage"), dict):
        return Usage()
    prompt, completion = _tokens(usage, "prompt_tokens"), _tokens(usage, "completion_tokens")
    reasoning = cached = written = 0
    if details := usage.get("completion_tokens_details"):
        reasoning = _tokens(details, "reasoning_tokens")
    if reasoning > completion:
        completion += reasoning
    # Gemini and xAI charge for reasoning, but count it only in the total.
    if prompt and (hidden := _tokens(usage, "total_tokens") - prompt - completion) > 0:
        completion, reasoning = completion + hidden, max(reasoning, hidden)
    if details := usage.get("prompt_tokens_details"):
        cached = min(_tokens(details, "cached_tokens"), prompt)
        written = min(_tokens(details, "cache_write_tokens"), prompt - cached)
    tier, model = str(body.get("service_tier") or ""), str(body.get("model") or "")
    return Usage(prompt, completion, cached, written, reasoning, tier, model)


def _tokens(counts: Any, name: str) -> int:
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, (int, float)) and 0 <= value < 1 << 24 else 0
