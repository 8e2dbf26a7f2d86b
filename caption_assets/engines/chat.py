"""The bodies of the chat completions protocol."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import pybase64

from caption_assets.engines.base import Question, Steering
from caption_assets.engines.usage import Usage
from caption_assets.engines.verdict import Reply, Token
from caption_assets.media.image import Prepared

_FRAMES_FOLLOW = "These are frames of one video, in order."
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
"""vLLM's fields for a prefill, which the cpu engine takes too."""
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking")


class ChatCompletion(msgspec.Struct, frozen=True):
    """A server's reply to a chat request."""

    reply: Reply
    usage: Usage
    model: str
    """The model that the reply names, or "" if it names none."""
    system_fingerprint: str


class Attempt(NamedTuple):
    """One try at a question."""

    question: Question
    retries: int
    """How many tries came before it."""
    last_fault: str
    """The rule that the reply before it broke."""


class _DataUrl:
    """A picture in a request's fields. Only the encoded body holds it in base64."""

    def __init__(self, picture: Prepared) -> None:
        self.picture = picture

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _DataUrl) and other.picture == self.picture

    def as_json(self) -> msgspec.Raw:
        """Base64 needs no escaping, and as Raw it is copied into the body without being scanned."""
        parts = self.picture.media_type.encode(), pybase64.b64encode(self.picture.data)
        return msgspec.Raw(b'"data:%b;base64,%b"' % parts)


encode_request = msgspec.json.Encoder(enc_hook=_DataUrl.as_json).encode


def request_fields(
    attempt: Attempt, *, loosen: bool = True, steering: Steering | None = None
) -> dict[str, Any]:
    """All of a request but the server's own part. `loosen` allows fields that we add."""
    question, retries, fault = attempt
    stage, call = question.stage.settings, question.call
    prompt = call.retry_prompt if retries and call.retry_prompt else call.prompt
    if steering:
        prompt = steering.prompt
        # While the prompt is new, the reply differs with no rise in temperature.
        loosen = retries > steering.after or call.sample > 0
    sampling = question.stage.sampling_for(call, retries, fault, loosen=loosen)
    prompt = _well_formed(prompt)
    content: Any = prompt
    if question.pictures:
        text = [{"type": "text", "text": prompt}]
        pictures = [_picture_part(picture, question.high_detail) for picture in question.pictures]
        if question.pictures[0].seconds is not None:
            # A request that ends in the list of frames has a small model go on with that list.
            text = [{"type": "text", "text": f"\n{prompt}"}]
            content = _with_times(question.pictures, pictures) + text
        else:
            order = (steering and steering.order) or stage.order
            content = text + pictures if order == "text_first" else pictures + text
    messages = [{"role": "user", "content": content}]
    if call.system:
        messages.insert(0, {"role": "system", "content": _well_formed(call.system)})
    fields = {**sampling, "messages": messages}
    if steering:
        messages.append({"role": "assistant", "content": _well_formed(steering.prefill)})
        fields = {**steering.sampling, **fields, **_CONTINUE}
    if stage.json_schema is not None:
        schema = {"name": "caption", "schema": stage.json_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields


def parse_json(body: bytes) -> Any:
    """None for a body that is not JSON."""
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        pass
    # A reply cut inside an emoji holds half a character, which only the lenient parser takes.
    try:
        return json.loads(body.decode("utf-8", "replace"), strict=False)
    except (ValueError, RecursionError):
        return None


def dig(value: Any, *path: str | int) -> Any:
    """The value at `path`, or None where the JSON has another shape."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def completion_in(body: Any, usage: Usage) -> ChatCompletion | None:
    choice = dig(body, "choices", 0)
    if not isinstance(choice, dict):
        return None
    if not isinstance(message := choice.get("message"), dict):
        message = {}
    content = message.get("content")
    refusal = _text(message.get("refusal"))
    reasoned = any(map(message.get, _REASONING_FIELDS))
    if isinstance(content, dict):
        content = [content]
    if isinstance(content, list):
        thoughts = [part for part in content if dig(part, "type") in ("thinking", "reasoning")]
        reasoned = reasoned or bool(thoughts)
        refusal = refusal or "".join(_text(dig(part, "refusal")) for part in content)
        content = "".join(
            _text(part) or _text(dig(part, "text")) for part in content if part not in thoughts
        )
    reasoned = reasoned or usage.reasoning > 0
    finish_reason = _text(choice.get("finish_reason")) or None
    tokens = _tokens(logprobs) if (logprobs := choice.get("logprobs")) else ()
    return ChatCompletion(
        Reply(_text(content), finish_reason, reasoned, refusal or None, tokens),
        usage,
        _text(body.get("model")),
        _text(body.get("system_fingerprint")),
    )


def _tokens(logprobs: Any) -> tuple[Token, ...]:
    return tuple(
        Token(_text(dig(entry, "token")), tuple(map(_chance, _list(dig(entry, "top_logprobs")))))
        for entry in _list(dig(logprobs, "content"))
    )


def _chance(entry: Any) -> tuple[str, float]:
    logprob = dig(entry, "logprob")
    is_usable = type(logprob) in (int, float) and -1000 < logprob < 1
    return _text(dig(entry, "token")), math.exp(logprob) if is_usable else 0.0


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _with_times(frames: Sequence[Prepared], parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A clip goes as pictures, which any server takes, each after its time."""
    timed: list[dict[str, Any]] = [{"type": "text", "text": _FRAMES_FOLLOW}]
    for frame, part in zip(frames, parts, strict=True):
        timed += [{"type": "text", "text": f"\nAt {frame.seconds:.2f} s:"}, part]
    return timed


def _picture_part(picture: Prepared, high_detail: bool) -> dict[str, Any]:
    image: dict[str, Any] = {"url": _DataUrl(picture)}
    if high_detail:
        image["detail"] = "high"
    return {"type": "image_url", "image_url": image}


def _text(value: Any) -> str:
    return _well_formed(value) if isinstance(value, str) else ""


def _well_formed(text: str) -> str:
    """Without lone surrogates, which neither JSON nor Parquet can hold."""
    return text if text.isascii() else text.encode("utf-8", "ignore").decode("utf-8")
