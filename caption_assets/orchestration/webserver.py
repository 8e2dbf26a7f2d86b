"""A running Dagster UI, through its GraphQL API, and whether its definitions are up to date.

Dagster's own client can reload a code location, but has no call for backfills or sensors.
"""

import json
import urllib.request
from collections.abc import Sequence
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

import msgspec

from caption_assets.digests import digest
from caption_assets.errors import CaptionAssetsError
from caption_assets.orchestration.home import ui_address
from caption_assets.orchestration.isolation import isolated
from caption_assets.orchestration.names import DECLARED_TAG, SHAPE_TAG, STORE_TAG
from caption_assets.store.datasets import Dataset, Store
from caption_assets.store.declared import declared_in
from caption_assets.store.snapshot import Snapshot

_SENSORS = """{ repositoriesOrError { ... on RepositoryConnection { nodes {
    location { name } sensors { tags { key value } } } } } }"""


class _Reply(msgspec.Struct):
    """GraphQL's envelope."""

    data: dict[str, Any] | None = None
    errors: list[dict[str, Any]] | None = None


class WebserverError(CaptionAssetsError):
    """The UI did not answer, or refused."""


class Webserver:
    """A client of the UI at `url`."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._is_local = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({} if self._is_local else None)
        )

    def ask(self, query: str, seconds: float = 120, **variables: Any) -> Any:
        body = json.dumps({"query": query, "variables": variables}).encode()
        headers = {"Content-Type": "application/json"}
        try:
            request = urllib.request.Request(f"{self.url}/graphql", body, headers)
            with self._opener.open(request, timeout=seconds) as response:
                reply = msgspec.json.decode(response.read(), type=_Reply)
        # Another program may have taken the port, and can answer anything.
        except (OSError, ValueError, HTTPException) as error:
            raise WebserverError(f"Dagster's UI at {self.url} does not answer: {error}.") from None
        if reply.errors or not reply.data:
            cause = reply.errors[0].get("message") if reply.errors else "it sent no data"
            raise WebserverError(f"Dagster's UI refused: {cause}")
        return reply.data

    def locations(self, store: Store) -> dict[str, bool]:
        """The code locations that were built from this store, and whether each is up to date."""
        found: dict[str, bool] = {}
        for repository in self.ask(_SENSORS, seconds=10)["repositoriesOrError"].get("nodes", []):
            for sensor in repository["sensors"]:
                tags = {tag["key"]: tag["value"] for tag in sensor["tags"]}
                if tags.get(STORE_TAG) == digest(store.location):
                    name = repository["location"]["name"]
                    is_current = tags[SHAPE_TAG] == _present_shape(store, tags.get(DECLARED_TAG))
                    found[name] = found.get(name, True) and is_current
        return found

    def reload(self, location: str) -> None:
        from dagster_graphql import DagsterGraphQLClient, DagsterGraphQLClientError
        from gql.transport.requests import RequestsHTTPTransport

        host = urlsplit(self.url).hostname or ""
        proxies = {"no_proxy": host} if self._is_local else {}
        transport = RequestsHTTPTransport(f"{self.url}/graphql", timeout=120, proxies=proxies)
        try:
            DagsterGraphQLClient(host, transport=transport).reload_repository_location(location)
        except DagsterGraphQLClientError as error:
            raise WebserverError(f"Dagster's UI at {self.url} did not reload.") from error


def snapshots(store: Store, declared: str | None = None) -> list[Snapshot]:
    """The one `declared` dataset, or else all that no project declares, if they can be loaded.

    One that cannot must not take the others out of the UI.
    """
    loaded = []
    for name in [declared] if declared else sorted(store.storage.folders("")):
        with isolated(name):
            if store.has(name) and (declared or not declared_in(Dataset(store, name))):
                snapshot = Snapshot(Dataset(store, name))
                snapshot.assets()  # This fails here, and not in `shape`, if a shard has no asset.
                loaded.append(snapshot)
    return loaded


def shape(loaded: Sequence[Snapshot], *, declared: bool = False) -> str:
    """Changes when the definitions do. A declared dataset takes only its shards from the store."""
    keys = () if declared else ("watch", "exports")
    return digest(
        [(r.name, list(r.assets()), [r.manifest.settings.get(k) for k in keys]) for r in loaded]
    )


def _present_shape(store: Store, declared_hash: str | None) -> str:
    if not declared_hash:
        return shape(snapshots(store))
    names = [name for name in store.storage.folders("") if digest(name) == declared_hash]
    return shape([r for name in names for r in snapshots(store, name)], declared=True)


def reload_if_behind(store: Store) -> None:
    """New assets appear only after a reload. With no UI running, there is nothing to do."""
    if address := ui_address():
        with suppress(WebserverError):
            webserver = Webserver(address)
            for location, current in webserver.locations(store).items():
                if not current:
                    webserver.reload(location)
