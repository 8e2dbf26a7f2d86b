"""The meter that each request passes through. `pipeline.money` has the one that runs use."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from caption_assets.engines.base import Question
from caption_assets.engines.chat import ChatCompletion
from caption_assets.engines.usage import Usage
from caption_assets.engines.waiting import Waiting
from caption_assets.settings.engine import EndpointSettings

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
