"""One commit of a dataset on the Hugging Face Hub."""

import functools
import posixpath
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO
from urllib.parse import quote

import httpx2
from huggingface_hub import HfApi, constants, errors, get_session, hf_hub_url
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    _http,
    build_hf_headers,
    hf_raise_for_status,
    paginate,
)

from caption_assets.errors import SourceError
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.locations import HubLocation
from caption_assets.sources.trees import http
from caption_assets.sources.trees.base import FileChanged, FileTree, Walk
from caption_assets.sources.trees.native import NativeClient, web_client

_MOST_REDIRECTS = 5
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


@dataclass
class _Address:
    """Where the Hub last said that a file is. It rations these answers, not the file's bytes."""

    url: str | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@functools.lru_cache(maxsize=1024)
def _address_of(url: str, authorization: str | None) -> _Address:
    """One for each file and login, which outlives the trees that list and read the file."""
    return _Address()


@functools.lru_cache(maxsize=16)
def _native_client(url: str, headers: tuple[tuple[str, str], ...]) -> NativeClient:
    """One for each commit and login, so that its connections outlive the shards."""
    return web_client(url, dict(headers))


def _may_bypass_client() -> bool:
    """False if the user has set the Hub's client offline, or given it a transport of their own."""
    # Both names are private, and a release without them must cost only speed.
    factory = getattr(_http, "_GLOBAL_CLIENT_FACTORY", None)
    is_usual = factory is getattr(_http, "default_client_factory", False)
    return is_usual and not constants.is_offline_mode()


