"""Hands each waiting row a slot on the least loaded server that is up."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from caption_assets.engines.base import Notify
from caption_assets.engines.client import allow_many_sockets
from caption_assets.engines.metering import MeterFor
from caption_assets.engines.pace import START
from caption_assets.engines.server import Server
from caption_assets.engines.waiting import Waiting
from caption_assets.errors import JobError
from caption_assets.settings.engine import EndpointSettings

if TYPE_CHECKING:
    from caption_assets.engines.local import LocalServers


class Pool:
    """The servers of one model, and the queue of rows that wait for them."""

    def __init__(
        self,
        source: "Sequence[EndpointSettings] | LocalServers",
        model: str | None,
        concurrency: int | None,
        notify: Notify,
        meter_for: MeterFor | None = None,
    ) -> None:
        self.servers: list[Server] = []
        self.local = None if isinstance(source, Sequence) else source
        self.waiting = Waiting()
        self.notify = notify
        self.meter_for = meter_for
        self._endpoints = source if isinstance(source, Sequence) else []
        self.model = model or ""
        self.concurrency = concurrency
        self._sharing = 1
        self._queue: deque[tuple[asyncio.Future[Server], bool]] = deque()
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def capacity(self) -> int:
        expected = (self.concurrency or START) * max(len(self._endpoints), 1)
        return sum(server.pace.limit for server in self.servers) or expected

    @property
    def rows_wait(self) -> bool:
        return bool(self._queue)

    async def open(self) -> None:
        allow_many_sockets()
        for source in await self.local.start() if self.local else self._endpoints:
            self.servers.append(server := Server(self, source))
            if not server.health.is_up:
                self.waiting.spawn(server.health.connect())
        self.share(self._sharing)

    def share(self, processes: int) -> None:
        self._sharing = processes
        for server in self.servers:
            server.pace.sharing = processes
            server.heed_other_runs()
        self.dispatch()

    async def close(self) -> None:
        await self.waiting.close()
        if self._alarm:
            self._alarm.cancel()
        for server in self.servers:
            await server.client.close()
        if self.local:
            await self.local.close()

    async def acquire(self, *, alone: bool = False, first: bool = False) -> Server:
        """A slot, to be released. With `alone`, the server is given no other row meanwhile."""
        self.waiting.check()
        turn: asyncio.Future[Server] = asyncio.get_running_loop().create_future()
        (self._queue.appendleft if first else self._queue.append)((turn, alone))
        self.dispatch()
        try:
            return await self.waiting.on(turn)
        except BaseException:
            if not turn.cancelled():
                self.release(turn.result(), alone=alone)
            raise

    def release(self, server: Server, *, alone: bool = False) -> None:
        server.busy -= 1
        server.holds -= alone
        self.dispatch()

    async def next_turn(self, server: Server) -> None:
        """Keep to the server's rate, for a request that does not come through the queue."""
        self.waiting.check()
        now = time.monotonic()
        wait = server.pace.not_before - now
        server.pace.take_turn(now)
        if wait > 0:
            await self.waiting.sleep(wait)

    def dispatch(self) -> None:
        while self._queue:
            turn, alone = self._queue[0]
            if not turn.done():
                if (server := self._least_loaded()) is None:
                    return
                server.busy += 1
                server.holds += alone
                turn.set_result(server)
            self._queue.popleft()

    def stop_if_hopeless(self) -> None:
        reasons = [server.health.reason_to_give_up() for server in self.servers]
        if all(reasons):
            self.waiting.end(JobError("\n".join(filter(None, reasons))))
        self.waiting.check()

    def _least_loaded(self) -> Server | None:
        roomy = [server for server in self.servers if server.has_room]
        if not roomy:
            return None
        now = time.monotonic()
        if ready := [server for server in roomy if server.pace.not_before <= now]:
            server = min(ready, key=lambda s: (s.busy / s.pace.limit, s.last_active))
            server.pace.take_turn(now)
            return server
        if self._alarm:
            self._alarm.cancel()
        wait = min(server.pace.not_before for server in roomy) - now
        self._alarm = asyncio.get_running_loop().call_later(wait, self.dispatch)
        return None
