"""Takes one question through a slot, a request, the quality rules and any retries."""

import asyncio
import functools
import time
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from caption_assets.engines import faults, limits
from caption_assets.engines.attribution import FaultAttributor
from caption_assets.engines.base import Answer, Question
from caption_assets.engines.chat import Attempt
from caption_assets.engines.health import Canary
from caption_assets.engines.pool import Pool
from caption_assets.engines.server import Server
from caption_assets.errors import JobError, RowError
from caption_assets.media.image.flags import TILED
from caption_assets.phases import end_phase


@dataclass(slots=True)
class _RequestState:
    """What has happened to a question so far."""

    question: Question
    canary: Canary
    rejected: list[str] = field(default_factory=list)
    """The fault of each reply that has used up an attempt."""
    rejected_by: Server | None = None
    first_rejected: float = 0.0
    sent: float = 0.0
    strikes: float = 0
    failures: int = 0
    """Its requests that failed without the server dying."""
    deaths: int = 0
    flukes: int = 0
    """Those of its `failures` after which the server answered other requests well."""
    last_crash: float = 0.0
    prompt_tokens: int = 0
    completion_tokens: int = 0


class ChatEngine:
    """The Engine that sends chat requests to a pool of servers."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._canaries: defaultdict[tuple[str, str], Canary] = defaultdict(Canary)
        self._attributor = functools.cache(functools.partial(FaultAttributor, pool))

    @property
    def capacity(self) -> int:
        return self._pool.capacity

    def share(self, processes: int) -> None:
        self._pool.share(processes)

    def drain(self) -> None:
        self._pool.waiting.end(asyncio.CancelledError())

    async def close(self) -> None:
        await self._pool.close()

    async def ask(self, question: Question) -> Answer:
        if not self._canaries:  # This is the first question.
            self._pool.waiting.spawn(self._pool.open())
        stage, first = question.stage, False
        state = _RequestState(question, self._canaries[stage.name, stage.fingerprint])
        while True:
            alone = state.strikes >= limits.ALONE_AT_STRIKES
            server = await self._pool.acquire(alone=alone, first=first)
            deaths, first = server.health.deaths, True
            try:
                outcome = await self._use_slot(state, server, alone)
            finally:
                self._pool.release(server, alone=alone)
            if isinstance(outcome, Answer):
                if not (outcome.verdict.fault and outcome.verdict.suspect_engine):
                    return outcome
                state.rejected.clear()
                garbled = faults.Garbled(outcome.verdict)
                if await self._server_works(state, server, garbled, state.first_rejected):
                    return outcome
            elif isinstance(outcome, faults.Crashed | faults.Fatal):
                await self._strike(state, server, outcome, deaths, alone)
                # At the back of the queue, the neighbours of a poison row meet it no more.
                first = state.failures == 1 and not state.deaths
            elif isinstance(outcome, faults.RequestRejected):
                # Where the server gave a known reason, any good reply shows that it is this row's.
                since = time.monotonic() if outcome.reason == outcome.UNEXPLAINED else 0.0
                # A row that went in tiles says nothing of the server. It is asked again whole.
                in_tiles = any(TILED in picture.flags for picture in question.pictures)
                if in_tiles or await self._server_works(state, server, outcome, since):
                    raise _row_error(server, outcome.reason, str(outcome))

    async def _use_slot(
        self, state: _RequestState, server: Server, alone: bool
    ) -> Answer | faults.EngineFault:
        """What a fault means for the server is acted on here, before the slot is given away."""
        health, canary = server.health, state.canary
        if alone:
            await self._pool.waiting.until(lambda: server.busy == 1)
            # The server may still be dying of another row, for which this one must not be blamed.
            if health.is_up and canary.attempt and canary.sent < health.last_crash:
                await health.check(canary)
        if not health.is_up:
            return faults.Unreachable("went down")
        replies = server.pace.replies
        try:
            return await self._attempts(state, server)
        except faults.Fatal as fault:
            if not fault.as_rows_own:
                self._pool.waiting.stop(JobError(f"{server.label} {fault}."))
            return fault
        except faults.EngineFault as fault:
            if isinstance(fault, faults.Crashed):
                health.last_crash = time.monotonic()
            is_hung = isinstance(fault, faults.TimedOut) and server.pace.replies == replies
            if (is_hung or isinstance(fault, faults.Unreachable)) and state.sent >= health.up_since:
                health.take_down(fault, canary, since=state.sent)
            return fault

    async def _attempts(self, state: _RequestState, server: Server) -> Answer:
        """Retries keep the slot: they go out at once, and all their evidence is of one server."""
        question, stage, rejected = state.question, state.question.stage.settings, state.rejected
        if state.rejected_by is not server or state.first_rejected < server.health.up_since:
            rejected.clear()
        while True:
            attempt = Attempt(question, len(rejected), rejected[-1] if rejected else "")
            self._pool.waiting.check()
            state.sent = time.monotonic()
            completion = await server.send(attempt, patience=2 if state.strikes else 1)
            state.prompt_tokens += completion.usage.prompt
            state.completion_tokens += completion.usage.completion
            await end_phase()
            verdict = question.stage.judge(completion.reply, question.call)
            if not (verdict.fault and verdict.suspect_engine):
                server.health.record_good_reply()
            if verdict.fault is None:
                state.canary.attempt = attempt
                state.canary.sent = max(state.canary.sent, state.sent)
                self._attributor(server, state.canary).record_good_reply(state.sent, state.flukes)
                break
            if not rejected:
                state.rejected_by, state.first_rejected = server, time.monotonic()
            if len(rejected) + 1 >= stage.rules.attempts:
                break
            rejected.append(verdict.fault)
            await self._pool.next_turn(server)
        if rejected:
            retried = (f"retried_{fault}" for fault in dict.fromkeys(rejected))
            verdict = replace(verdict, flags=(*verdict.flags, *retried))
        local, client = server.local, server.client
        return Answer(
            verdict,
            completion.reply.finish_reason,
            (self._pool.model or local.model) if local else client.served_model(completion),
            local.revision if local else None,
            server.label,
            state.prompt_tokens,
            state.completion_tokens,
            None if local else client.model,
        )

    async def _strike(
        self,
        state: _RequestState,
        server: Server,
        fault: faults.Crashed | faults.Fatal,
        deaths: int,
        alone: bool,
    ) -> None:
        """Fail a poison row: one that fails alone, on an engine that worked since it last did."""
        worked_between = state.canary.sent > state.last_crash
        state.last_crash = time.monotonic()
        works = await self._server_works(state, server, fault, state.last_crash)
        if server.health.deaths == deaths:
            state.failures += 1
            state.flukes += works
        else:
            state.deaths += 1
        weight = self._attributor(server, state.canary).strike_weight
        state.strikes = state.failures * weight + 2 * state.deaths
        if not (alone and worked_between and state.strikes >= limits.GUILTY_AT_STRIKES):
            return
        if isinstance(fault, faults.Fatal):
            raise _row_error(server, faults.RequestRejected.UNEXPLAINED, f"{fault.as_rows_own}")
        reason = "engine_timeout" if isinstance(fault, faults.TimedOut) else "engine_error"
        what = f"{fault} each time that it was sent this row, even alone"
        raise _row_error(server, reason, what, permanent=fault.permanent)

    async def _server_works(
        self, state: _RequestState, server: Server, fault: faults.EngineFault, since: float
    ) -> bool:
        attributor = self._attributor(server, state.canary)
        return await attributor.server_works(state.question, fault, since)


def _row_error(server: Server, reason: str, what: str, *, permanent: bool = True) -> RowError:
    detail = f"The server {server.client.without_addresses(what)}."
    return RowError(reason, detail, permanent=permanent)
