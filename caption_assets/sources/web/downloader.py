"""Downloads a URL. It follows redirects, retries, and decides whose fault a failure is."""

import asyncio
import random
from collections.abc import Callable, Sequence
from contextlib import suppress

from yarl import URL

from caption_assets.errors import RowError
from caption_assets.settings.download import DownloadSettings
from caption_assets.sources.clips.files import Spool
from caption_assets.sources.web.addresses import parse_url
from caption_assets.sources.web.client import HostReply, NoReply, WebClient
from caption_assets.sources.web.down_hosts import with_host_marked
from caption_assets.sources.web.hosts import Host, Hosts
from caption_assets.sources.web.outages import Network, NetworkProbe
from caption_assets.sources.web.placeholders import is_placeholder

MAX_REDIRECTS = 10
TRIES = 3
BACKOFF_SECONDS = 0.5
_SILENCES = 2
"""A check after one silence proves little: the outage may have ended just before it."""


class Downloader:
    """Fetches pictures. Make it inside the running loop; many tasks may call `fetch` at once.

    `known_good` holds URLs that earlier runs fetched. Their hosts show whether the network works
    when all the rows that are left are dead.
    """

    def __init__(
        self,
        settings: DownloadSettings,
        notify: Callable[[str], None],
        known_good: Sequence[str] = (),
    ) -> None:
        self._client = WebClient(settings)
        self._hosts = Hosts(settings)
        self._network = NetworkProbe(self._client.reaches, notify)
        for text in known_good:
            with suppress(RowError), self._hosts.using(url := parse_url(text)) as host:
                host.has_answered = True
                self._network.add(url)

    async def fetch(self, url: str, into: Spool | None = None) -> bytes:
        """The body, unless it is a video and goes `into` a file.

        Raises `RowError` for the row's own failure, and `JobError` if the network stays down.
        """
        original = target = parse_url(url)
        for _ in range(MAX_REDIRECTS + 1):
            with self._hosts.using(target) as host:
                reply = await self._with_retries(target, host, into)
            if reply.redirect is None:
                return reply.body
            target = parse_url(reply.redirect, base=target)
            if is_placeholder(target, original):
                raise RowError(
                    "not_found", "the host redirects to a placeholder for a lost picture"
                )
        raise RowError("too_many_redirects", f"more than {MAX_REDIRECTS}")

    async def close(self) -> None:
        await self._network.close()
        await self._client.close()

    async def _with_retries(self, url: URL, host: Host, into: Spool | None) -> HostReply:
        refusals = silences = 0
        while True:
            try:
                reply = await self._request(url, host, into)
            except NoReply as no_reply:
                network = await self._network.after_failure(url, no_reply.failure)
                silences = 0 if network is Network.CAME_BACK else silences + 1
                if silences == _SILENCES:
                    raise _verdict(no_reply, network, url, host) from None
            else:
                if reply.failure is None:
                    return reply
                refusals += 1
                if reply.failure.permanent or refusals == TRIES:
                    raise reply.failure
            await asyncio.sleep(_backoff(refusals))

    async def _request(self, url: URL, host: Host, into: Spool | None) -> HostReply:
        async with host.turn(url.scheme):
            # Most hosts of a web list are asked once. Their idle sockets would use up descriptors.
            keep_alive = host.users > 1 or self._network.is_recent(url)
            self._network.requests_in_flight += 1
            try:
                reply = await self._client.get(url, keep_alive=keep_alive, into=into)
            finally:
                self._network.requests_in_flight -= 1
            host.has_answered = True
            self._network.add(url)
            if reply.failure and not reply.failure.permanent:
                slow_down = BACKOFF_SECONDS if reply.failure.reason == "rate_limited" else 0
                host.pause(reply.retry_after or slow_down)
            return reply


def _backoff(refusals: int) -> float:
    return BACKOFF_SECONDS * 2.0 ** max(0, refusals - 1) * random.uniform(0.75, 1.25)


def _verdict(no_reply: NoReply, network: Network, url: URL, host: Host) -> RowError:
    """The failure of a row that got no reply twice.

    It is permanent if the host has never answered and takes no connection, while other hosts do.
    So is a reply that is not HTTP.
    Where the whole host seems to be at fault it is marked, so that a later run probes the host.
    """
    if no_reply.connected and no_reply.failure.permanent:
        return no_reply.failure
    reason, detail = no_reply.failure.reason, no_reply.failure.detail
    if not (no_reply.connected and host.has_answered):
        detail = with_host_marked(url, detail)
    if network is Network.WORKS and not (host.has_answered or no_reply.connected):
        # When DNS gives no answer, a local cache may have let the check pass during an outage.
        failure = RowError(reason, detail, permanent=reason != "dns_failed")
        host.write_off(url.scheme, failure)
        return failure
    # A host that serves http may well have no https, or a broken one.
    if network is Network.WORKS and reason == "tls_error":
        return RowError(reason, detail)
    transient = {"no_such_host": "dns_failed", "connection_refused": "connection_failed"}
    return RowError(transient.get(reason, reason), detail, permanent=False)
