"""What a dataset or a run has spent, as JSON values and in words."""

from contextlib import suppress
from typing import Any

from caption_assets.errors import UsageError
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.spending import Spent, Totals
from caption_assets.units import dollars


def budget_of(snapshot: Snapshot) -> float | None:
    """Reading the settings is slow and can fail, so `status` does it only where they name one."""
    with suppress(FileNotFoundError, UsageError):
        if b"budget" in snapshot.dataset.storage.read("dataset.yaml").lower():
            return snapshot.settings.engine.budget
    return None


def spending_fields(totals: Totals, budget: float | None) -> dict[str, Any]:
    """The part of `status --json` that is about money."""
    spent = totals.spent
    tokens = {
        "prompt": spent.prompt_tokens,
        "completion": spent.completion_tokens,
        "cached": spent.cached_tokens,
        "reasoning": spent.reasoning_tokens,
    }
    has_no_counts = not any(tokens.values()) and bool(spent.replies or totals.has_gap)
    return {
        "cost": totals.cost,
        "tokens": None if has_no_counts else tokens,
        "spending": {
            "budget": budget,
            "known_cost": round(spent.known_cost, 10),
            "replies": spent.replies,
            "replies_without_price": spent.unpriced,
            "replies_without_usage": spent.uncounted,
            "local_replies": spent.local,
            "all_on_record": not totals.has_gap,
        },
    }


def spending_lines(totals: Totals, budget: float | None) -> list[str]:
    lines = []
    if totals.spent.replies or totals.has_gap:
        lines.append(f"spent: {spent_in_words(totals.spent, has_gap=totals.has_gap)}")
    if budget is not None:
        left = max(budget - totals.spent.charged, 0)
        lines.append(f"budget: {dollars(budget)}, of which {dollars(left)} is left")
    return lines


def spent_in_words(spent: Spent, *, has_gap: bool = False) -> str:
    if has_gap and not spent.replies:
        return "unknown, because its model calls are not on record"
    used = _replies(spent.replies)
    if spent.prompt_tokens or spent.completion_tokens:
        used += (
            f", {spent.prompt_tokens:,} prompt and {spent.completion_tokens:,} completion tokens"
        )
    if spent.unpriced == spent.replies > 0 and not has_gap:
        return f"{used} (no price is known; if the server charges, set engine.price)"
    unknown = ["earlier model calls are not on record"] if has_gap else []
    if spent.unpriced:
        unknown.append(f"{_replies(spent.unpriced)} had no known price; engine.price gives one")
    if spent.uncounted:
        unknown.append(f"{_replies(spent.uncounted)} came with no token counts")
    if not unknown:
        return (
            f"{used}, on this machine" if spent.cost is None else f"{dollars(spent.cost)} ({used})"
        )
    amount = f"at least {dollars(spent.known_cost)}" if spent.known_cost else "an unknown amount"
    return f"{amount} ({used}): {', and '.join(unknown)}"


def _replies(count: int) -> str:
    return f"{count:,} {'reply' if count == 1 else 'replies'}"
