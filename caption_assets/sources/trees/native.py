"""Fetches bytes with obstore, which works in native code and leaves the GIL to the event loop.

httpx2 and s3fs spend longer in Python on a picture's bytes than a run spends on the rest of its
row. They stay in charge of the source's listing, of retrying, and of saying why a request failed.
"""

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from caption_assets.sources.formats import SourceFile

if TYPE_CHECKING:
    from obstore.store import ClientConfig, ObjectStore, RetryConfig

CLIENT: "ClientConfig" = {"allow_http": True, "timeout": "1h", "read_timeout": "15s"}
NO_RETRIES: "RetryConfig" = {"max_retries": 0}


class NativeClient:
    """One server, which is opened by the first request. Many threads may use it."""

    def __init__(self, open_store: "Callable[[], ObjectStore]") -> None:
        self._open_store = open_store
        self._lock = threading.Lock()
        self._store: ObjectStore | None = None
        self._has_worked = self._has_failed = False

    def get(
        self, path: str, file: SourceFile, start: int, size: int, etag: str = ""
    ) -> bytes | None:
        """Bytes of `file`, if it still has its size and `etag`. On None, ask the usual client."""
        if self._has_failed and not self._has_worked:
            return None  # The server may need a setting that only that client has, such as a CA.
        try:
            reply = self._opened().get(path, options={"range": (start, start + size)})
            tags = {tag.strip('"') for tag in (etag, reply.meta["e_tag"] or "")}
            if reply.meta["size"] != file.size or (etag and len(tags) > 1):
                return None
            data = bytes(reply.bytes())
        except Exception:  # noqa: BLE001 - The usual client meets the same fault, and reports it.
            self._has_failed = True
            return None
        self._has_worked = True
        return data

    def keys(self, prefix: str, suffixes: tuple[str, ...]) -> list[str] | None:
        """The keys in a bucket's folder that have these endings. On None, ask the usual client."""
        try:
            pages = self._opened().list(prefix or None, chunk_size=1000)
            return [one["path"] for page in pages for one in page if one["path"].endswith(suffixes)]
        except Exception:  # noqa: BLE001 - It refuses some keys, such as one with two slashes.
            return None

    def _opened(self) -> "ObjectStore":
        with self._lock:
            self._store = self._store or self._open_store()
            return self._store


def web_client(url: str, headers: Mapping[str, str]) -> NativeClient:
    """For the file at `url`, whose path is "", or those below it.

    A redirect to another host or port is not sent the Authorization header.
    """

    def open_store() -> "ObjectStore":
        from obstore.store import HTTPStore

        own = {name.lower(): value for name, value in headers.items()}
        own["accept-encoding"] = "identity"
        options: ClientConfig = {"user_agent": own.pop("user-agent"), "default_headers": own}
        return HTTPStore(url, client_options=CLIENT | options, retry_config=NO_RETRIES)

    return NativeClient(open_store)
