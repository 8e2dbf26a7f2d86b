"""Hands each waiting row a slot on the least loaded server that is up."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from caption_assets.engines.base import Notify
from caption_assets.engines.client import Client, address_advice, endpoint_key
from caption_assets.engines.pace import START, Pace
from caption_assets.engines.server import Server
from caption_assets.engines.waiting import Waiting
from caption_assets.errors import JobError
from caption_assets.settings.engine import EndpointSettings

if TYPE_CHECKING:
    from caption_assets.engines.local import LocalServer, LocalServers

_LONG_PAUSE_SECONDS = 10


class Pool:
    def __init__(
        self,
        source: "Sequence[EndpointSettings] | LocalServers",
        model: str | None,
        concurrency: int | None,
        notify: Notify,
    ) -> None:
        self.servers: list[Server] = []
        self.local = None if isinstance(source, Sequence) else source
        self.waiting = Waiting()
        self.notify = notify
        self._endpoints = source if isinstance(source, Sequence) else []
        self._model = model or ""
        self._concurrency = concurrency
        self._queue: deque[tuple[asyncio.Future[Server], bool]] = deque()
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def capacity(self) -> int:
        expected = (self._concurrency or START) * max(len(self._endpoints), 1)
        return sum(server.pace.limit for server in self.servers) or expected

    @property
    def rows_wait(self) -> bool:
        return bool(self._queue)

    async def open(self) -> None:
        """Local servers are up when this returns. Endpoints are down until they are greeted."""
        _allow_many_sockets()
        for endpoint in self._endpoints:
            self.servers.append(self._remote(endpoint))
        if self.local:
            self.servers = [self._managed(server) for server in await self.local.start()]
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
        if all(server.hopeless for server in self.servers):
            self.waiting.end(JobError("\n".join(server.complaint() for server in self.servers)))
        self.waiting.check()

    def tell_of_pause(self, server: Server) -> None:
        """Once for each pause that is long enough to look like a hang."""
        now = time.monotonic()
        wait = server.pace.not_before - now
        if wait > _LONG_PAUSE_SECONDS and now > server.pause_told_until:
            server.pause_told_until = server.pace.not_before
            self.notify(f"{server.label} {server.trouble}. Waiting {wait:.0f} s.")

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

    def _remote(self, endpoint: EndpointSettings) -> Server:
        model = endpoint.model or self._model
        client = Client(endpoint, model, endpoint_key(endpoint))
        pace = Pace(self._concurrency, endpoint.requests_per_minute)
        return Server(endpoint.url, model, client, pace, advice=address_advice(endpoint))

    def _managed(self, local: "LocalServer") -> Server:
        client = Client(EndpointSettings(url=local.url), local.model, local.key, local.socket)
        pace = Pace(self._concurrency or local.capacity)
        return Server(local.label, self._model or local.model, client, pace, local, up=True)


def _allow_many_sockets(wanted: int = 10_000) -> None:
    """Each request in flight is an open file, of which macOS allows 256 by default."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
