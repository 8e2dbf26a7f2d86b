"""A person's regular expression, with a limit on its time.

Python's `re` cannot be stopped, and some patterns would hold the whole process for years.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import regex

from caption_assets.errors import UsageError
from caption_assets.store.replacements import substituted

SECONDS_FOR_A_CAPTION = 1.0


class _Timed(NamedTuple):
    """All that `substituted` uses of a pattern."""

    pattern: Any

    def sub(self, new: Callable[[re.Match[str]], str], text: str) -> str:
        try:
            return str(self.pattern.sub(new, text, timeout=SECONDS_FOR_A_CAPTION))
        except TimeoutError:
            raise UsageError(
                "That regular expression takes too long, so nothing was changed. "
                "Avoid a repeat inside a repeat, as in (a+)+."
            ) from None


def by_expression(old: str, new: str) -> Callable[[str], str]:
    try:
        re.compile(old).sub(new, "")  # This checks the groups that `new` names, with no match.
        timed = cast(re.Pattern[str], _Timed(regex.compile(old)))
    except (re.error, regex.error, IndexError, OverflowError, RecursionError) as error:
        raise UsageError(f"That is not a usable regular expression: {error}.") from None
    return lambda text: substituted(timed, new, text, groups=True)
