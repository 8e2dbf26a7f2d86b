"""A few rows through several recipes, as a run would caption them, and what each would cost."""

import asyncio
import dataclasses
import time
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from caption_assets.engines import engine_identity
from caption_assets.engines.base import Notify
from caption_assets.errors import RowError, StoreError
from caption_assets.media.loader import MediaLoader, RowMedia
from caption_assets.pipeline.money.allowance import Limits
from caption_assets.pipeline.money.meter import Meter
from caption_assets.pipeline.options import Options
from caption_assets.pipeline.records import NEXT_STAGE
from caption_assets.pipeline.rows import RowPipeline
from caption_assets.pipeline.stage_engines import StageEngines, split_into_passes
from caption_assets.review.sampling import RowSample, sample
from caption_assets.review.scores import readable_outputs
from caption_assets.review.scratch import scratch_snapshot, with_recipe
from caption_assets.sources.base import Row
from caption_assets.steps.base import Stage
from caption_assets.store import tries
from caption_assets.store.datasets import Dataset
from caption_assets.store.history import Values
from caption_assets.store.records import Output, Record
from caption_assets.store.reuse import ReuseIndex
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.spending import Spent


@dataclass
class RecipeOutcome:
    """One recipe's records, in the sample's order, and how long they took."""

    stages: Sequence[Stage]
    records: dict[int, Record] = field(default_factory=dict)
    seconds: float | None = 0
    """For the whole sample, had the model been loaded. None if too few rows reached it to say."""
    in_flight: int = 0
    spent: Spent = field(default_factory=Spent)

    def shown(self, position: int) -> list[Output]:
        outputs = readable_outputs(self.stages, self.records[position])
        return [output for output in outputs if output.text is not None]


@dataclass(frozen=True)
class Tryout:
    """The rows that `try` sampled, and what each recipe made of them."""

    sample: RowSample
    """Its rows hold their pictures' bytes."""
    outcomes: list[RecipeOutcome]

    @property
    def scale(self) -> float:
        return self.sample.population / len(self.sample.rows)


def run_trial(
    dataset: Dataset, recipes: Sequence[Values], count: int, seed: int, notify: Notify
) -> Tryout:
    """`recipes` are whole settings, of one source. Neighbours that share a model load it once."""
    with ExitStack() as cleanup:
        base = cleanup.enter_context(scratch_snapshot(dataset, recipes[0], notify))
        snapshots = [with_recipe(base, values, cleanup) for values in recipes]
        chosen = sample(base, snapshots[0].settings.where, count, seed, notify)
        return Tryout(chosen, asyncio.run(_Bench(chosen.rows, notify).run(snapshots)))


class _Bench:
    """Sends the same rows through each recipe in turn, and times them."""

    def __init__(self, rows: list[Row], notify: Notify) -> None:
        self._rows = rows
        self._notify = notify
        self._loaded: tuple[Hashable, StageEngines] | None = None

    async def run(self, snapshots: Sequence[Snapshot]) -> list[RecipeOutcome]:
        async with MediaLoader(snapshots[0].settings, self._notify) as loader:
            await asyncio.gather(*(_fetch(row, loader) for row in self._rows))
        if (settings := snapshots[0].settings).skip:
            from caption_assets.intake.skipping import keep_from_model

            await keep_from_model(self._rows, settings, self._notify)
        try:
            return [await self._try(snapshot) for snapshot in snapshots]
        finally:
            await self._unload()

    async def _try(self, snapshot: Snapshot) -> RecipeOutcome:
        outcome = RecipeOutcome(snapshot.recipe.stages)
        with closing(ReuseIndex(snapshot)) as reuse:
            async with RowPipeline(snapshot, Options("try"), reuse, self._notify) as pipeline:
                try:
                    for stages in split_into_passes(outcome.stages, snapshot.settings.engine):
                        engines = await self._engines(snapshot, stages)
                        before = engines.meter.spent
                        await self._timed_pass(pipeline, engines, outcome)
                        outcome.spent += engines.meter.spent - before
                finally:
                    self._keep(snapshot, outcome)
        return outcome

    def _keep(self, snapshot: Snapshot, outcome: RecipeOutcome) -> None:
        try:
            tries.keep(snapshot, list(outcome.records.values()))
        except StoreError as error:
            self._notify(f"A run will pay for these captions again. {error}")

    async def _timed_pass(
        self, pipeline: RowPipeline, engines: StageEngines, outcome: RecipeOutcome
    ) -> None:
        records = outcome.records

        async def calls_the_model(position: int) -> bool:
            row = dataclasses.replace(self._rows[position])
            work = pipeline.start(row, prior=records.get(position))
            records[position] = await pipeline.finish(work, engines.ask)
            return work.paid

        due = [n for n in range(len(self._rows)) if not records or records[n].reason == NEXT_STAGE]
        # The first row that reaches the model waits for it to load, so it goes alone, untimed.
        while due and not await calls_the_model(due.pop(0)):
            pass
        began, capacity = time.monotonic(), engines.capacity()
        paid = sum(await asyncio.gather(*map(calls_the_model, due)))
        if paid and outcome.seconds is not None:
            outcome.seconds += (time.monotonic() - began) * (paid + 1) / paid
            outcome.in_flight = max(outcome.in_flight, min(paid, capacity))
        else:
            outcome.seconds = None

    async def _engines(self, snapshot: Snapshot, stages: Sequence[Stage]) -> StageEngines:
        engine = snapshot.settings.engine
        needs = tuple(
            (stage.name, engine_identity(stage.settings, engine))
            for stage in stages
            if stage.uses_engine
        )
        if self._loaded is None or self._loaded[0] != needs:
            await self._unload()
            meter = Meter(snapshot, Limits(engine.budget), self._notify, is_try=True)
            self._loaded = needs, StageEngines(snapshot, stages, self._notify, meter, linger=False)
        return self._loaded[1]

    async def _unload(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded:
            await loaded[1].close()


async def _fetch(row: Row, loader: MediaLoader) -> None:
    try:
        row.pictures = await RowMedia(row.pictures, loader).at_hand()
    except RowError as error:
        row.pictures, row.problem = [], error
