"""The verify step: each sentence is put to a model as a yes-or-no question about the picture."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from caption_assets.engines import engine_identity, engine_kind
from caption_assets.engines.base import Answer, Call, Question
from caption_assets.errors import UsageError
from caption_assets.settings.dataset import Settings
from caption_assets.settings.engine import EngineSettings
from caption_assets.settings.layers import overlay
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.base import Stage, StepInput
from caption_assets.steps.chat.stage import ChatStage, model_identity
from caption_assets.steps.column_types import TEXT
from caption_assets.steps.judges.base import JudgeStage
from caption_assets.steps.judges.statements import statements
from caption_assets.steps.judges.yes_no import ROOM_TO_REASON, YesNoAsker
from caption_assets.steps.templates import names_in, render

UNVERIFIED = "unverified"
# The question and the thresholds are part of recipes, so they never change.
QUESTION = 'Does the description "{column:sentence}" accurately match the image? Answer yes or no.'
_QUESTION_OF_A_CLIP = QUESTION.replace("the image", "the video")
THRESHOLD = 0.5
MOST_SENTENCES = 100
"""Of one text. Any more are not asked about, and have no score."""
_MOST_CHARACTERS = 2000

_OF_THE_MODEL = {"model", "model_revision", "adapter", "endpoints"}
_EXTRAS_OF_THE_MODEL = {"chat_template_kwargs", "reasoning_effort", "service_tier"}


class _Calibration(NamedTuple):
    """How one model judges best, as measured by benchmarks/faithfulness.py."""

    threshold: float = THRESHOLD
    """It keeps four in five true statements."""
    in_detail: bool = False
    """Otherwise the cpu engine shows the model a picture at 512 px."""


_CALIBRATIONS = {
    "huggingfacetb/smolvlm-500m-instruct": _Calibration(0.3, in_detail=True),
    "huggingfacetb/smolvlm-256m-instruct": _Calibration(0.75),
}


class VerifyStage(JudgeStage):
    """Its output has each sentence's probability of yes, or null if the model gave no verdict."""

    uses_engine = True
    takes = frozenset({"of", "threshold", "on_fail", "attempts", "prompts", "sampling"}).union(
        _OF_THE_MODEL
    )
    flag = UNVERIFIED

    def __init__(self, own: StageSettings, settings: Settings, unnamed_model: str | None) -> None:
        super().__init__(own, settings, unnamed_model)
        self._dataset = settings
        self._unnamed_model = unnamed_model
        self._own_limit = bool(
            {"max_tokens", "max_completion_tokens"} & own.sampling.as_request().keys()
        )
        if own.prompts and (len(own.prompts) > 1 or set(names_in(own.prompts[0])) != {"sentence"}):
            raise UsageError(
                f"Stage '{own.name}' takes one prompt, a yes-or-no question that names "
                f"{{column:sentence}} and no other column. The default is: {QUESTION}"
            )

    def link(self, stages: Sequence[Stage], caption: Stage) -> None:
        own = self.settings
        # The model of a text-only stage may not take pictures.
        seeing = [s for s in stages if isinstance(s, ChatStage) and not s.settings.text_only]
        writers = [s for s in seeing if (own.of or caption.name) in (s.name, s.field)]
        self.settings = self._resolved(own, [caption, *seeing, *writers][-1])
        model = self.settings.model if self.settings.model != self._unnamed_model else None
        usual, self._looks_closely = _CALIBRATIONS.get((model or "").lower(), _Calibration())
        self.threshold = usual if own.threshold is None else own.threshold
        super().link(stages, caption)
        if own.on_fail != "flag":
            self._check_revisable(stages)
            self.revises = self.target

    def _resolved(self, own: StageSettings, writer: Stage) -> StageSettings:
        """Unless it names a model, it asks the one that wrote the text, at the same place."""
        values: dict[str, Any] = {"prompts": [QUESTION], "order": "picture_first"}
        if own.model is None:
            same = writer.settings if isinstance(writer, ChatStage) else self._dataset
            extra = {k: v for k, v in same.sampling.extra.items() if k in _EXTRAS_OF_THE_MODEL}
            values |= same.model_dump(include=_OF_THE_MODEL, exclude_unset=True)
            values["sampling"] = {"extra": extra}
        if not self._own_limit:
            values = overlay(values, {"sampling": {"max_tokens": ROOM_TO_REASON}})
        values |= {"model_folders": self._dataset.model_folders, "rules": {"attempts": 2}}
        given = {k: v for k, v in own.model_dump(exclude_unset=True).items() if v not in (None, [])}
        return StageSettings.model_validate(overlay(values, given))

    def _check_revisable(self, stages: Sequence[Stage]) -> None:
        on_fail, target = self.settings.on_fail, self.target
        if not isinstance(target, ChatStage) or (on_fail == "drop" and target.schema != TEXT):
            needs = "plain text from a chat stage" if on_fail == "drop" else "a chat stage to ask"
            raise UsageError(
                f"Stage '{self.name}' has `on_fail: {on_fail}`, which needs {needs}. "
                "Remove that setting, and what fails is flagged."
            )
        if others := [stage.name for stage in stages if stage.revises is target]:
            raise UsageError(
                f"Stages '{others[0]}' and '{self.name}' would both change what '{target.name}' "
                "wrote. Remove `on_fail` from one of them."
            )

    def check_runnable(self, engine: EngineSettings) -> None:
        if self.settings.on_fail != "retry" or self.target is None:
            return
        both = self.settings, self.target.settings
        local = {engine_identity(s, engine) for s in both if engine_kind(s, engine) != "endpoint"}
        if len(local) > 1:
            raise UsageError(
                f"`on_fail: retry` needs the models of '{self.target.name}' and '{self.name}' at "
                "once, but local models are loaded one after the other. Serve one of them at an "
                "endpoint, verify with the same model, or use `on_fail: drop`."
            )

    def remedy(self) -> Sequence[object]:
        own = self.settings
        return own.on_fail, own.attempts if own.on_fail == "retry" else None

    def identity(self) -> Sequence[object]:
        stage, model = self.settings, model_identity(self.settings)
        return (
            None if model == self._unnamed_model else model,
            stage.model_revision,
            stage.adapter and stage.adapter.sha256,
            "verify in detail" if self._looks_closely else "verify",
            stage.prompts,
            stage.sampling.as_request(),
            self._dataset.pictures.model_dump(exclude_defaults=True),
        )

    @property
    def schema(self) -> Mapping[str, Any]:
        fields = {"sentence": {"type": "string"}, "score": {"type": ["number", "null"]}}
        return {"type": "array", "items": {"type": "object", "properties": fields}}

    @cached_property
    def _asker(self) -> YesNoAsker:
        return YesNoAsker(self.settings, self.fingerprint, own_limit=self._own_limit)

    async def score(self, call: Call, row: StepInput) -> Answer:
        """One question after another, so that a server can reuse its work on the picture."""
        pictures = await row.media.prepared()
        sentences = [statement.text for statement in statements(call.judged)]
        answers: dict[str, Answer] = {}
        template = self.settings.prompts[0]
        high_detail = self._looks_closely and len(pictures) == 1
        if row.media.is_clip and template == QUESTION:
            template = _QUESTION_OF_A_CLIP
        for sentence in list(dict.fromkeys(sentences))[:MOST_SENTENCES]:
            prompt = render(template, {"sentence": sentence[:_MOST_CHARACTERS]})
            question = Question(self._asker, replace(call, prompt=prompt), pictures, high_detail)
            answers[sentence] = await row.ask(question)
        scores = {s: float(a.verdict.text) for s, a in answers.items() if not a.verdict.fault}
        return replace(
            answers[sentences[0]],
            verdict=self.verdict_on([{"sentence": s, "score": scores.get(s)} for s in sentences]),
            finish_reason=None,
            prompt_tokens=sum(answer.prompt_tokens for answer in answers.values()),
            completion_tokens=sum(answer.completion_tokens for answer in answers.values()),
        )

    def passes(self, value: Any) -> bool:
        return all(one["score"] is not None and one["score"] >= self.threshold for one in value)
