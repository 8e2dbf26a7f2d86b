"""Files over HTTP, by range and with retries. The Hub and plain web servers share this."""

import functools
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import IO, BinaryIO, TypeVar

import httpx2

from caption_assets.errors import SourceError
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.trees.base import FileChanged, remote_file
from caption_assets.sources.trees.native import web_client

T = TypeVar("T")
Get = Callable[[dict[str, str]], AbstractContextManager[httpx2.Response]]
"""Requests one file with these headers, and raises unless the reply is that file."""
Shortcut = Callable[[int, int], bytes | None]
"""Fetches a range, given its start and size, with a native client. None means that it could not."""

TIMEOUT_SECONDS = 60
PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0, 8.0)
MAX_RETRY_AFTER_SECONDS = 600
MAX_UNRANGED_BYTES = 2 << 30
TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


def with_retries(call: Callable[[], T]) -> T:
    """Waits out rate limits, server errors and dropped connections, then raises the last one."""
    for pause in PAUSES:
        try:
            return call()
        except httpx2.TransportError as error:
            if _is_untrusted(error):
                raise
            time.sleep(pause)
        except httpx2.HTTPError as error:
            response = getattr(error, "response", None)
            if response is None or response.status_code not in TRANSIENT_STATUSES:
                raise
            asked = _asked_to_wait(response)
            if asked > MAX_RETRY_AFTER_SECONDS:
                raise
            time.sleep(max(pause, asked))
    return call()


def _is_untrusted(error: Exception) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


def _asked_to_wait(response: httpx2.Response) -> float:
    from caption_assets.sources.web.replies import retry_after  # Its package loads aiohttp.

    if seconds := retry_after(response.headers.get("Retry-After"), response.headers.get("Date")):
        return seconds
    # The Hub's own header reads: "api";r=0;t=55
    spent = re.search(r";\s*r=0\s*;\s*t=([0-9]{1,9})", response.headers.get("RateLimit", ""))
    return int(spent[1]) if spent else 0


def describe(error: Exception) -> str:
    """The cause without the URL, which after a redirect can hold a signature."""
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code} {response.reason_phrase}"
    if _is_untrusted(error):
        return f"{error}. If you trust its authority, name that certificate in SSL_CERT_FILE"
    return str(error).rstrip(".") or type(error).__name__


def first_bytes(get: Get, reaching: AbstractContextManager[None], limit: int) -> bytes | None:
    """Up to `limit` bytes of a file, or None if there is no such file."""

    def read() -> bytes:
        data = bytearray()
        with get({}) as response:
            for piece in response.iter_bytes():
                data += piece
                if len(data) >= limit:
                    break
        return bytes(data[:limit])

    with suppress(FileChanged), reaching:
        return with_retries(read)
    return None


def whole_body(response: httpx2.Response, path: str) -> Iterator[bytes]:
    """The reply of a server that can only send a file from its start."""
    size = 0
    for piece in response.iter_bytes():
        size += len(piece)
        if max(size, int(response.headers.get("Content-Length", 0))) > MAX_UNRANGED_BYTES:
            raise SourceError(
                f"The server of {path} ignores Range requests, and the file is over "
                f"{MAX_UNRANGED_BYTES >> 30} GiB. Download it, and give its local path."
            )
        yield piece


class HttpFile:
    """One remote file, read by range.

    If the server ignores Range, a temporary copy is kept for as long as the file is open.
    """

    def __init__(
        self, file: SourceFile, get: Get, shortcut: Shortcut | None = None, *, native: bool = True
    ) -> None:
        """With `native`, the first good reply gives a shortcut to the rest of the file."""
        self._file, self._get, self._shortcut, self._native = file, get, shortcut, native
        self._address: httpx2.URL | None = None
        self._copy: IO[bytes] | None = None
        self._sends_ranges = False
        self._lock = threading.Lock()

    def open(
        self, reaching: Callable[[str], AbstractContextManager[None]], cancelled: Future[None]
    ) -> BinaryIO:
        def fetch(start: int, size: int) -> bytes:
            with reaching(self._file.path):
                return with_retries(lambda: self._fetch(start, size))

        return remote_file(self._file, fetch, cancelled, self._close)

    def _fetch(self, start: int, size: int) -> bytes:
        # Requests take turns until one shows that they will not each be sent the whole file.
        with ExitStack() as turn:
            turn.enter_context(self._lock)
            if self._sends_ranges:
                turn.close()
            if self._shortcut and (data := self._shortcut(start, size)):
                return data
            if self._copy is None:
                span = f"{start}-{start + size - 1}"
                with self._get({"Range": f"bytes={span}"}) as response:
                    if response.status_code == 206:
                        expected = f"bytes {span}/{self._file.size}"
                        if response.headers.get("Content-Range") != expected:
                            raise FileChanged(self._file.path)
                        self._learn_shortcut(response)
                        self._sends_ranges = True
                        turn.close()
                        return response.read()
                    self._copy = self._download(response)
        with self._lock:
            self._copy.seek(start)
            return self._copy.read(size)

    def _learn_shortcut(self, response: httpx2.Response) -> None:
        """Only an ETag lets the native client see that the file has changed."""
        if self._native and response.url != self._address and "ETag" in response.headers:
            self._address, sent = response.url, response.request.headers
            headers = {name: sent[name] for name in ("User-Agent", "Authorization") if name in sent}
            client, etag = web_client(str(response.url), headers), response.headers["ETag"]
            self._shortcut = functools.partial(client.get, "", self._file, etag=etag)

    def _download(self, response: httpx2.Response) -> IO[bytes]:
        copy = tempfile.SpooledTemporaryFile(8 << 20)  # noqa: SIM115
        try:
            for piece in whole_body(response, self._file.path):
                copy.write(piece)
            if copy.tell() != self._file.size:
                raise FileChanged(self._file.path)
        except BaseException:
            copy.close()
            raise
        return copy

    def _close(self) -> None:
        if self._copy:
            self._copy.close()
