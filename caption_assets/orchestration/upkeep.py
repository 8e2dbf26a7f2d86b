"""The one sensor that is always on. It launches nothing, and so spends no GPU time."""

import json
import threading
import time

import dagster as dg

from caption_assets.digests import digest
from caption_assets.errors import CaptionAssetsError
from caption_assets.orchestration.mirror import corrections, register_partitions
from caption_assets.orchestration.names import SHAPE_TAG, STORE_TAG
from caption_assets.orchestration.runs import fail_dead_runs, is_busy
from caption_assets.orchestration.webserver import reload_if_behind, revisions, shape
from caption_assets.store.accounting import account
from caption_assets.store.datasets import Store
from caption_assets.store.revision import Revision

_BUDGET_SECONDS = 30
"""A tick has 60. What is left over goes on in the next."""


def upkeep_sensor(store: Store, loaded_shape: str, name: str) -> dg.SensorDefinition:
    @dg.sensor(
        name=name,
        description="Fails dead runs, and keeps partitions, colours and checks true to the files.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        tags={STORE_TAG: digest(store.location), SHAPE_TAG: loaded_shape},
    )
    def upkeep(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        deadline = time.monotonic() + _BUDGET_SECONDS
        mirrored = json.loads(context.cursor or "{}")
        present = revisions(store)
        for revision in present:
            try:
                last = mirrored.get(revision.name)
                mirrored[revision.name] = mirror(context.instance, revision, last, deadline)
            except CaptionAssetsError as error:
                context.log.warning(f"{revision.name}: {error}")
        if shape(present) != loaded_shape:
            # The reload replaces the process that this tick runs in, so the tick must not wait.
            threading.Timer(1, reload_if_behind, [store]).start()
        return dg.SensorResult(cursor=json.dumps(mirrored), skip_reason="It never launches runs.")

    return upkeep


def mirror(
    instance: dg.DagsterInstance, revision: Revision, last: str | None, deadline: float
) -> str | None:
    """Bring Dagster up to date, and return a token of the state that it now shows in full."""
    fail_dead_runs(instance, revision.dataset)
    if is_busy(instance, revision.dataset):
        # Live runs report their own colours.
        keys = digest(revision.manifest.dataset_id, revision.manifest.number)
        if keys != last:
            register_partitions(instance, revision)
        return keys
    tallies = account(revision)
    ended = [record.dagster_run.run_id for record in instance.get_run_records(limit=1)]
    state = digest([(c.partition, t.missing, t.failed) for c, t in tallies.items()], ended)
    if state == last:
        return state
    registered = register_partitions(instance, revision)
    for event in corrections(instance, revision, tallies):
        instance.report_runless_asset_event(event)
        if time.monotonic() > deadline:
            return None
    return state if registered else None