class HubTree(FileTree):
    """The files of one commit on the Hub. Paths start from the top of the repo."""

    pinned = True

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._at = HubLocation.parse(root)
        self._api = HfApi(library_name="caption-assets")
        self._headers = build_hf_headers(library_name="caption-assets")

    def commit(self) -> str:
        """The commit that this tree's branch or tag names now."""
        at = self._at
        with self._reaching(""):
            info = http.with_retries(
                lambda: self._api.dataset_info(
                    at.repo, revision=at.revision, expand=["sha"], timeout=http.TIMEOUT_SECONDS
                )
            )
        return str(info.sha)

    def walk(self, folder: str, walk: Walk) -> Iterator[SourceFile]:
        url = self._api_url("tree")
        url += f"/{quote(folder, safe='')}" if folder else ""
        try:
            with self._reaching(folder):
                for entry in paginate(
                    url, {"recursive": True}, self._headers, http.TIMEOUT_SECONDS
                ):
                    if entry["type"] == "file" and not walk.hides(entry["path"]):
                        yield _file(entry)
        except FileChanged:
            return

    def stat(self, path: str) -> SourceFile | None:
        def ask() -> httpx2.Response:
            response = get_session().post(
                self._api_url("paths-info"),
                data={"paths": [path]},
                headers=self._headers,
                timeout=http.TIMEOUT_SECONDS,
            )
            hf_raise_for_status(response)
            return response

        with self._reaching(path):
            entries = http.with_retries(ask).json()
        return next((_file(entry) for entry in entries if entry["type"] == "file"), None)

    def _api_url(self, route: str) -> str:
        """HfApi asks these routes too, but would wait for ever on a stalled connection."""
        revision = quote(self._at.revision or "main", safe="")
        return f"{self._api.endpoint}/api/datasets/{self._at.repo}/{route}/{revision}"

    def open(self, file: SourceFile) -> BinaryIO:
        url = self._url(file.path)
        address = _address_of(url, self._headers.get("authorization"))
        get = functools.partial(self._get_at, address, url)
        remote = http.HttpFile(file, get, native=_may_bypass_client())
        return remote.open(self._reaching, self.cancelled)

    def read(self, file: SourceFile, limit: int = -1) -> bytes:
        """A file that is read in one request has no use for its address afterwards."""
        shortcut = functools.partial(self._native.get, file.path, file)
        remote = http.HttpFile(
            file,
            lambda headers: self._get(self._url(file.path), headers),
            shortcut if _may_bypass_client() else None,
            native=False,
        )
        with remote.open(self._reaching, self.cancelled) as stream:
            return stream.read(limit)

    @functools.cached_property
    def _native(self) -> NativeClient:
        return _native_client(self._url("").rstrip("/"), tuple(self._headers.items()))

    def fetch(self, path: str, limit: int) -> bytes | None:
        get = functools.partial(self._get, self._url(posixpath.join(self._at.path, path)))
        return http.first_bytes(get, self._reaching(path), limit)

    def _places(self, table: SourceFile) -> list[tuple[FileTree, str]]:
        # The whole repo is the dataset's own, and its tables often count from the top.
        return list(dict.fromkeys([*super()._places(table), (self, "")]))

    def _url(self, path: str) -> str:
        return hf_hub_url(self._at.repo, path, repo_type="dataset", revision=self._at.revision)

    @contextmanager
    def _get(self, url: str, headers: dict[str, str]) -> Iterator[httpx2.Response]:
        with self._request("GET", url, headers) as response:
            hf_raise_for_status(response)
            yield response

    @contextmanager
    def _get_at(
        self, address: _Address, url: str, headers: dict[str, str]
    ) -> Iterator[httpx2.Response]:
        """Use the file's address until it is refused, which is how it is seen to have expired."""
        if kept := address.url:
            with self._request("GET", kept, headers) as response:
                if response.is_success or response.status_code in http.TRANSIENT_STATUSES:
                    hf_raise_for_status(response)
                    yield response
                    return
        with address.lock:
            if address.url == kept:
                address.url = self._resolve(url)
            fresh = address.url or url
        with self._get(fresh, headers) as response:
            yield response

    def _resolve(self, url: str) -> str | None:
        """Where the file's bytes are, or None if the Hub refuses: only a GET is told why.

        No range is named here, so that the address is signed for the whole file.
        """
        for _ in range(_MOST_REDIRECTS):
            with self._request("HEAD", url, {}) as response:
                if response.status_code in http.TRANSIENT_STATUSES:
                    hf_raise_for_status(response)
                if response.next_request is None:
                    return url if response.is_success else None
                url = str(response.next_request.url)
            if not _is_on_hub(url):
                return url
        return None

    def _request(
        self, method: str, url: str, headers: dict[str, str]
    ) -> AbstractContextManager[httpx2.Response]:
        own = {
            k: v
            for k, v in self._headers.items()
            if k.lower() != "authorization" or _is_on_hub(url)
        }
        return get_session().stream(
            method,
            url,
            headers={**own, "Accept-Encoding": "identity", **headers},
            timeout=http.TIMEOUT_SECONDS,
            follow_redirects=method == "GET",
        )

    @contextmanager
    def _reaching(self, path: str) -> Iterator[None]:
        try:
            yield
        except errors.EntryNotFoundError as error:
            raise FileChanged(path) from error
        except (httpx2.HTTPError, OSError, errors.HFValidationError) as error:
            raise SourceError(self._explain(error) + own_words(error)) from error

    def _explain(self, error: Exception) -> str:
        repo = self._at.repo
        if isinstance(error, errors.GatedRepoError):
            return f"{repo} is gated. Accept its terms on its Hub page, then {_LOG_IN}."
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            return (
                f"{repo} is neither a folder here nor a dataset that the Hub shows you. "
                f"Check the spelling. If it is private, {_LOG_IN}."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return f"{repo} has no branch, tag or commit {self._at.revision}. Check --revision."
        if isinstance(error, errors.EgressLimitError):
            return f"Your Hub account has used up its allowance of downloads, reading {repo}."
        if isinstance(error, errors.DisabledRepoError):
            return f"The Hub has disabled {repo}. Its page there says why."
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if status in (401, 403):
            return (
                f"{repo} is neither a folder here nor a dataset that the Hub lets you read "
                f"({status}). Check the spelling. Check your token too: {_LOG_IN}."
            )
        if status == 429:
            return f"The Hub's rate limit is still in force for {repo}. Wait, or {_LOG_IN}."
        return (
            f"Cannot read {repo} from the Hub: {http.describe(error)}. Check the network and try "
            "again. If you meant a local path, there is none by that name."
        )


def pin(location: HubLocation) -> HubLocation:
    """The top of the repo, at the commit that `location` names now."""
    top = replace(location, path="")
    return replace(top, revision=HubTree(str(top)).commit())


def own_words(error: Exception) -> str:
    """The Hub's reason, to follow a sentence. Not its CDN's, which can quote a signature."""
    if not isinstance(error, errors.HfHubHTTPError) or not error.server_message:
        return ""
    if not _is_on_hub(str(error.response.url)):
        return ""
    return f' It says: "{" ".join(error.server_message.split())[:500]}"'


def _is_on_hub(url: str) -> bool:
    one, hub = httpx2.URL(url), httpx2.URL(constants.ENDPOINT)
    return (one.scheme, one.netloc) == (hub.scheme, hub.netloc)


def _file(entry: dict[str, Any]) -> SourceFile:
    return SourceFile(entry["path"], entry["size"], (entry.get("lfs") or entry)["oid"])
