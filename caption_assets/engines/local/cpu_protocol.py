"""The part of the OpenAI chat protocol that the cpu engine speaks, with vLLM's errors."""

import base64
import io
import json
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct
from PIL import Image


class Rejected(Exception):
    """A request that cannot be served. `param` is the field at fault."""

    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.param = param
        self.status = status


class ImageUrl(Struct):
    """A picture, as a data URL."""

    url: str
    detail: str = "auto"


class PicturePart(Struct, tag="image_url"):
    """A picture in a message."""

    image_url: ImageUrl


class TextPart(Struct, tag="text"):
    """A piece of text in a message."""

    text: str


class Message(Struct):
    """One turn of a conversation."""

    role: str
    content: str | list[TextPart | PicturePart]


class ChatRequest(Struct):
    """A request's body. Sampling that it leaves unset comes from the model's generation config."""

    model: str
    messages: Annotated[list[Message], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Meta(ge=1)] | None = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    top_k: int | None = None
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[float, Meta(gt=0)] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    response_format: dict[str, Any] | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    continue_final_message: bool = False
    """The last message is the start of the reply."""
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None

    @property
    def token_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @property
    def wants_detail(self) -> bool:
        parts = (part for message in self.messages for part in message.content)
        return any(isinstance(p, PicturePart) and p.image_url.detail == "high" for p in parts)

    @property
    def stops(self) -> list[str]:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        return [stop for stop in stops if stop]


@dataclass(frozen=True, slots=True)
class Completion:
    """The model's reply to one request, with its token counts."""

    text: str
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int
    logprobs: list[dict[str, Any]] | None = None
    """One entry for each token, where the request asked for them."""

    def as_reply(self, model: str) -> dict[str, Any]:
        message = {"role": "assistant", "content": self.text}
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        logprobs = None if self.logprobs is None else {"content": self.logprobs}
        return {
            "object": "chat.completion",
            "model": model,
            "choices": [choice | {"logprobs": logprobs}],
            "usage": {
                "prompt_tokens": self.prompt_tokens,
                "completion_tokens": self.completion_tokens,
                "total_tokens": self.prompt_tokens + self.completion_tokens,
            },
        }


def conversation(request: ChatRequest) -> tuple[list[dict[str, Any]], list[Image.Image]]:
    """The messages as chat templates take them, and their pictures in order."""
    turns: list[dict[str, Any]] = []
    pictures = []
    for message in request.messages:
        content = message.content
        parts = []
        for part in [TextPart(content)] if isinstance(content, str) else content:
            if isinstance(part, TextPart):
                parts.append({"type": "text", "text": part.text})
            else:
                parts.append({"type": "image"})
                pictures.append(_picture(part.image_url.url))
        turns.append({"role": message.role, "content": parts})
    if schema := (request.response_format or {}).get("json_schema", {}).get("schema"):
        text = f"\nAnswer only with JSON that fits this schema: {json.dumps(schema)}"
        turns[-1]["content"].append({"type": "text", "text": text})
    return turns, pictures


def _picture(url: str) -> Image.Image:
    try:
        return Image.open(io.BytesIO(base64.b64decode(url.partition(";base64,")[2]))).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise Rejected(f"Failed to load image: {error}") from error
