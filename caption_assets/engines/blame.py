"""Decides whether a fault is a row's or its server's, from how other rows fare there."""

import asyncio
import time
from collections.abc import Hashable
from dataclasses import dataclass

from caption_assets.engines import faults, limits
from caption_assets.engines.base import Question
from caption_assets.engines.pool import Pool
from caption_assets.engines.recovery import Example, examine, take_down
from caption_assets.engines.server import Server

_REMEDIES = {
    "prompt_too_long": " Shorten the prompt, lower sampling.max_tokens or the picture size, or "
    "give the model a longer context",
    "request_too_large": " Lower the picture size under `pictures`",
}


@dataclass(frozen=True, slots=True)
class _Suspect:
    fault: faults.Fault
    since: float
    outcome: "asyncio.Future[bool]"


class Witness:
    """The record of one stage on one server.

    Stages are kept apart because a blind model still answers a text-only stage well.
    """

    def __init__(self, pool: Pool, server: Server, example: Example) -> None:
        self._pool = pool
        self._server = server
        self._example = example
        self._last_good = 0.0
        self._suspects: list[_Suspect] = []
        self._bad_rows: set[Hashable] = set()
        """Since the last good reply. Rows that arrive one by one add up here too."""
        self._watching = False

    def good(self, sent: float) -> None:
        """A request that was sent at this time has been answered well."""
        self._last_good = max(self._last_good, sent)
        self._bad_rows.clear()
        if self._suspects:
            self._settle(True, before=sent)

    async def server_works(self, question: Question, fault: faults.Fault, since: float) -> bool:
        """Wait to learn whether the server has worked after `since`. False if it is down."""
        if self._last_good > since:
            return True
        if not self._server.up or self._server.up_since > since > 0:
            return False
        # By content, so that the several prompts of one row count once.
        self._bad_rows.add(hash(tuple(p.data for p in question.pictures) or question.call.prompt))
        suspect = _Suspect(fault, since, asyncio.get_running_loop().create_future())
        self._suspects.append(suspect)
        if not self._watching:
            self._watching = True
            self._pool.waiting.spawn(self._watch())
        return await self._pool.waiting.on(suspect.outcome)

    async def _watch(self) -> None:
        server = self._server
        while self._suspects:
            await self._pool.waiting.until(self._is_due)
            if server.up and self._suspects:
                server.holds += 1
                await self._decide()
                server.holds -= 1
                self._pool.dispatch()
            if not server.up:
                self._bad_rows.clear()
                self._settle(False)
        self._watching = False

    def _is_due(self) -> bool:
        server = self._server
        if not self._suspects or not server.up:
            return True
        # Rejections cost nothing, so every row on hand gets the chance to be the good one.
        cheap = isinstance(self._suspects[-1].fault, faults.Rejected)
        if len(self._bad_rows) >= limits.STREAK and not cheap:
            return True
        quiet = time.monotonic() - server.last_active > limits.IDLE_SECONDS
        return quiet and not server.busy and not self._pool.rows_wait

    async def _decide(self) -> None:
        server, example = self._server, self._example
        if len(self._bad_rows) < limits.HANDFUL and all(map(self._is_plausible, self._suspects)):
            self._settle(True)
            return
        if not example.question:
            # Bad replies come back faster than good ones, so those in flight get their say.
            await self._pool.waiting.until(lambda: not server.busy or example.question)
        if not self._suspects or not server.up:
            return
        if not example.question:
            take_down(self._pool, server, self._unproven(), example)
            return
        sent = time.monotonic()
        if fault := await examine(self._pool, server, example):
            take_down(self._pool, server, fault, example)
        else:
            self.good(sent)

    def _is_plausible(self, suspect: _Suspect) -> bool:
        """Whether single rows are known to cause this on a working server, with no other sign."""
        fault = suspect.fault
        if isinstance(fault, faults.Rejected):
            return fault.reason != fault.UNEXPLAINED or self._example.question is not None
        return isinstance(fault, faults.Garbled)

    def _unproven(self) -> faults.Fault:
        """The fault of a server that has yet to give this stage one good reply."""
        for suspect in self._suspects:
            if isinstance(suspect.fault, faults.Crashed):
                return suspect.fault
        fault = self._suspects[-1].fault
        remedy = _REMEDIES.get(fault.reason, "") if isinstance(fault, faults.Rejected) else ""
        rows = f"{fault}, for every row that it was sent ({len(self._bad_rows)})"
        return faults.Fatal(f"{rows}.{remedy}" if remedy else rows)

    def _settle(self, works: bool, before: float = float("inf")) -> None:
        for suspect in self._suspects:
            if suspect.since <= before and not suspect.outcome.done():
                suspect.outcome.set_result(works)
        self._suspects = [suspect for suspect in self._suspects if not suspect.outcome.done()]
