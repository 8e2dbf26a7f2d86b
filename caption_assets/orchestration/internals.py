"""Every use of Dagster that is not public API, each for something that has no public route.

None is needed to caption. If a release of Dagster breaks one, it logs a warning and does without.
"""

import errno
import functools
import json
import logging
import socket
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import dagster as dg
from filelock import FileLock
from sqlalchemy.exc import DatabaseError, IntegrityError

from caption_assets.errors import StoreError, UsageError
from caption_assets.orchestration.home import prepare_home
from caption_assets.orchestration.names import LOCATION

P = ParamSpec("P")
T = TypeVar("T")

REPOSITORY_TAGS = {".dagster/repository": f"__repository__@{LOCATION}"}
"""With these, the UI lists a run that it did not launch under the job of our code location."""


def nicety(loss: str, fallback: object = None) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Return `fallback` if the function fails. A fault of Dagster's database is still raised."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            try:
                return function(*args, **kwargs)
            except (DatabaseError, OSError):
                raise
            except Exception as error:  # noqa: BLE001 - A changed API can raise any type.
                _warn_once(loss, type(error).__name__)
                return cast(T, fallback)

        return guarded

    return decorate


@functools.cache
def _warn_once(loss: str, kind: str) -> None:
    logging.getLogger("caption_assets").warning(
        "With Dagster %s, caption-assets cannot %s (%s). Captions are not affected.",
        *(dg.__version__, loss, kind),
    )


@contextmanager
def open_instance() -> Iterator[dg.DagsterInstance]:
    """The instance of DAGSTER_HOME, for a command in a terminal."""
    home = prepare_home()
    try:
        # Two processes that create SQLite's tables at once trip over each other.
        with FileLock(home / ".caption-assets.lock"):
            instance = _instance_without_log_capture(home) or dg.DagsterInstance.get()
            instance.get_run_records(limit=1)
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise UsageError(
            f"Dagster cannot open its home, {home}: {cause} Mend its dagster.yaml, or set "
            "DAGSTER_HOME to a new folder: it is rebuilt from the store."
        ) from error
    try:
        with instance:
            yield instance
    except DatabaseError as error:
        raise StoreError(
            f"Dagster cannot write to its database ({error.orig}). Free some space in {home}, or "
            "set DAGSTER_HOME to a new folder, and run the command again; no caption is lost."
        ) from error


@functools.cache
def read_migrations_once() -> None:
    """Dagster loads every one of its migration scripts each time that it opens a database."""
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    read = ScriptDirectory.from_config
    known: dict[str | None, ScriptDirectory] = {}

    def from_config(config: Config) -> ScriptDirectory:
        if (location := config.get_main_option("script_location")) not in known:
            known[location] = read(config)
        return known[location]

    ScriptDirectory.from_config = from_config  # type: ignore[method-assign]


def _instance_without_log_capture(home: Path) -> dg.DagsterInstance | None:
    """Capturing stdout would put a pipe and more processes between the user and the progress bar.

    After a failure here, the public route either works or gives the home's own error.
    """
    manager = {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    }
    with suppress(Exception):
        from dagster._core.instance.ref import InstanceRef

        read_migrations_once()
        ref = InstanceRef.from_dir(str(home), overrides={"compute_logs": manager})
        instance = dg.DagsterInstance.from_ref(ref)
        return instance if instance.compute_log_manager else None
    return None


@nicety("check dagster.yaml", fallback=True)
def accepts_settings(home: Path) -> bool:
    """Whether Dagster can read the home's dagster.yaml. Nothing is opened or written."""
    from dagster._core.instance.ref import InstanceRef

    read = InstanceRef.from_dir
    try:
        read(str(home))
    except Exception:  # noqa: BLE001 - Its text is dropped, since it can quote a password.
        return False
    return True


@nicety("turn partitions red")
def turn_red(
    instance: dg.DagsterInstance,
    partitions: Sequence[tuple[dg.AssetKey, str]],
    tags: Mapping[str, str],
    message: str,
) -> None:
    """Record a failed run over these partitions: nothing else takes the green off just one."""
    from dagster._core.events import AssetMaterializationPlannedData

    name, report_failed = "results_lost", instance.report_run_failed
    events = [
        dg.DagsterEvent.build_asset_materialization_planned_event(
            name, name, AssetMaterializationPlannedData(asset, partition)
        )
        for asset, partition in partitions
    ]
    started = dg.DagsterRunStatus.STARTED
    run = instance.add_run(dg.DagsterRun(name, str(uuid.uuid4()), status=started, tags=tags))
    try:
        for event in events:
            instance.report_dagster_event(event, run.run_id)
    finally:
        report_failed(run, message)


def add_partitions(instance: dg.DagsterInstance, name: str, keys: Sequence[str]) -> None:
    """Dagster looks for the keys and then inserts them, so two who add at once can collide."""
    for _ in range(5):
        with suppress(IntegrityError):
            return instance.add_dynamic_partitions(name, keys)
    return instance.add_dynamic_partitions(name, keys)


@nicety("end dead runs")
def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    instance.report_run_failed(run, message)


