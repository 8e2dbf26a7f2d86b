"""HTTP to one OpenAI-compatible server. Nothing that leaves this module holds its key."""

import asyncio
import ipaddress
import os
import re
import sys
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from msgspec.structs import replace
from yarl import URL

from caption_assets.engines import faults, limits, ollama
from caption_assets.engines.chat import (
    ChatCompletion,
    completion_in,
    dig,
    encode_request,
    parse_json,
)
from caption_assets.engines.deadlines import Deadlines
from caption_assets.engines.metering import Count
from caption_assets.engines.names import is_listed, same_model
from caption_assets.engines.usage import usage_in
from caption_assets.errors import JobError, UsageError
from caption_assets.phases import end_phase
from caption_assets.settings.engine import EndpointSettings

OUR_KEY = "CAPTION_ASSETS_API_KEY"
OPENAI_KEY = "OPENAI_API_KEY"
_WITHHELD = f". {OPENAI_KEY} is sent only to OpenAI, and to the address in OPENAI_BASE_URL"
_ADDRESS = r"\b[a-z]+://[^\s\"'<>)]+|\b\d+(\.\d+){3}(:\d+)?"


class Client:
    """Sends one server its requests, and turns each failure into an EngineFault."""

    def __init__(
        self, endpoint: EndpointSettings, model: str, key: str | None, socket: str | None = None
    ) -> None:
        self.model = model
        self.is_ollama = False
        self._endpoint = endpoint
        self._key = key
        self._proxy = None if socket else _proxy_for(endpoint.url)
        self._chat_url = URL(f"{endpoint.url}/chat/completions")
        self._headers = {"Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._served: list[str] = []
        self._default_served = model
        self._renames_max_tokens = False
        self._deadlines = Deadlines()
        # Under the 5 s after which uvicorn, and so vLLM, closes an idle connection.
        reuse: dict[str, Any] = {"limit": 0, "keepalive_timeout": 4}
        connector = (
            aiohttp.UnixConnector(socket, **reuse) if socket else aiohttp.TCPConnector(**reuse)
        )
        self._session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=limits.GREETING_SECONDS),
        )

    async def close(self) -> None:
        await self._session.close()

    async def models(self) -> list[str]:
        url = URL(f"{self._endpoint.url}/models")
        status, headers, body = await self._send(url, self._headers)
        # This is the shape of Anthropic's errors. Its list takes only its own API's headers.
        if status in (400, 401) and self._key and dig(parse_json(body), "type") == "error":
            native = {"x-api-key": self._key, "anthropic-version": "2023-06-01"}
            status, headers, body = await self._send(url.with_query(limit=1000), native)
        if status != 200:
            raise self._fault(status, headers, body)
        if not isinstance(entries := dig(parse_json(body), "data"), list):
            entries = []
        self.is_ollama = ollama.is_its_listing(entries)
        names = [dig(entry, "id") for entry in entries]
        self._served = [self._shown(name) for name in names if isinstance(name, str)]
        only = self._served[0] if len(self._served) == 1 and "*" not in self._served[0] else ""
        self._default_served = only if only and not same_model(only, self.model) else self.model
        return self._served

    def served_model(self, completion: ChatCompletion) -> str:
        """Some servers echo any name that they are sent, but list only the model that they have."""
        if completion.model in ("", self.model):
            return self._default_served
        return self._shown(completion.model)

    async def complete(
        self, fields: dict[str, Any], seconds: Callable[[], float], count: Count
    ) -> ChatCompletion:
        """Raises an EngineFault for anything but a completion. `count` gets each paid reply."""
        request = self._endpoint.extra_body | fields | {"model": self.model}
        request.pop("stream", None)
        if self.is_ollama:
            request.setdefault("temperature", ollama.TEMPERATURE)
        if self._renames_max_tokens and "max_tokens" in request:
            request["max_completion_tokens"] = request.pop("max_tokens")
        data = encode_request(request)
        await end_phase()
        status, headers, body = await self._send(self._chat_url, self._headers, data, seconds)
        await end_phase()
        parsed = parse_json(body) if status == 200 else None
        usage = usage_in(parsed)
        completion = completion_in(parsed, usage)
        if completion or usage.prompt:
            count(usage)
        if completion:
            self.is_ollama |= completion.system_fingerprint == ollama.FINGERPRINT
            return self._checked(completion)
        if status == 400 and "max_tokens" in request and _wants_new_name(body):
            self._renames_max_tokens = True
            return await self.complete(fields, seconds, count)
        raise self._fault(status, headers, body)

    async def _send(
        self,
        url: URL,
        headers: Mapping[str, str],
        data: bytes | None = None,
        seconds: Callable[[], float] = lambda: limits.GREETING_SECONDS,
    ) -> tuple[int, Mapping[str, str], bytes]:
        method = "GET" if data is None else "POST"
        timeout, stalled = asyncio.timeout(None), self._deadlines.stalled
        try:
            async with timeout:
                self._deadlines.watch(timeout, seconds)
                async with self._session.request(
                    method,
                    url,
                    data=data,
                    headers=headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                ) as response:
                    return response.status, response.headers, await _body(response)
        except aiohttp.ClientHttpProxyError as error:
            raise faults.Unreachable(f"is refused by the proxy (HTTP {error.status})") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            # The time to connect may have run out only because this process stood still.
            if not (isinstance(error, TimeoutError) and self._deadlines.has_stalled_since(stalled)):
                raise faults.Unreachable(f"does not answer ({self._shown(str(error))})") from None
        except TimeoutError:
            raise faults.TimedOut(f"did not answer in {seconds():.0f} s", permanent=False) from None
        except (aiohttp.ClientError, OSError) as error:
            # The error's own text can quote the request, and so the key or a proxy's password.
            raise faults.Dropped(f"broke off its reply ({type(error).__name__})") from None
        finally:
            self._deadlines.forget(timeout)
        return await self._send(url, headers, data, seconds)

    def _checked(self, completion: ChatCompletion) -> ChatCompletion:
        reply = completion.reply
        # Gemini adds its cause to the name.
        if (reply.finish_reason or "").startswith("content_filter"):
            raise faults.RequestRejected(
                "blocked the reply with its content filter", "content_filter"
            )
        if reply.finish_reason in ("abort", "error"):
            raise faults.Crashed(f"gave up on the reply (finish reason '{reply.finish_reason}')")
        # A key as short as a word is a placeholder, and may well be a word of the caption.
        if self._key and len(self._key) >= 12 and self._key in f"{reply.text} {reply.refusal}":
            text, refusal = reply.text.replace(self._key, "[key]"), self._shown(reply.refusal or "")
            return replace(completion, reply=replace(reply, text=text, refusal=refusal or None))
        return completion

    def _fault(self, status: int, headers: Mapping[str, str], body: bytes) -> faults.EngineFault:
        parsed = parse_json(body)
        said = faults.explanation(parsed) or body.decode("utf-8", "replace")
        fault = faults.fault_in(status, headers, parsed, self._shown(said))
        if isinstance(fault, faults.WrongKey):
            name = _key_variable(self._endpoint)
            withheld = _WITHHELD if os.environ.get(OPENAI_KEY, "").strip() else ""
            unset = f"needs a key (HTTP {status}). Set {name}{withheld}"
            fault.args = (f"{fault}. Check {name}" if self._key else unset,)
        elif isinstance(fault, faults.NotFound):
            fault.args = (f"{fault}. {self._where_to_look()}",)
        return fault

    def without_addresses(self, text: str) -> str:
        """For a row's stored detail, which exports carry. A gateway may name its back ends too."""
        host = re.escape(self._chat_url.host or "")
        return re.sub(rf"{_ADDRESS}|(?<!\w){host}(:\d+)?(?!\w)", "[address]", text, flags=re.I)

    def _where_to_look(self) -> str:
        if self._served and not is_listed(self.model, self._served):
            served = f"It serves {listed(self._served)}, not '{self.model}'."
            return f"{served} Pass one as --model, or set `model:`"
        return address_advice(self._endpoint)

    def _shown(self, text: str) -> str:
        """A server's words as one short, printable line."""
        if self._key:
            text = text.replace(self._key, "[key]")
        line = " ".join(text[:2000].split())[:500]
        return "".join(filter(str.isprintable, line))


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while piece := await response.content.readany():
        body += piece
        if len(body) > limits.REPLY_BYTES:
            raise faults.Crashed(f"sent a reply of over {limits.REPLY_BYTES >> 20} MB")
    return bytes(body)


