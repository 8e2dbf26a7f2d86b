"""The match step: how well a text fits its picture, as the cosine of their SigLIP 2 embeddings."""

import importlib.util
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from caption_assets.engines.base import Answer, Call, Notify
from caption_assets.errors import UsageError
from caption_assets.extras import install_line
from caption_assets.settings.dataset import Settings
from caption_assets.settings.engine import EngineSettings
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.base import StepInput
from caption_assets.steps.judges.base import JudgeStage

if TYPE_CHECKING:
    from caption_assets.steps.judges.scorer import Scorer

LOW_MATCH = "low_match"
NEEDS = ("torch", "transformers")
MODEL = "google/siglip2-base-patch16-224"
THRESHOLD = 0.081
"""Chosen for MODEL by benchmarks/faithfulness.py. Both are part of recipes, and never change."""


class MatchStage(JudgeStage):
    """It finds a caption that is on the wrong picture, and ranks candidates. It misses details."""

    takes = frozenset({"of", "threshold", "model", "model_revision", "device"})
    flag = LOW_MATCH
    shares_with_vllm = False
    """Set by the run, where the recipe also starts vLLM on this machine."""

    def __init__(self, own: StageSettings, settings: Settings, unnamed_model: str | None) -> None:
        super().__init__(own, settings, unnamed_model)
        self.threshold = THRESHOLD if own.threshold is None else own.threshold
        resolved = {"model": own.model or MODEL, "model_folders": settings.model_folders}
        self.settings = own.model_copy(update=resolved)
        self._pictures = settings.pictures

    def identity(self) -> Sequence[object]:
        stage, folder = self.settings, self.settings.model_folder
        model = f"weights:{folder.weights}" if folder else stage.model
        pictures = self._pictures.model_dump(exclude_defaults=True)
        return model, stage.model_revision, "match", pictures

    @property
    def schema(self) -> Mapping[str, Any]:
        return {"type": "number"}

    def check_runnable(self, engine: EngineSettings) -> None:
        if not all(map(importlib.util.find_spec, NEEDS)):
            raise UsageError(
                "--check, `kind: match` and `best_of` run a scoring model in this process, which "
                f"needs torch and transformers. Install them with: {install_line('cpu')}\n"
                "A stage of `kind: verify`, which checks each sentence, needs neither."
            )

    @cached_property
    def scorer(self) -> "Scorer":
        from caption_assets.steps.judges.scorer import shared_scorer

        return shared_scorer(self.settings)

    async def load(self, notify: Notify) -> None:
        await self.scorer.load(notify, before_vllm=self.shares_with_vllm)

    async def score(self, call: Call, row: StepInput) -> Answer:
        pictures = [picture.data for picture in await row.media.whole()]
        await self.load(row.notify)
        score = round(await self.scorer.score(pictures, call.judged), 4)
        model = self.settings.model or MODEL
        return Answer(self.verdict_on(score), None, model, self.scorer.revision, "", 0, 0)

    def passes(self, value: Any) -> bool:
        return bool(value >= self.threshold)
