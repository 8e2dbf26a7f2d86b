"""One request to one host, directly or through the environment's proxy."""

import asyncio
import ssl
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

import aiohttp
import certifi
from yarl import URL

from caption_assets.errors import JobError, RowError, UsageError
from caption_assets.settings.download import DownloadSettings
from caption_assets.sources.clips.files import Spool, check_size
from caption_assets.sources.web import replies
from caption_assets.sources.web.addresses import literal, refuse_if_private, unresolved_host
from caption_assets.sources.web.names import Resolver, is_unknown_name, refuse_if_any_is_private

MAX_DOWNLOAD_BYTES = 64 * 1024 * 1024
"""Lower than the cap on a file, because hundreds of downloads are in memory at once."""
CONNECT_SECONDS = 15.0
VIDEO_SECONDS = 3600
"""For a whole video. `timeout_seconds` is then the longest silence within it."""
_LOCAL_DNS_SECONDS = 3.0
"""With `trust_proxy_dns`, a look-up here is expected to fail, so it is given less time."""
_REDIRECTS = (301, 302, 303, 307, 308)
_GATEWAY_ERRORS = (502, 503, 504)
"""A proxy reports a dead host with these, and also the loss of its own network."""


class NoReply(Exception):
    """No whole reply came. Whose fault that is, the host's or our network's, is still open.

    `failure` is the row's if it proves to be the host's. `connected` tells a host that broke off
    one reply from a host that cannot be reached at all.
    """

    def __init__(self, failure: RowError, *, connected: bool = False) -> None:
        super().__init__(str(failure))
        self.failure = failure
        self.connected = connected


@dataclass(frozen=True, slots=True)
class HostReply:
    """What a host answered: a body, a redirect or a failure."""

    body: bytes = b""
    redirect: str | None = None
    failure: RowError | None = None
    retry_after: float = 0