def allow_many_sockets(wanted: int = 10_000) -> None:
    """Each request in flight is an open file, of which macOS allows 256 by default."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def endpoint_key(endpoint: EndpointSettings) -> str | None:
    name = _key_variable(endpoint)
    key = os.environ.get(name, "").strip()
    if endpoint.key_env and not key:
        raise JobError(f"{name}, the key_env of {endpoint.url}, is not set. Set it to the key.")
    if not (key.isascii() and key.isprintable()):
        raise JobError(f"{name} holds a line break or another character that no key has.")
    return key or None


def has_usual_path(endpoint: EndpointSettings) -> bool:
    """Gemini's base URL ends in /v1beta/openai, and nearly every other in /v1."""
    return endpoint.url.endswith(("/v1", "/v1beta/openai"))


def address_advice(endpoint: EndpointSettings) -> str:
    if has_usual_path(endpoint):
        return "Check the address, and that the server is running"
    base = endpoint.url.partition("/v1/")[0].removesuffix("/chat/completions")
    return f"A base URL usually ends in /v1: try {base}/v1"


async def only_model(endpoints: Sequence[EndpointSettings]) -> str:
    """Asks each endpoint in turn until one answers, since part of a pool may be down."""
    problems = []
    for endpoint in endpoints:
        if endpoint.model:
            return endpoint.model
        client = Client(endpoint, "", endpoint_key(endpoint))
        try:
            names = await client.models()
        except faults.Fatal as fault:
            raise JobError(f"{endpoint.url} {fault}.") from None
        except faults.EngineFault as fault:
            problems.append(f"{endpoint.url} {fault}. {address_advice(endpoint)}.")
            continue
        finally:
            await client.close()
        if len(names) == 1:
            return names[0]
        if names:
            raise UsageError(
                f"{endpoint.url} serves {listed(names)}. Pass one as --model, or set `model:`."
            )
        raise UsageError(
            f"{endpoint.url} lists no models. {address_advice(endpoint)}, or pass --model."
        )
    raise JobError("\n".join(problems))


