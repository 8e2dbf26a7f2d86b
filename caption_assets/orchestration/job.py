"""The `caption_missing` job: one op that follows the source, and captions all that is missing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import dagster as dg
from pydantic import Field

from caption_assets.errors import Incomplete
from caption_assets.orchestration import internals
from caption_assets.orchestration.binding import Binding, captions_key
from caption_assets.orchestration.captioning import caption_missing
from caption_assets.orchestration.dataset_reports import captions_events, source_events
from caption_assets.orchestration.following import Followed, follow
from caption_assets.orchestration.mirror import AssetEvent, news
from caption_assets.orchestration.names import DATASET_TAG, FOLLOWED_TAG, SOURCE_TAG, identifier
from caption_assets.orchestration.reports import evaluations
from caption_assets.orchestration.step import Step, step_on
from caption_assets.pipeline.options import Options, parse_worker
from caption_assets.store.tally import Tally, add_up

OP = "caption_missing"


class CaptionMissing(dg.Config):
    """The run config of the job."""

    follow_source: bool = Field(
        default=True, description="First bring the manifest up to date with the source."
    )
    settle_seconds: float = Field(
        default=0, ge=0, description="Leave out files that were modified more recently than this."
    )
    manifest: int | None = Field(
        default=None, ge=1, description="Pin this manifest, not the latest."
    )
    worker: str | None = Field(default=None, description="i/n, with i counted from 0.")
    limit: int | None = Field(default=None, ge=0, description="Caption at most this many rows.")
    max_cost: float | None = Field(
        default=None, ge=0, description="Stop before this run spends more US dollars than this."
    )
    retry_failed: bool = Field(default=False, description="Try permanent failures again.")
    processes: int | None = Field(
        default=None, ge=1, description="By default, more start whenever one is the limit."
    )


def caption_missing_job(binding: Binding, resources: Mapping[str, Any]) -> dg.JobDefinition:
    """For a terminal, its op returns the dataset's `Tally`."""
    name = identifier(binding.dataset)

    # Ops share one namespace, in which `caption_a__b` is the shard b of the dataset a.
    @dg.op(
        name=f"missing_rows_of_{name}",
        required_resource_keys=binding.keys.both,
        out=dg.Out() if binding.terminal else dg.Out(dg.Nothing),
    )
    def op(context: dg.OpExecutionContext, config: CaptionMissing):  # type: ignore[no-untyped-def]
        with step_on(context, binding) as step:
            yield from _run(step, config)

    @dg.job(
        name=f"{name}_caption_missing",
        description="Captions every row that the dataset lacks, across all its shards.",
        executor_def=dg.in_process_executor,
        resource_defs=resources,
        tags={DATASET_TAG: binding.dataset.name},
    )
    def job() -> None:
        op.alias(OP)()

    return job


def run_config(**config: Any) -> dict[str, Any]:
    values = CaptionMissing(**config).model_dump(exclude_defaults=True)
    return {"ops": {OP: {"config": values}}}


def _run(step: Step, config: CaptionMissing) -> Iterator[AssetEvent | dg.Output[Tally | None]]:
    instance, run, name = step.context.instance, step.context.run, step.dataset.name
    worker, processes = parse_worker(config.worker), config.processes
    options = Options(run.run_id, config.limit, config.retry_failed, worker, processes=processes)
    options = replace(options, max_cost=config.max_cost)
    if (config.follow_source and not config.manifest) or not step.dataset.store.has(name):
        yield from news(instance, follow(step, config.settle_seconds).evaluations(name))
        if change := run.tags.get(SOURCE_TAG):
            internals.tag_run(instance, run.run_id, {FOLLOWED_TAG: change})
    elif step.binding.terminal and step.binding.terminal.has_listed:
        yield from news(instance, Followed().evaluations(name))
    snapshot = step.snapshot(config.manifest)
    yield from source_events(instance, snapshot)

    done = yield from caption_missing(step, snapshot, options)
    totals = step.progress.totals(with_rate=not config.worker)
    yield from captions_events(instance, done.snapshot, done.tallies, totals)
    checks = evaluations(done.snapshot, captions_key(name), done.tallies)
    yield from checks if totals else news(instance, checks)
    if done.stopped_by:
        raise done.stopped_by
    left = add_up(done.tallies.values())
    if left.missing and config.limit is None and not config.worker:
        raise Incomplete(left.describe_missing())
    yield dg.Output(left if step.binding.terminal else None)
