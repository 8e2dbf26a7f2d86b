"""What a model replied, and what the quality rules made of it."""

import msgspec


class Token(msgspec.Struct, frozen=True):
    """One token of a reply."""

    text: str
    likeliest: tuple[tuple[str, float], ...]
    """The tokens that were likeliest in its place, each with its probability."""


class Reply(msgspec.Struct, frozen=True):
    """What the model answered to one request, before any rule has judged it."""

    text: str
    """The message's content; empty where there was none."""
    finish_reason: str | None = None
    reasoned: bool = False
    """The server sent reasoning in a field of its own."""
    refusal: str | None = None
    """The server's own refusal field."""
    tokens: tuple[Token, ...] = ()
    """Empty unless the request asked for token probabilities, and the server gave them."""


class Verdict(msgspec.Struct, frozen=True):
    """What the quality rules made of one reply: a caption, or the fault that it has."""

    text: str = ""
    """The caption, where there is no fault."""
    raw: str = ""
    """The reply, less a plain leading block of reasoning unless there are `flags`.

    Under any rules, judging it is like judging the reply.
    """
    flags: tuple[str, ...] = ()
    fault: str | None = None
    """The name of the rule that the reply broke."""
    detail: str = ""
    """For a person: what was wrong, and the setting that would mend it."""
    suspect_engine: bool = False
    """A broken or blind engine gives this fault for every row, so the row may be innocent."""