def _key_variable(endpoint: EndpointSettings) -> str:
    if endpoint.key_env:
        return endpoint.key_env
    return OPENAI_KEY if not os.environ.get(OUR_KEY) and _takes_openai_key(endpoint) else OUR_KEY


def _takes_openai_key(endpoint: EndpointSettings) -> bool:
    scheme, host, port = origin = _origin(endpoint.url)
    # OpenAI's regional hosts have names such as eu.api.openai.com.
    is_openai = (scheme, port) == ("https", 443) and f".{host}".endswith(".api.openai.com")
    try:
        return is_openai or origin == _origin(os.environ.get("OPENAI_BASE_URL", ""))
    except ValueError:
        return False


def _origin(url: str) -> tuple[str, str | None, int | None]:
    address = URL(url.strip())
    return address.scheme, address.host, address.port


def listed(names: Sequence[str], most: int = 30) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _wants_new_name(body: bytes) -> bool:
    # vLLM names both spellings when the value is too large, which is another fault.
    return b"max_completion_tokens" in body and (b"support" in body or b"instead" in body)


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    host = parts.hostname or ""
    try:
        address = ipaddress.ip_address(host)
        here = address.is_loopback or address.is_unspecified
    except ValueError:
        here = host == "localhost" or host.endswith(".localhost")
    if here or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxy = urllib.request.getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