class WebClient:
    """Sends single requests that the private-address guard allows. It never retries."""

    def __init__(self, settings: DownloadSettings) -> None:
        self._settings = settings
        self._proxies = _proxies()
        self._proxy_has_answered = False
        self._connect_seconds = min(CONNECT_SECONDS, settings.timeout_seconds / 2)
        self._tls = ssl.create_default_context()
        # Some Python builds, as on macOS, come with no certificate authorities.
        self._tls.load_verify_locations(certifi.where())
        self._resolver = Resolver(public_only=not settings.allow_private_hosts)
        self._direct = self._session(self._resolver)
        # The user chose the proxy, so it may be private. The guard judges the target instead.
        self._proxied = self._session(Resolver(public_only=False))

    def _session(self, resolver: Resolver) -> aiohttp.ClientSession:
        # `trust_env` stays off: it would send the user's .netrc passwords to the list's hosts.
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, resolver=resolver, ttl_dns_cache=60, keepalive_timeout=4, ssl=self._tls
            ),
            timeout=aiohttp.ClientTimeout(
                total=self._settings.timeout_seconds, connect=self._connect_seconds
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={
                "User-Agent": f"{replies.AGENT}/{version('caption-assets')} (image captioning)",
                "Accept": "image/*,*/*;q=0.5",
                "Accept-Encoding": "identity",
            },
            max_line_size=65_536,
            max_field_size=65_536,
        )

    async def close(self) -> None:
        await self._direct.close()
        await self._proxied.close()

    async def get(self, url: URL, *, keep_alive: bool, into: Spool | None = None) -> HostReply:
        """With `into`, the body is a video, and goes there."""
        proxy = self._proxy_for(url)
        await self._guard(url, proxy)
        session = self._proxied if proxy else self._direct
        headers, timeout = {} if keep_alive else {"Connection": "close"}, session.timeout
        if into:
            headers["Accept"] = "video/*,*/*;q=0.5"
            timeout = aiohttp.ClientTimeout(VIDEO_SECONDS, timeout.connect, timeout.total)
        try:
            async with session.get(
                url, proxy=proxy, headers=headers, timeout=timeout, allow_redirects=False
            ) as got:
                if proxy:
                    self._proxy_has_answered = True
                # Inside an https tunnel, every reply is the host's own.
                if proxy and url.scheme == "http":
                    _check_proxy_login(got.status, url)
                    if _is_gateway_error(got):
                        raise _proxy_got_no_reply(got.status, url)
                return await self._read(got, _name(url), into)
        except aiohttp.ClientHttpProxyError as error:
            _check_proxy_login(error.status, url)
            if error.status >= 500:
                raise _proxy_got_no_reply(error.status, url) from None
            failure = replies.failure_of(error.status, "the proxy")
            if failure.permanent:
                raise RowError("forbidden", failure.detail) from None
            raise failure from None
        except (aiohttp.ClientError, OSError) as error:
            if proxy and _is_about(proxy, error):
                raise self._proxy_is_down(proxy) from None
            # Until a proxy has shown that it speaks HTTP, a malformed reply may be its own.
            if isinstance(error, aiohttp.ClientResponseError) and (
                not proxy
                or self._proxy_has_answered
                or (url.scheme, error.request_info.method) == ("https", "GET")
            ):
                failure = RowError(
                    "http_error", f"{_name(url)} sent a reply that is not valid HTTP"
                )
                raise NoReply(failure, connected=True) from None
            raise _no_reply(error, _name(url)) from None
        except ValueError:
            raise RowError("bad_url", "no request can be made from it") from None

    async def reaches(self, url: URL) -> bool:
        """Whether a new look-up and a new connection get through to the URL's host."""
        proxy = self._proxy_for(url)
        try:
            async with asyncio.timeout(self._connect_seconds):
                await self._guard(url, proxy)
                if not proxy:
                    return await self._connects(url)
                # Some hosts hang up on HEAD, and a proxy reports that as it does a dead host.
                return await self._replies("HEAD", url) or await self._replies("GET", url)
        except (OSError, ValueError, RowError):
            return False

    async def answers(self, url: URL) -> bool:
        """Whether the URL's host replies to one HEAD request, with any status of its own."""
        try:
            async with asyncio.timeout(self._connect_seconds):
                await self._guard(url, self._proxy_for(url))
                return await self._replies("HEAD", url)
        except (OSError, ValueError, RowError):
            return False

    async def _replies(self, method: str, url: URL) -> bool:
        proxy = self._proxy_for(url)
        session = self._proxied if proxy else self._direct
        try:
            async with session.request(
                method, url, proxy=proxy, headers={"Connection": "close"}, allow_redirects=False
            ) as got:
                may_be_the_proxys = proxy is not None and url.scheme == "http"
                return not (may_be_the_proxys and (got.status == 407 or _is_gateway_error(got)))
        except aiohttp.ClientError:
            return False

    async def _connects(self, url: URL) -> bool:
        # The handshake is part of it: a captive portal accepts connections to anywhere.
        tls, name = (self._tls, url.raw_host) if url.scheme == "https" else (None, None)
        for address in await self._resolver.addresses(url.raw_host or ""):
            with suppress(OSError):
                async with asyncio.timeout(self._connect_seconds / 3):
                    _, writer = await asyncio.open_connection(
                        address, url.port, ssl=tls, server_hostname=name
                    )
                writer.transport.abort()
                return True
        return False

    def _proxy_for(self, url: URL) -> URL | None:
        proxy = self._proxies.get(url.scheme)
        if proxy is None or urllib.request.proxy_bypass(f"{url.raw_host}:{url.port}"):
            return None
        return proxy

    def _proxy_is_down(self, proxy: URL) -> Exception:
        detail = f"the proxy {_name(proxy)} cannot be reached"
        if self._proxy_has_answered:
            return NoReply(RowError("connection_failed", detail, permanent=False))
        return JobError(f"No download can start: {detail}. Check HTTP_PROXY and HTTPS_PROXY.")

    async def _guard(self, url: URL, proxy: URL | None) -> None:
        if self._settings.allow_private_hosts:
            return
        host, trusted = url.raw_host or "", self._settings.trust_proxy_dns
        refuse_if_private(host)
        # With no proxy, the connector's resolver checks the addresses as it connects.
        if proxy and literal(host) is None:
            try:
                async with asyncio.timeout(
                    _LOCAL_DNS_SECONDS if trusted else self._connect_seconds
                ):
                    await refuse_if_any_is_private(host)
            except OSError:
                if not trusted:
                    raise unresolved_host(host) from None

    async def _read(
        self, response: aiohttp.ClientResponse, host: str, into: Spool | None
    ) -> HostReply:
        headers = response.headers
        if response.status in _REDIRECTS and "Location" in headers:
            return HostReply(redirect=headers["Location"])
        if not 200 <= response.status < 300:
            wait = replies.retry_after(headers.get("Retry-After"), headers.get("Date"))
            failure = replies.failure_of(response.status, host, names_a_wait=wait > 0)
            return HostReply(failure=failure, retry_after=wait)
        directive = replies.opt_out_in(headers.getall("X-Robots-Tag", ()))
        if directive and self._settings.respect_opt_out:
            return HostReply(
                failure=RowError("opted_out", f"{host} sent X-Robots-Tag: {directive}")
            )
        if into:
            check_size(response.content_length or 0)
            into.clear()
            async for piece in response.content.iter_any():
                into.write(piece)
            return HostReply()
        body = await _body(response)
        if body is None:
            return HostReply(failure=RowError("too_large", f"over {MAX_DOWNLOAD_BYTES:,} bytes"))
        return HostReply(body)


