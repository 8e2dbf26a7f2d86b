"""One server of a pool: its connection, its load and its health."""

import functools
import time
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from caption_assets.engines import faults, limits, ollama
from caption_assets.engines.base import Question
from caption_assets.engines.chat import Attempt, ChatCompletion, request_fields
from caption_assets.engines.client import Client, endpoint_key
from caption_assets.engines.health import Health
from caption_assets.engines.metering import Count
from caption_assets.engines.pace import Pace
from caption_assets.engines.shared_pace import SharedPace
from caption_assets.settings.engine import EndpointSettings

if TYPE_CHECKING:
    from caption_assets.engines.local import LocalServer
    from caption_assets.engines.pool import Pool

_LONG_PAUSE_SECONDS = 10


class Server:
    """An endpoint, or a server that we started (`local`)."""

    def __init__(self, pool: "Pool", source: "EndpointSettings | LocalServer") -> None:
        self._pool = pool
        self.local: LocalServer | None = None
        self._shared_pace: SharedPace | None = None
        if isinstance(source, EndpointSettings):
            self.endpoint, self.label = source, source.url
            self.client = Client(source, source.model or pool.model, endpoint_key(source))
            self.pace = Pace(pool.concurrency, source.requests_per_minute)
            self._shared_pace = None if pool.concurrency else SharedPace(source.url, pool.model)
        else:
            self.local, self.label = source, source.label
            self.endpoint = EndpointSettings(url=source.url)
            self.client = Client(self.endpoint, source.model, source.key, source.socket)
            self.pace = Pace(pool.concurrency or source.capacity)
        billed_by = None if self.local else self.endpoint
        self._meter = pool.meter_for and pool.meter_for(billed_by, self.client.model)
        self.health = Health(pool, self)
        self.busy = 0
        self.holds = 0
        """While any are held, it is given no more rows."""
        self.has_answered = False
        self._plain_stages: set[str] = set()
        """Those whose requests it takes only without the fields that we add."""
        self.last_active = self._pause_told_until = 0.0

    @property
    def has_room(self) -> bool:
        return self.health.is_up and not self.holds and self.busy < self.pace.limit

    def heed_other_runs(self) -> None:
        """Take up another run's level until the first reply, which may wait behind that run's."""
        if self._shared_pace and not self.pace.replies:
            self.pace.rise_to(self._shared_pace.start())

    async def send(self, attempt: Attempt, patience: int = 1) -> ChatCompletion:
        """The server's reply to the whole prompt. Raises an EngineFault for anything else."""
        completion = await self._sample(attempt, patience)
        if self.client.is_ollama and ollama.may_be_cut(completion.usage.prompt):
            await self._pool.next_turn(self)
            longer = ollama.lengthened(request_fields(attempt, loosen=False))
            again = await self._metered(attempt.question, longer, patience)
            if again.usage.prompt == completion.usage.prompt:
                raise faults.RequestRejected(ollama.CUT_PROMPT, "prompt_too_long")
        return completion

    async def _sample(self, attempt: Attempt, patience: int) -> ChatCompletion:
        """A request is sent again without our own sampling, `logprobs` or prefill, if refused."""
        stage = attempt.question.stage.name
        loosen = stage not in self._plain_stages
        steering = attempt.question.call.steering if loosen and self.local else None
        if steering and attempt.retries < steering.after:
            steering = None
        fields = request_fields(attempt, loosen=loosen, steering=steering)
        try:
            completion = await self._metered(attempt.question, fields, patience)
        except (faults.Fatal, faults.RequestRejected):
            if fields == (plain := request_fields(attempt, loosen=False)):
                raise
        else:
            if steering:
                reply = replace(completion.reply, text=steering.whole_reply(completion.reply.text))
                return replace(completion, reply=reply)
            return completion
        await self._pool.next_turn(self)
        completion = await self._metered(attempt.question, plain, patience)
        self._plain_stages.add(stage)
        return completion

    async def _metered(
        self, question: Question, fields: dict[str, Any], patience: int
    ) -> ChatCompletion:
        """Every request comes this way, retries and canaries too."""
        post = functools.partial(self._post, patience)
        if self._meter is None:
            return await post(fields, lambda _: None)
        return await self._meter.send(question, fields, post, self._pool.waiting)

    async def _post(self, patience: int, fields: dict[str, Any], count: Count) -> ChatCompletion:
        pace = self.pace
        least = limits.REPLY_SECONDS if pace.replies else limits.FIRST_REPLY_SECONDS
        if fields.get("service_tier", self.endpoint.extra_body.get("service_tier")) == "flex":
            least = limits.FLEX_REPLY_SECONDS
        sent, replies = time.monotonic(), pace.replies
        try:
            completion = await self.client.complete(
                fields, lambda: pace.seconds_allowed(sent, replies, least) * patience, count
            )
        except faults.Throttled as fault:
            self._slow_down(fault, sent)
            raise
        finally:
            self.last_active = time.monotonic()
        self.has_answered = True
        pace.replied(self.last_active - sent, replies)
        if self._shared_pace:
            self._shared_pace.publish(pace.limit, self.last_active)
        return completion

    def _slow_down(self, fault: faults.Throttled, sent: float) -> None:
        self.has_answered = True
        if fault.too_many:
            self.pace.throttled(sent, self.busy, fault.seconds)
        else:
            self.pace.pause(fault.seconds or 0)
        self.health.record_fault(fault)
        self._pool.stop_if_hopeless()
        # A long pause looks like a hang, so the user is told of each one once.
        now, until = time.monotonic(), self.pace.not_before
        if until - now > _LONG_PAUSE_SECONDS and now > self._pause_told_until:
            self._pause_told_until = until
            self._pool.notify(f"{self.label} {fault}. Waiting {until - now:.0f} s.")
