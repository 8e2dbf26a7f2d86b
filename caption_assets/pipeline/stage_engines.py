"""The engines of a recipe's stages, and the order in which local models take their turns."""

import asyncio
import functools
from collections.abc import Hashable, Sequence

from caption_assets.engines import engine_identity, engine_kind, open_engine
from caption_assets.engines.base import Answer, Engine, ModelChanged, Notify, Question
from caption_assets.errors import JobError
from caption_assets.intake.model_folders import with_present_paths
from caption_assets.pipeline.model_pins import ModelPins
from caption_assets.pipeline.money.meter import Meter
from caption_assets.pipeline.money.servers import MeteredServer
from caption_assets.settings.engine import EngineSettings
from caption_assets.steps.base import Stage
from caption_assets.steps.judges.match import MatchStage
from caption_assets.steps.plan import Recipe
from caption_assets.store.snapshot import Snapshot

MOST_PICTURES = 16
"""In one row, for a server that we start."""


class NotLoaded(Exception):
    """A question is for a model that is loaded only in a later pass."""


def split_into_passes(stages: Sequence[Stage], settings: EngineSettings) -> list[list[Stage]]:
    """Runs of stages that need at most one local model, so each loads once for the whole job."""
    passes: list[list[Stage]] = [[]]
    loaded: Hashable = None
    for stage in stages:
        if stage.uses_engine and engine_kind(stage.settings, settings) != "endpoint":
            identity = engine_identity(stage.settings, settings)
            if loaded not in (None, identity):
                passes.append([])
            loaded = identity
        passes[-1].append(stage)
    return passes


def _before_vllm(recipe: Recipe, settings: EngineSettings) -> list[MatchStage]:
    """vLLM takes all the GPU memory that is free when it starts, so these must load first."""
    kinds = (engine_kind(stage.settings, settings) for stage in recipe.chat_stages)
    return recipe.match_stages if recipe.match_stages and "vllm" in kinds else []


class StageEngines:
    """Sends each stage's questions to its engine, and checks that the right model answers."""

    def __init__(
        self,
        snapshot: Snapshot,
        stages: Sequence[Stage],
        notify: Notify,
        meter: Meter,
        *,
        linger: bool,
    ) -> None:
        settings = snapshot.settings.engine
        snapshot.recipe.check_runnable(settings)
        self._notify = notify
        self._scorers_first = _before_vllm(snapshot.recipe, settings)
        for match in self._scorers_first:
            match.shares_with_vllm = True
        self.meter = meter
        has_clips = snapshot.manifest.listing.media != "images"
        self._pins = ModelPins(snapshot, notify)
        self._engines: dict[Hashable, Engine] = {}
        self._by_stage: dict[str, Engine] = {}
        for stage in (stage for stage in stages if stage.uses_engine):
            identity = engine_identity(stage.settings, settings)
            if identity not in self._engines:
                is_local = engine_kind(stage.settings, settings) != "endpoint"
                from_hub = is_local and not stage.settings.model_folder
                self._engines[identity] = open_engine(
                    with_present_paths(snapshot.dataset, stage.settings),
                    settings,
                    pictures_per_row=MOST_PICTURES,
                    linger=linger,
                    notify=notify,
                    meter_for=functools.partial(MeteredServer, meter),
                    commit=self._pins.commit(stage) if from_hub else None,
                    max_pixels=snapshot.settings.pictures.max_pixels,
                    video=snapshot.settings.video if has_clips else None,
                    recipe=[each.settings for each in snapshot.recipe.chat_stages],
                )
            self._by_stage[stage.name] = self._engines[identity]

    def capacity(self) -> int:
        return sum(engine.capacity for engine in self._engines.values())

    async def ask(self, question: Question) -> Answer:
        stage = question.stage
        if stage.name not in self._by_stage:
            raise NotLoaded
        for match in self._scorers_first:
            await match.load(self._notify)
        try:
            answer = await self._by_stage[stage.name].ask(question)
        except ModelChanged as change:
            command = self._pins.run_command()
            raise JobError(f"{change} To caption every row with it: {command}") from None
        if not self._pins.has_passed(stage, answer):
            await self._pins.check(stage, answer)
        return answer

    def share(self, processes: int) -> None:
        for engine in self._engines.values():
            engine.share(processes)

    def drain(self) -> None:
        for engine in self._engines.values():
            engine.drain()

    async def close(self) -> None:
        try:
            await asyncio.gather(*(engine.close() for engine in self._engines.values()))
        finally:
            await self.meter.close()