async def _body(response: aiohttp.ClientResponse) -> bytes | None:
    """None once it passes the cap. It is counted as it unpacks, whatever the headers claim."""
    if (response.content_length or 0) > MAX_DOWNLOAD_BYTES:
        return None
    pieces, size = [], 0
    async for piece in response.content.iter_any():
        size += len(piece)
        if size > MAX_DOWNLOAD_BYTES:
            return None
        pieces.append(piece)
    return b"".join(pieces)


def _name(url: URL) -> str:
    """The host and port. Messages name a URL by these alone, since it may hold a login."""
    return url.host_port_subcomponent or ""


def _proxies() -> dict[str, URL]:
    proxies = {}
    for scheme, text in urllib.request.getproxies().items():
        if scheme not in ("http", "https"):
            continue
        try:
            proxy = URL(text if "://" in text else f"http://{text}")
        except ValueError:
            proxy = URL()
        if proxy.scheme not in ("http", "https") or not proxy.raw_host:
            raise UsageError(f"{scheme.upper()}_PROXY must have the form http://HOST:PORT.")
        proxies[scheme] = proxy
    return proxies


def _is_about(proxy: URL, error: Exception) -> bool:
    return isinstance(error, aiohttp.ClientConnectorError) and (
        (error.host, error.port) == (proxy.raw_host, proxy.port)
    )


def _check_proxy_login(status: int, url: URL) -> None:
    if status == 407:
        raise JobError(
            "The proxy wants a login (407). "
            f"Set {url.scheme.upper()}_PROXY to http://USER:PASSWORD@HOST:PORT."
        )


def _is_gateway_error(response: aiohttp.ClientResponse) -> bool:
    return response.status in _GATEWAY_ERRORS and "Retry-After" not in response.headers


def _proxy_got_no_reply(status: int, url: URL) -> NoReply:
    detail = f"the proxy answered {status} for {_name(url)}"
    return NoReply(RowError("server_error", detail, permanent=False), connected=True)


def _no_reply(error: Exception, host: str) -> NoReply:
    """aiohttp's own messages are left out, because some quote the URL with its password."""

    def transient(reason: str, detail: str, *, connected: bool = False) -> NoReply:
        return NoReply(RowError(reason, detail, permanent=False), connected=connected)

    match error:
        case aiohttp.ClientConnectorDNSError() if is_unknown_name(error.os_error):
            return NoReply(RowError("no_such_host", f"DNS does not know {error.host}"))
        case aiohttp.ClientConnectorDNSError():
            return transient("dns_failed", f"DNS gave no answer for {error.host}")
        case aiohttp.ClientConnectorCertificateError():
            cause = getattr(error.certificate_error, "verify_message", "bad certificate")
            return NoReply(RowError("tls_error", f"{host}: {cause}"))
        case aiohttp.ClientSSLError():
            return NoReply(RowError("tls_error", f"{host}: the TLS handshake failed"))
        case aiohttp.ClientConnectorError() if isinstance(error.os_error, ConnectionRefusedError):
            return NoReply(RowError("connection_refused", f"{host} refuses connections"))
        case aiohttp.ClientConnectorError():
            return transient("connection_failed", f"{host}: {error.os_error}")
        case aiohttp.ConnectionTimeoutError():
            return transient("timeout", f"no connection to {host} in time")
        case TimeoutError():
            return transient("timeout", f"no whole reply from {host} in time", connected=True)
    detail = f"{host} broke off or garbled its reply ({type(error).__name__})"
    return transient("connection_failed", detail, connected=True)
