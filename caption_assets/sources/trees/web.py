"""Files on a plain web server, which can be named but not listed."""

import functools
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO
from urllib.parse import quote

import httpx2

from caption_assets.errors import SourceError
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.trees import http
from caption_assets.sources.trees.base import CANNOT_LIST_WEB, FileChanged, FileTree, Walk

_MIRRORS = (
    "If this happens at every run, the server's mirrors disagree about the file's version. "
    "Download the files first, and give their local path."
)


@functools.cache
def _client() -> httpx2.Client:
    headers = {"Accept-Encoding": "identity", "User-Agent": "caption-assets"}
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64)
    return httpx2.Client(
        headers=headers, follow_redirects=True, timeout=http.TIMEOUT_SECONDS, limits=limits
    )


class WebTree(FileTree):
    """Files on a web server, which can be read by name and cannot be listed."""

    can_list = False

    def __init__(self, root: str) -> None:
        super().__init__(root)
        # Here, or each of the threads that start together would make a client of its own.
        self._client = _client()

    def walk(self, folder: str, walk: Walk) -> Iterator[SourceFile]:
        raise SourceError(CANNOT_LIST_WEB)

    def stat(self, path: str) -> SourceFile | None:
        try:
            with self._reaching(path):
                return http.with_retries(lambda: self._stat(path))
        except FileChanged:
            return None

    def _stat(self, path: str) -> SourceFile:
        # Some servers refuse HEAD.
        with self._get(path, None, {"Range": "bytes=0-0"}) as response:
            header = "Content-Range" if response.status_code == 206 else "Content-Length"
            length = response.headers.get(header, "").rpartition("/")[2]
            if length.isdecimal() and (tag := _tag(response)):
                return SourceFile(path, int(length), f"{length}-{tag}")
        with self._get(path, None, {}) as response:
            content, size = hashlib.sha256(), 0
            for piece in http.whole_body(response, path):
                content.update(piece)
                size += len(piece)
            return SourceFile(path, size, f"{content.hexdigest()}-{_tag(response)}")

    def open(self, file: SourceFile) -> BinaryIO:
        get = functools.partial(self._get, file.path, file.version)
        return http.HttpFile(file, get).open(self._reaching, self.cancelled)

    def fetch(self, path: str, limit: int) -> bytes | None:
        get = functools.partial(self._get, path, None)
        return http.first_bytes(get, self._reaching(path), limit)

    def _url(self, path: str) -> str:
        folder, mark, query = self.root.partition("?")
        return f"{folder}/{quote(path)}{mark}{query}"

    @contextmanager
    def _get(
        self, path: str, version: str | None, headers: dict[str, str]
    ) -> Iterator[httpx2.Response]:
        with self._client.stream("GET", self._url(path), headers=headers) as response:
            if response.status_code in (404, 410, 416):
                raise FileChanged(path)
            response.raise_for_status()
            if version and version.partition("-")[2] != _tag(response):
                raise FileChanged(path, _MIRRORS)
            yield response

    @contextmanager
    def _reaching(self, path: str) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise SourceError(
                f"Cannot read {self._url(path)}: {http.describe(error)}. "
                "Check the address and the network."
            ) from error


def _tag(response: httpx2.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified") or ""