@nicety("cancel runs")
def cancel_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """Record the run as cancelled. This stops no process."""
    instance.report_run_canceled(run, message)


@nicety("tell that a run's code server has stopped", fallback=False)
def code_server_is_gone(run: dg.DagsterRun) -> bool:
    """Whether the run was handed to a code server on a Unix socket, as under `ui`, that has since
    stopped. False for every other launcher."""
    if not (path := json.loads(run.tags.get(".dagster/grpc_info", "{}")).get("socket")):
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(path) in (errno.ENOENT, errno.ECONNREFUSED)


@nicety("tag runs")
def tag_run(instance: dg.DagsterInstance, run_id: str, tags: Mapping[str, str]) -> None:
    instance.add_run_tags(run_id, tags)


@nicety("tell which runs the daemon launched", fallback=True)
def launched_by_daemon(run: dg.DagsterRun) -> bool:
    return run.remote_job_origin is not None


@nicety("tell which assets a run has selected", fallback=frozenset())
def selected_assets(run: dg.DagsterRun) -> Collection[dg.AssetKey]:
    return run.asset_selection or frozenset()


@nicety("tell which run a retry repeats")
def parent_run_id(run: dg.DagsterRun) -> str | None:
    return run.parent_run_id


@nicety("tell how long a run has been silent", fallback=float("inf"))
def last_event_time(instance: dg.DagsterInstance, run_id: str) -> float:
    records = instance.get_records_for_run(run_id, limit=1, ascending=False).records
    return records[0].timestamp if records else 0


def healthy_worker() -> Any:
    """The answer of a run launcher whose run is alive. Only the launcher for Ray needs it."""
    from dagster._core.launcher import CheckRunHealthResult, WorkerStatus

    return CheckRunHealthResult(WorkerStatus.RUNNING)


@nicety("see backfills", fallback=False)
def live_backfill(instance: dg.DagsterInstance, dataset_name: str) -> bool:
    return bool(_live_backfills(instance, dataset_name))


@nicety("see backfills", fallback=False)
def backfill_selects(instance: dg.DagsterInstance, backfill_id: str, key: dg.AssetKey) -> bool:
    backfill = instance.get_backfill(backfill_id)
    return bool(backfill and key in (backfill.asset_selection or ()))


@nicety("cancel backfills")
def cancel_backfills(instance: dg.DagsterInstance, dataset_name: str) -> None:
    """Record the dataset's live backfills as cancelled. This needs no daemon, and ends no run."""
    from dagster._core.execution.backfill import BulkActionStatus

    for backfill in _live_backfills(instance, dataset_name):
        instance.update_backfill(backfill.with_status(BulkActionStatus.CANCELED))


def _live_backfills(instance: dg.DagsterInstance, dataset_name: str) -> list[Any]:
    from dagster._core.execution.backfill import (
        BULK_ACTION_TERMINAL_STATUSES,
        BulkActionsFilter,
        BulkActionStatus,
    )

    live = [status for status in BulkActionStatus if status not in BULK_ACTION_TERMINAL_STATUSES]
    return [
        backfill
        for backfill in instance.get_backfills(filters=BulkActionsFilter(statuses=live))
        if any(key.path[0] == dataset_name for key in backfill.asset_selection or ())
    ]


@nicety("reset sensors")
def forget_automation(instance: dg.DagsterInstance, names: Collection[str]) -> None:
    """Drop the cursors of these sensors and schedules, and whether someone had turned them on."""
    for state in instance.all_instigator_state():
        if state.instigator_name in names:
            instance.delete_instigator_state(state.instigator_origin_id, state.selector_id)


@nicety("find checks that have no result", fallback=())
def checks_without_result(
    instance: dg.DagsterInstance, keys: Sequence[dg.AssetCheckKey]
) -> Sequence[dg.AssetCheckKey]:
    """The checks that were never evaluated, or were last planned by a run that has ended."""
    records = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)

    def lacks_result(key: dg.AssetCheckKey) -> bool:
        if (record := records.get(key)) is None:
            return True
        if isinstance(record.evaluation, dg.AssetCheckEvaluation):
            return False
        run = instance.get_run_by_id(record.run_id)
        return run is None or run.is_finished

    return list(filter(lacks_result, keys))


@nicety("leave out a check's repeated results", fallback=False)
def repeats_last_check(instance: dg.DagsterInstance, evaluation: dg.AssetCheckEvaluation) -> bool:
    record = instance.get_latest_asset_check_evaluation_record(evaluation.asset_check_key)
    last = record.evaluation if record else None
    # A run that failed or was cancelled leaves a check that was only planned, with no result.
    return isinstance(last, dg.AssetCheckEvaluation) and _facts(last) == _facts(evaluation)


def _facts(evaluation: dg.AssetCheckEvaluation) -> Any:
    values = {
        name: [r.data for r in value.records]
        if isinstance(value, dg.TableMetadataValue)
        else value.value
        for name, value in evaluation.metadata.items()
    }
    return evaluation.passed, json.dumps(values, sort_keys=True, default=str)
