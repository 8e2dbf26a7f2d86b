"""A real Dagster backfill of exactly the incomplete partitions, sent to a running UI."""

import itertools
import time
from collections.abc import Callable, Collection, Iterable, Mapping

from caption_assets.errors import UsageError
from caption_assets.orchestration.home import home_folder, ui_address
from caption_assets.orchestration.names import DATASET_TAG, RETRY_DEAD_RUNS
from caption_assets.orchestration.webserver import Webserver, WebserverError
from caption_assets.store.chunks import Chunk
from caption_assets.store.datasets import Store
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import Tally

PATIENCE_SECONDS = 60

_DAEMON = """{ instance { daemonHealth { daemonStatus(daemonType: "BACKFILL") { healthy } } } }"""
_KEYS = """query($assets: [AssetKeyInput!]) {
    assetNodes(assetKeys: $assets) { assetKey { path } partitionKeys } }"""
_LAUNCH = """mutation($params: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $params) {
        __typename ... on LaunchBackfillSuccess { backfillId } ... on Error { message } } }"""
_STATUS = """query($id: String!) { partitionBackfillOrError(backfillId: $id) {
    ... on PartitionBackfill { status error { message } } } }"""
_ENDED = {"COMPLETED", "COMPLETED_SUCCESS", "COMPLETED_FAILED", "FAILED", "CANCELED"}


def ready_webserver(store: Store, url: str | None = None) -> Webserver:
    """The UI, once its daemon runs and it has loaded the store's present definitions."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        problem = f"No UI has been started with the Dagster home {home_folder()}."
        if address := url or ui_address():
            webserver = Webserver(address)
            try:
                if not (problem := _not_ready(webserver, store)):
                    return webserver
            except WebserverError as error:
                problem = str(error)
        if time.monotonic() > deadline:
            raise UsageError(
                f"{problem} Start `caption-assets ui` in another terminal, pass its address with "
                "--ui, or use `caption-assets run`, which needs no daemon."
            )
        time.sleep(1)


def _not_ready(webserver: Webserver, store: Store) -> str:
    locations = webserver.locations(store)
    if not locations:
        return f"The UI at {webserver.url} has not loaded the store {store.location}."
    if behind := [name for name, current in locations.items() if not current]:
        webserver.reload(behind[0])
        return f"The UI at {webserver.url} has not loaded the dataset's new shards."
    if not webserver.ask(_DAEMON)["instance"]["daemonHealth"]["daemonStatus"]["healthy"]:
        return "Dagster's daemon is not running."
    return ""


def submit(webserver: Webserver, snapshot: Snapshot, tallies: Mapping[Chunk, Tally]) -> str:
    """Returns the backfill's id."""
    by_asset = incomplete_ranges(tallies)
    _await_keys(webserver, snapshot, tallies, by_asset)
    tags = RETRY_DEAD_RUNS | {DATASET_TAG: snapshot.name}
    params = {
        # An asset that is named twice keeps only its last range.
        "partitionsByAssets": [
            {"assetKey": {"path": [snapshot.name, asset]}, "partitions": {"ranges": ranges}}
            for asset, ranges in by_asset.items()
        ],
        "tags": [{"key": key, "value": value} for key, value in tags.items()],
        "title": f"Missing rows of {snapshot.name}"[:255],
    }
    result = webserver.ask(_LAUNCH, params=params)["launchPartitionBackfill"]
    if "backfillId" not in result:
        raise WebserverError(f"Dagster refused the backfill: {result.get('message') or result}")
    return str(result["backfillId"])


def _await_keys(
    webserver: Webserver, snapshot: Snapshot, chunks: Iterable[Chunk], assets: Collection[str]
) -> None:
    """A range means the wrong partitions until the upkeep sensor has registered these keys."""
    wanted: dict[str, list[str]] = {asset: [] for asset in assets}
    for chunk in chunks:
        wanted.get(chunk.place.asset, []).append(chunk.partition)
    paths = [{"path": [snapshot.name, asset]} for asset in assets]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        nodes = webserver.ask(_KEYS, assets=paths)["assetNodes"]
        if {node["assetKey"]["path"][1]: node["partitionKeys"] for node in nodes} == wanted:
            return
        if time.monotonic() > deadline:
            raise WebserverError(
                f"Dagster's partitions of {snapshot.name} are out of date. They are put right "
                "once no backfill of it is under way, while the upkeep sensor is on."
            )
        time.sleep(1)


def incomplete_ranges(tallies: Mapping[Chunk, Tally]) -> dict[str, list[dict[str, str]]]:
    """Each asset's stretches of incomplete partitions. Every stretch becomes one run."""
    chunks: dict[str, list[Chunk]] = {}
    for chunk in tallies:
        chunks.setdefault(chunk.place.asset, []).append(chunk)
    ranges: dict[str, list[dict[str, str]]] = {}
    for asset, own in chunks.items():
        for incomplete, stretch in itertools.groupby(own, lambda c: tallies[c].missing > 0):
            if incomplete:
                keys = [chunk.partition for chunk in stretch]
                ranges.setdefault(asset, []).append({"start": keys[0], "end": keys[-1]})
    return ranges


def wait(webserver: Webserver, backfill_id: str, tick: Callable[[], None]) -> str:
    """The status that it ends with. A UI that restarts meanwhile is waited for."""
    answered = time.monotonic()
    while True:
        try:
            found = webserver.ask(_STATUS, id=backfill_id)["partitionBackfillOrError"]
            answered = time.monotonic()
            if found.get("status") in _ENDED:
                return str((found["error"] or {}).get("message") or found["status"])
        except WebserverError:
            if time.monotonic() - answered > 5 * PATIENCE_SECONDS:
                raise
        tick()
        time.sleep(2)
