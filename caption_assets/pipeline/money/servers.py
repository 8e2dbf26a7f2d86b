"""Prices one server's replies, and under a limit has each of its requests wait for its money."""

import functools
import math
from typing import Any

from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.engines.base import Question
from caption_assets.engines.chat import ChatCompletion
from caption_assets.engines.metering import Post
from caption_assets.engines.prices import price_at
from caption_assets.engines.usage import Usage
from caption_assets.engines.waiting import Waiting
from caption_assets.errors import BudgetSpent, JobError
from caption_assets.pipeline.money.meter import Meter
from caption_assets.pipeline.money.quotes import Quote, most_prompt_tokens, weight_of
from caption_assets.settings.engine import EndpointSettings
from caption_assets.store.spending import LargestRequest, Spent

_LENGTH_FIELDS = ("max_completion_tokens", "max_tokens")
_FIRST_BOUND = 4096
"""Tokens, for a request that sets no bound of its own. It grows if a reply needs more."""


class MeteredServer:
    """The `ServerMeter` of one endpoint, or with None of a server that we start."""

    def __init__(self, meter: Meter, endpoint: EndpointSettings | None, model: str) -> None:
        self._meter, self._endpoint, self._model = meter, endpoint, model
        self._price = price_at(endpoint, model, meter.settings.engine)
        self._billed_as = {("", "")}
        """Each service tier and model that a reply has named."""
        self._first_requests: set[str] = set()

    async def send(
        self, question: Question, fields: dict[str, Any], post: Post, waiting: Waiting
    ) -> ChatCompletion:
        if not (self._meter.limits and self._price):
            return await post(fields, self._count)
        sizes = self._meter.allowance.sizes
        kind = digest(
            question.stage.fingerprint, self._endpoint and self._endpoint.url, self._model
        )
        # Only a reply shows how many tokens this model makes of a picture, so the first goes alone.
        await waiting.until(lambda: kind in sizes or kind not in self._first_requests)
        self._first_requests.add(kind)
        try:
            while not (
                completion := await self._within_limit(question, kind, fields, post, waiting)
            ):
                pass
        except BudgetSpent as error:
            waiting.stop(error)
        finally:
            self._first_requests.discard(kind)
        return completion

    async def _within_limit(
        self, question: Question, kind: str, fields: dict[str, Any], post: Post, waiting: Waiting
    ) -> ChatCompletion | None:
        """None if the reply was cut off by a bound of ours, and must be asked for again."""
        sizes = self._meter.allowance.sizes
        request = (self._endpoint.extra_body if self._endpoint else {}) | fields
        bounds = {name: request[name] for name in _LENGTH_FIELDS if type(request.get(name)) is int}
        asked = max(bounds.values(), default=0)
        choices = request["n"] if type(request.get("n")) is int and request["n"] > 1 else 1
        weight = weight_of(question, self._meter.settings.pictures.max_pixels)
        tier = str(request.get("service_tier") or "")
        most_cost = functools.cache(functools.partial(self._most_cost, tier))

        def quote() -> Quote:
            size = sizes.get(kind)
            most = asked or max(_FIRST_BOUND, 2 * size.completion_tokens if size else 0)
            prompt = most_prompt_tokens(question, weight, size)
            a_token = choices * (most_cost(prompt, most) - most_cost(prompt, 0)) / most
            likely = most_cost(prompt if size else math.ceil(weight), 0)
            return Quote(most_cost(prompt, 0), likely, a_token, most, size)

        def count(usage: Usage) -> None:
            if self._count(usage, quoted.likely_prompt + tokens * quoted.a_token):
                self._billed_as.add((usage.tier, usage.model))
                seen = LargestRequest(usage.prompt, weight, math.ceil(usage.completion / choices))
                before = sizes.get(kind)
                sizes[kind] = seen.joined(before, before.replies + 1) if before else seen
            elif kind not in sizes:
                self._meter.stop(self._cannot_be_limited(usage))

        hold, quoted = await self._meter.hold(quote, waiting), quote()
        tokens = min(hold.tokens, quoted.max_tokens)
        is_lowered = tokens != asked
        try:
            bound = dict.fromkeys(bounds or ["max_tokens"], tokens) if is_lowered else {}
            completion = await post(fields | bound, count)
            if not (is_lowered and completion.reply.finish_reason == "length"):
                return completion
            if size := sizes.get(kind):
                longer = min(2 * tokens, asked or 2 * tokens)
                sizes[kind] = replace(size, completion_tokens=max(size.completion_tokens, longer))
            return None
        finally:
            self._meter.release(hold)

    def _most_cost(self, asked_tier: str, prompt: int, completion: int) -> float:
        """A reply may come in a dearer tier than was asked for, and may be written to a cache."""
        assert self._price is not None
        usages = (
            Usage(prompt, completion, cache_written=written, tier=tier, model=model)
            for tier, model in self._billed_as | {(asked_tier, "")}
            for written in (0, prompt)
        )
        return max(self._price.of(usage) or 0 for usage in usages)

    def _count(self, usage: Usage, assumed: float = 0) -> bool:
        """Returns whether the reply's cost is known."""
        tokens = (1, usage.prompt, usage.completion, usage.cached, usage.reasoning)
        if self._price is None:
            is_local = self._endpoint is None
            self._meter.add(Spent(*tokens, local=int(is_local), unpriced=int(not is_local)))
        elif not usage.prompt:
            self._meter.add(Spent(*tokens, uncounted=1, assumed_cost=assumed))
        elif (cost := self._price.of(usage)) is None:
            self._meter.add(Spent(*tokens, unpriced=1, assumed_cost=assumed))
        else:
            self._meter.add(Spent(*tokens, known_cost=cost))
            return True
        return False

    def _cannot_be_limited(self, usage: Usage) -> JobError:
        server = self._endpoint.url if self._endpoint else "The local server"
        if usage.prompt:
            return JobError(
                f"The price of the reply that {server} gave is unknown (service tier "
                f"'{usage.tier}'), so no limit on spending can be kept. Set engine.price."
            )
        return JobError(
            f"{server} gives no token counts with its replies, so no limit on spending can be "
            "kept. Have it report `usage`, or run without --max-cost and engine.budget."
        )
