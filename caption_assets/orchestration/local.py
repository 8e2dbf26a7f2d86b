"""Dagster as the command line uses it: in this process, on the instance of DAGSTER_HOME."""

import time
from typing import Any

import dagster as dg

from caption_assets.errors import Incomplete
from caption_assets.orchestration import internals
from caption_assets.orchestration.binding import Binding, Terminal
from caption_assets.orchestration.isolation import Warn, isolated
from caption_assets.orchestration.job import OP, caption_missing_job, run_config
from caption_assets.orchestration.runs import process_tags
from caption_assets.orchestration.step import StepFailure
from caption_assets.orchestration.upkeep import Mirrored, mirror
from caption_assets.orchestration.webserver import reload_if_behind, snapshots
from caption_assets.store.datasets import Store
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import Tally

_REFRESH_SECONDS = 2
"""For comparing green partitions with their files, which the upkeep sensor does in full."""


def run_caption_missing(snapshot: Snapshot, terminal: Terminal, **options: Any) -> Tally | None:
    """Execute the job as a real run, which the UI will show, and return the dataset's counts.

    `options` are those of the job's run config. A run that fails for missing rows is no error
    here, and returns None.
    """
    config = run_config(manifest=snapshot.manifest.number, **options)
    binding = Binding(snapshot.dataset, terminal=terminal)
    resources = binding.keys.bound_to(snapshot.dataset.store)
    with internals.open_instance() as instance:
        try:
            result = caption_missing_job(binding, resources).execute_in_process(
                config | {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
                instance=instance,
                tags=process_tags(snapshot.dataset) | internals.REPOSITORY_TAGS,
            )
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except StepFailure as failure:
            if isinstance(failure.error, Incomplete):
                return None
            raise failure.error from None
    tally: Tally = result.output_for_node(OP)
    return tally


def publish(snapshot: Snapshot, seconds: float = 60) -> None:
    """Tell Dagster, and a running UI, what the store now holds. The upkeep sensor finishes
    whatever takes longer than `seconds`."""
    with internals.open_instance() as instance:
        _mirror(instance, snapshot, seconds)
    reload_if_behind(snapshot.dataset.store)


def publish_store(store: Store, warn: Warn, seconds_each: float = 10) -> None:
    """Tell Dagster what every dataset holds. One that has an error is left out with a warning."""
    with internals.open_instance() as instance:
        for snapshot in snapshots(store):
            with isolated(snapshot.name, warn):
                _mirror(instance, snapshot, seconds_each)


def _mirror(instance: dg.DagsterInstance, snapshot: Snapshot, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    mirror(instance, Binding(snapshot.dataset), snapshot, Mirrored(), deadline, _REFRESH_SECONDS)
