"""What captions a dataset with nobody watching: two sensors and a schedule, all off by default."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from time import time as now
from typing import Any

import dagster as dg
import msgspec

from caption_assets.digests import digest
from caption_assets.errors import CaptionAssetsError
from caption_assets.orchestration.binding import Binding
from caption_assets.orchestration.job import run_config
from caption_assets.orchestration.names import FOLLOWED_TAG, SOURCE_TAG, UNATTENDED_TAG
from caption_assets.orchestration.runs import fail_dead_runs, is_busy
from caption_assets.orchestration.store_watch import StoreWatch
from caption_assets.store.accounting import account
from caption_assets.store.datasets import Dataset
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.spending import Ledger

MOST_TRIES = 5
"""Runs in a row that may achieve nothing, before a sensor waits for something to change."""
LOOK_SECONDS = 30
"""For a look at the source's version. Dagster gives a tick 60."""
BLIND_SECONDS = 15 * 60
"""A source that is too slow for that is followed this often, changed or not."""
_UNSEEN, _NO_BUDGET = "unseen", "no budget"
_DEFAULT_SECONDS = 300
_MOST_SETTLE_SECONDS = 10

_Tick = Callable[[dg.DagsterInstance, Binding, str | None, float], dg.SensorResult]


class RetryCursor(msgspec.Struct):
    """A sensor's cursor: the state that it is trying to mend, and how often it has tried."""

    state: str = ""
    since: float = 0
    tries: int = 0
    last_try: float = 0
    watch: StoreWatch = msgspec.field(default_factory=StoreWatch)

    @classmethod
    def stored_in(cls, cursor: str | None) -> "RetryCursor":
        return msgspec.json.decode(cursor, type=cls) if cursor else cls()

    def for_state(self, state: str) -> "RetryCursor":
        """The count of tries starts again when the state is another."""
        return self if self.state == state else RetryCursor(state, since=now(), watch=self.watch)

    def reason_to_wait(self, interval: float) -> str | None:
        if self.tries >= MOST_TRIES:
            return f"{self.tries} runs changed nothing. See the last one's error, then run by hand."
        left = self.last_try + interval * 3**self.tries - now()
        return f"Trying again in {left:.0f} s." if self.tries and left > 0 else None

    def skip(self, reason: str) -> dg.SensorResult:
        return dg.SensorResult(skip_reason=reason, cursor=msgspec.json.encode(self).decode())

    def launch(self, **options: Any) -> dg.SensorResult:
        """Ask for a run. Its key keeps a tick that is repeated from starting a second one."""
        self.tries, self.last_try = self.tries + 1, now()
        request = dg.RunRequest(digest(self.state, self.since, self.tries), **options)
        return dg.SensorResult([request], cursor=msgspec.json.encode(self).decode())


def follow_tick(
    instance: dg.DagsterInstance, binding: Binding, cursor: str | None, interval: float
) -> dg.SensorResult:
    """Only looks at the source's version. Listing it is the run's work."""
    dataset = binding.dataset
    if reason := why_busy(instance, dataset):
        return dg.SensorResult(skip_reason=reason)
    retries = RetryCursor.stored_in(cursor)
    if retries.state != _UNSEEN or now() - retries.since > BLIND_SECONDS:
        version = _version_in_time(binding)
        retries = retries.for_state(version) if version else RetryCursor(_UNSEEN, since=now())
    # A source can return to an earlier version, so the change is named by its time as well.
    change = digest(retries.state, retries.since)
    if instance.get_run_records(dg.RunsFilter(tags={FOLLOWED_TAG: change}), limit=1):
        blind = f"The source is slow to list, so a run follows it every {BLIND_SECONDS // 60} min."
        return retries.skip(blind if retries.state == _UNSEEN else "The source has not changed.")
    if reason := retries.reason_to_wait(interval):
        return retries.skip(reason)
    settle = min(interval, _MOST_SETTLE_SECONDS)
    return retries.launch(**_request(dataset, {SOURCE_TAG: change}, settle_seconds=settle))


def _version_in_time(binding: Binding) -> str | None:
    from caption_assets.intake.sync import own_folders
    from caption_assets.sources.discovery import source_version

    dataset, declared = binding.dataset, binding.declaration
    settings = binding.settings()
    version: Future[str] = Future()

    def look() -> None:
        try:
            seen = source_version(settings.source, own_folders(dataset, settings))
            # A new declaration needs a run too, as no command puts it in force.
            version.set_result(digest(seen, declared.values) if declared else seen)
        except Exception as error:  # noqa: BLE001 - `result` raises it.
            version.set_exception(error)

    # Not an executor's thread, which would keep the code server from exiting while a disk hangs.
    threading.Thread(target=look, name="look", daemon=True).start()
    return version.result() if wait([version], LOOK_SECONDS).done else None


