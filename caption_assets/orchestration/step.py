"""One op's work on one dataset: its resources, its log, its pipeline and its errors."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import dagster as dg

from caption_assets.errors import Alert, CaptionAssetsError, UsageError
from caption_assets.orchestration import internals
from caption_assets.orchestration.binding import Binding
from caption_assets.orchestration.progress import ProgressReporter
from caption_assets.orchestration.resources import CaptionEngine, CaptionStore
from caption_assets.orchestration.runs import marked_as_ours
from caption_assets.pipeline.options import ChunkReport, Notice, Options, Progress
from caption_assets.pipeline.runtime import rare_collections
from caption_assets.sources.base import Shard
from caption_assets.store.chunks import Chunk
from caption_assets.store.datasets import Dataset
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import Tally

LENT_VARIABLE = "CAPTION_ASSETS_GPU_LENT"
"""Set by launchers that lend a GPU for one run, so that the engine ends with the run."""

_Values = dict[str, Any]
_RERUN = re.compile(r"\b([Rr])un (?:the same command(?: again)?|the command again|again)\b")


class StepFailure(dg.Failure):
    """One of our errors, as the failure of a step. Dagster's retries would only repeat it."""

    def __init__(self, error: CaptionAssetsError, *, in_terminal: bool) -> None:
        text = str(error) if in_terminal else _RERUN.sub(r"\1e-execute this run", str(error))
        super().__init__(text, allow_retries=False)
        self.error = error


class Step:
    """The context of an op, with the dataset that its resources lead to."""

    def __init__(self, context: dg.OpExecutionContext, binding: Binding) -> None:
        self.context = context
        self.binding = binding
        self.progress = ProgressReporter(context.run.run_id)
        resource: CaptionStore = getattr(context.resources, binding.keys.store)
        store, bound = resource.open(), binding.dataset
        # The bound one may be a `Trial`, whose settings are not in the store yet.
        is_bound = store.location == bound.store.location
        self.dataset = bound if is_bound else Dataset(store, bound.name)

    @property
    def engine(self) -> CaptionEngine:
        engine: CaptionEngine = getattr(self.context.resources, self.binding.keys.engine)
        return engine

    def notify(self, text: str) -> None:
        (self.context.log.warning if isinstance(text, Alert) else self.context.log.info)(text)
        if terminal := self.binding.terminal:
            terminal.show(Notice(text))

    def snapshot(self, manifest: int | None = None) -> Snapshot:
        """That manifest or else the latest, to be captioned with this deployment's engine."""
        dataset, declared = self.dataset, self.binding.declaration
        if (overrides := self.engine.overrides()) or declared:
            dataset = _InDeployment(dataset, declared.values if declared else None, overrides)
        try:
            return Snapshot(dataset, dataset.manifest(manifest) if manifest else None)
        except FileNotFoundError:
            raise UsageError(
                f"{dataset.name} has no manifest {manifest}. Leave `manifest` out of the run's "
                "config to use the latest."
            ) from None

    def caption(
        self,
        snapshot: Snapshot,
        tallies: dict[Chunk, Tally],
        options: Options,
        uncounted: Sequence[Shard] = (),
    ) -> Iterator[ChunkReport | dg.AssetObservation]:
        """Run the pipeline. Yields each chunk that it leaves, and now and then its progress."""
        from caption_assets.pipeline.run import caption

        terminal = self.binding.terminal
        lent = os.environ.get(LENT_VARIABLE) or os.environ.get("SLURM_JOB_ID")
        linger = internals.launched_by_daemon(self.context.run) and not lent
        options = replace(options, linger=linger)
        if terminal:
            options = replace(
                options, drain=terminal.drain, remote_sidecars=terminal.remote_sidecars
            )
        self.engine.hold(rare_collections())
        for event in self.engine.hold(closing(caption(snapshot, tallies, options, uncounted))):
            if isinstance(event, Notice):
                self.notify(event.text)
                continue
            if terminal:
                terminal.show(event)
            if isinstance(event, Progress):
                self.progress.take(event)
            else:
                yield event
            if self.progress.is_due():
                yield self.progress.observation(snapshot)


class _InDeployment(Dataset):
    """A dataset that runs where its declaration and the engine resource say. Neither is saved."""

    def __init__(self, real: Dataset, declared: _Values | None, engine: _Values) -> None:
        super().__init__(real.store, real.name)
        self._declared, self._engine = declared, engine

    def saved_settings(self) -> _Values | None:
        values = self._declared or super().saved_settings() or Snapshot(self).manifest.settings
        return values | {"engine": values.get("engine", {}) | self._engine}

    def save_settings(self, values: _Values) -> None:
        """A run saves only the name of the model that it has found on an endpoint."""
        if saved := super().saved_settings():
            super().save_settings(saved | {"model": values["model"]})


@contextmanager
def step_on(context: dg.OpExecutionContext, binding: Binding) -> Iterator[Step]:
    try:
        step = Step(context, binding)
        with marked_as_ours(context.instance, context.run, step.dataset):
            yield step
    except CaptionAssetsError as error:
        raise StepFailure(error, in_terminal=bool(binding.terminal)) from None
