"""Amounts of money as people type them, and the price of a model's tokens."""

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from caption_assets.errors import UsageError
from caption_assets.settings.base import Section

_WITH_CURRENCY = re.compile(r"(?i)(?:US\$|USD|\$)?\s*(.*?)\s*(?:USD|\$|dollars?)?", re.DOTALL)
_PLAIN = re.compile(r"(?i)(\d+(_\d{3})*\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"\d+,\d+", re.ASCII)


def _amount(value: Any) -> float:
    match = _WITH_CURRENCY.fullmatch(str(value).strip())
    text = match[1] if match else ""
    if _GROUPED.fullmatch(text) and _DECIMAL_COMMA.fullmatch(text):
        readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise ValueError(f"'{value}' could mean {readings}. Give it without the comma")
    if _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    elif _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if not (_PLAIN.fullmatch(text) and math.isfinite(float(text))):
        raise ValueError(
            f"'{value}' is not an amount. Give a number of US dollars, zero or more, such as 2.50"
        )
    return float(text)


Amount = Annotated[float, BeforeValidator(_amount)]
"""US dollars."""


def parse_max_cost(value: object) -> float | None:
    try:
        return None if value is None else _amount(value)
    except ValueError as error:
        # A shell turns an unquoted $5 into nothing, and $0.50 into its own name and ".50".
        is_eaten = re.fullmatch(r"|\S*sh(\.\d+)?", str(value))
        hint = " Leave out the $, which your shell has replaced." if is_eaten else ""
        raise UsageError(f"--max-cost: {error}.{hint}") from None


class PriceSettings(Section):
    """What a million tokens cost."""

    input: Amount
    output: Amount
    """Reasoning tokens are output too."""
    cached_input: Amount | None = None
    """For prompt tokens that the server has read from its cache. By default, `input`."""