def heal_tick(
    instance: dg.DagsterInstance, binding: Binding, cursor: str | None, interval: float
) -> dg.SensorResult:
    dataset = binding.dataset
    if not dataset.store.has(dataset.name):
        return dg.SensorResult(skip_reason="The source has not been listed yet.")
    if reason := why_busy(instance, dataset):
        return dg.SensorResult(skip_reason=reason)
    snapshot, last = Snapshot(dataset), RetryCursor.stored_in(cursor)
    last.watch.update(snapshot)
    retries = last.for_state(last.watch.remembered("missing", lambda: _missing_version(snapshot)))
    if not retries.state:
        return retries.skip("No row is missing.")
    if reason := _out_of_budget(binding):
        # In a state of its own, so that a new budget begins with all its tries.
        return retries.for_state(_NO_BUDGET).skip(reason)
    if cursor is None:
        return retries.skip("Giving the revision sensor the first turn.")
    if reason := retries.reason_to_wait(interval):
        return retries.skip(reason)
    return retries.launch(**_request(dataset, follow_source=False))


def _out_of_budget(binding: Binding) -> str | None:
    """Why a run would be of no use, if the last one found this very budget used up."""
    from caption_assets.pipeline.money.terms import budget_terms

    if not (used_up := Ledger(binding.dataset).used_up_terms()):
        return None
    snapshot = Snapshot(binding.dataset)
    if used_up != budget_terms(snapshot, binding.settings(snapshot).engine):
        return None
    return "The budget is spent. Raise engine.budget, and captioning goes on by itself."


def _missing_version(snapshot: Snapshot) -> str:
    """A digest of what is left to caption. Empty if nothing is."""
    missing = {c.partition: t.missing for c, t in account(snapshot).items() if t.missing}
    unread = len(snapshot.uncounted())
    return digest(missing, unread) if missing or unread else ""


def dataset_sensors(
    binding: Binding, name: str, job: dg.JobDefinition, seconds: int | None
) -> list[dg.SensorDefinition]:
    interval = int(seconds or _DEFAULT_SECONDS)
    sensor = partial(sensor_of, binding, job=job, interval=interval, is_on=bool(seconds))
    return [
        sensor(f"{name}_revisions", follow_tick, "Captions what is new when the source changes."),
        sensor(f"{name}_healing", heal_tick, "Captions rows that are missing, with back-off."),
    ]


def sensor_of(
    binding: Binding, name: str, tick: _Tick, description: str, job: Any, interval: int, is_on: bool
) -> dg.SensorDefinition:
    """One of our errors skips the tick, and is shown as the reason."""

    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            return tick(context.instance, binding, context.cursor, interval)
        except CaptionAssetsError as error:
            return dg.SensorResult(skip_reason=str(error))

    return dg.SensorDefinition(
        name=name,
        evaluation_fn=evaluate,
        job=job,
        description=description,
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING if is_on else dg.DefaultSensorStatus.STOPPED,
    )


def dataset_schedules(
    binding: Binding, name: str, job: dg.JobDefinition, cron: str | None
) -> list[dg.ScheduleDefinition]:
    dataset = binding.dataset
    if not cron:
        return []
    if not is_cron(cron):
        # dataset.yaml can be edited, and one bad line must not unload every dataset.
        logging.getLogger("caption_assets").warning("%s: watch.cron is not cron", dataset.name)
        return []

    def evaluate(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if reason := why_busy(context.instance, dataset) or _out_of_budget(binding):
            return dg.SkipReason(reason)
        return dg.RunRequest(**_request(dataset, settle_seconds=_MOST_SETTLE_SECONDS))

    return [
        dg.ScheduleDefinition(
            name=f"{name}_schedule",
            cron_schedule=cron,
            job=job,
            execution_fn=evaluate,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    ]


def is_cron(text: str) -> bool:
    try:
        dg.ScheduleDefinition(name="probe", cron_schedule=text, job_name="probe")
    except dg.DagsterInvalidDefinitionError:
        return False
    return True


def why_busy(instance: dg.DagsterInstance, dataset: Dataset) -> str | None:
    fail_dead_runs(instance, dataset)
    return "A run of this dataset is under way." if is_busy(instance, dataset) else None


def _request(dataset: Dataset, tags: dict[str, str] | None = None, **config: Any) -> dict[str, Any]:
    tags = {UNATTENDED_TAG: dataset.name} | (tags or {})
    return {"run_config": run_config(**config), "tags": tags}
