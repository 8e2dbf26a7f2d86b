"""The quality rules: a reply goes in, and a caption or a named fault comes out.

A rule is a function that may mend the draft, and returns a RuleFault to reject it. To add one,
give it a module here and a line in RULES. A new default rule must act only where `draft.is_new`,
so that captions which were stored without it stay as they are.
"""

from collections.abc import Callable

from caption_assets.engines.base import Call
from caption_assets.engines.verdict import Reply, Verdict
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.chat.rules import (
    banned,
    blind,
    chatter,
    custom,
    cut_off,
    echo,
    empty,
    frames,
    garbage,
    length,
    loop,
    markdown,
    openers,
    reasoning,
    refusal,
    required,
    scripts,
    structured,
    tags,
)
from caption_assets.steps.chat.rules.asked import asked_by
from caption_assets.steps.chat.rules.draft import CLEANED, ReplyDraft, RuleFault
from caption_assets.steps.chat.rules.retry import retry_sampling

__all__ = ["judge", "retry_sampling"]

# The first fault names the reply, so a cause comes before its symptoms: a loop is also cut off.
RULES: tuple[Callable[[ReplyDraft], RuleFault | None], ...] = (
    refusal.check_server,
    reasoning.check,
    structured.parse,
    chatter.strip,
    frames.check,
    blind.check,
    refusal.check,
    loop.check,
    empty.check,
    echo.check,
    garbage.check,
    structured.check,
    cut_off.check,
    scripts.check,
    markdown.strip,
    openers.strip,
    tags.check,
    banned.check,
    required.check,
    length.check,
    custom.check,
)


def judge(
    reply: Reply, stage: StageSettings, call: Call, stored_flags: tuple[str, ...] | None = None
) -> Verdict:
    """The rules see only `raw` and the finish reason, so a stored reply can be judged again.

    `stored_flags` are given for a stored reply, and are those that it was stored with.
    """
    asked, is_new = asked_by(call, stage), stored_flags is None
    finish_reason = (reply.finish_reason or "").lower()
    refused = refusal.as_raw(reply)
    raw, whole = (refused, refused) if refused else reasoning.as_raw(reply, finish_reason, stage)
    may_clean = stored_flags is None or CLEANED in stored_flags
    draft = ReplyDraft(raw, finish_reason, stage, call, asked, is_new, may_clean)
    for rule in RULES:
        if fault := rule(draft):
            return Verdict(
                raw=raw, fault=fault.name, detail=fault.detail, suspect_engine=fault.suspect_engine
            )
    # A flag says that something more was removed, so nothing of the reply is thrown away.
    return Verdict(draft.text, whole if draft.flags else raw, tuple(draft.flags))
