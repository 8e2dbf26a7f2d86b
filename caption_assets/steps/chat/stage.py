"""The chat step: each prompt goes to a vision-language model, and the quality rules judge it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.engines.base import Answer, Call, Question
from caption_assets.engines.verdict import Reply, Verdict
from caption_assets.settings.dataset import Settings
from caption_assets.settings.layers import overlay
from caption_assets.settings.stages import StageOptions, StageSettings
from caption_assets.steps.base import Stage, StepInput
from caption_assets.steps.chat import rules
from caption_assets.steps.chat.defaults import default_sampling
from caption_assets.steps.chat.presets import (
    DEFAULT_PRESET,
    PLAIN_PROMPT,
    for_clips,
    for_pictures,
    preset_of,
    preset_options,
)
from caption_assets.steps.chat.steering import STEERED_PRESETS, steering_for
from caption_assets.steps.column_types import TEXT
from caption_assets.steps.functions import recorded
from caption_assets.steps.templates import KEY_COLUMNS, as_text, key_columns, names_in, render

_SEEDS_FOR_A_SAMPLE = 1000


class ChatStage(Stage):
    """A stage that asks a model. Its `settings` have the file's defaults and the preset applied."""

    uses_engine = True
    takes = frozenset({*StageOptions.model_fields, "text_only", "endpoints"})

    def __init__(self, own: StageSettings, settings: Settings, unnamed_model: str | None) -> None:
        super().__init__(own, settings, unnamed_model)
        self.settings = stage = _resolved(own, settings, unnamed_model)
        self._pictures = settings.pictures
        presets = {prompt: preset_of(prompt) for prompt in stage.prompts}
        self._steered_presets = {p: name for p, name in presets.items() if name in STEERED_PRESETS}
        self._unnamed_model = unnamed_model
        self._source = settings.source.location
        templates = [*stage.prompts, stage.system or "", stage.rules.retry_prompt or ""]
        templates += stage.rules.required_phrases
        named = [name for template in templates for name in names_in(template)]
        from_key = set(KEY_COLUMNS) - {
            s.output_field or s.name for s in settings.stages if s != own
        }
        self._names_read = [name for name in named if name not in from_key]
        self._reads_key = not set(KEY_COLUMNS).isdisjoint(named)
        self._varies_by_row = bool(named or self._steered_presets)
        versions = [recorded(name, stage.functions).version for name in stage.rules.python]
        judging = stage.rules.model_dump(mode="json", exclude_defaults=True)
        subject = settings.subject if "subject" in named else None
        self._subject = {"subject": subject.strip()} if subject else {}
        # Another subject makes another recipe, in which the filled-in prompts decide on reuse.
        self.rules_fingerprint = digest(judging, *versions, *self._subject.values())

    def identity(self) -> Sequence[object]:
        """The prompts are no part of it, so that a new one leaves the others' outputs valid."""
        stage, model = self.settings, model_identity(self.settings)
        return (
            None if model == self._unnamed_model else model,
            stage.model_revision,
            stage.adapter and stage.adapter.sha256,
            stage.order,
            stage.sampling.as_request(),
            stage.json_schema,
            None if stage.text_only else self._pictures.model_dump(exclude_defaults=True),
        )

    @property
    def schema(self) -> Mapping[str, Any]:
        return TEXT if self.settings.json_schema is None else self.settings.json_schema

    @property
    def output_count(self) -> int:
        return len(self.settings.prompts)

    def names_read(self) -> list[str]:
        return self._names_read

    @cached_property
    def recaptioned_column(self) -> str | None:
        """The column whose text the `recaption` preset rewrites, where a row may do without it."""
        first, *others = self.settings.prompts
        is_revised = self.settings.preset_version >= 2 and preset_of(first) == "recaption"
        return next(iter(names_in(first)), None) if is_revised and not others else None

    @cached_property
    def _calls_of_every_row(self) -> dict[bool, list[Call]]:
        """By whether the row is a clip."""
        return {is_clip: list(self.calls_for({}, is_clip=is_clip)) for is_clip in (False, True)}

    def calls(self, row: StepInput) -> Iterator[Call]:
        if not self._varies_by_row:
            return iter(self._calls_of_every_row[row.media.is_clip])
        values = row.columns
        if self._reads_key:
            values = {**key_columns(row.key, self._source, row.zip_name), **values, **self._subject}
        for stage, texts in row.earlier.items():
            values = {**values, **stage.template_values(texts)}
        return self.calls_for(values, is_clip=row.media.is_clip)

    def calls_for(self, values: Mapping[str, Any], *, is_clip: bool = False) -> Iterator[Call]:
        """The stage's requests, with its templates filled in from `values`."""
        system, retry = (
            render(template, values) if template else None
            for template in (self.settings.system, self.settings.rules.retry_prompt)
        )
        required = tuple(render(one, values) for one in self.settings.rules.required_phrases)
        has_frames = is_clip and not self.settings.text_only
        prompts = self.settings.prompts
        if (column := self.recaptioned_column) and not as_text(values.get(column)).strip():
            prompts = [PLAIN_PROMPT]
        for position, prompt in enumerate(prompts):
            # A prompt that is listed twice asks for two samples, not for one sample twice.
            repeat = prompts[:position].count(prompt)
            mark = digest(self.fingerprint, system, repeat) if system or repeat else None
            filled = render(for_clips(prompt) if is_clip else for_pictures(prompt), values)
            fingerprint = mark or self.fingerprint
            call = Call(filled, system, retry, fingerprint, position, required, is_clip=has_frames)
            if preset := self._steered_presets.get(prompt):
                steering = steering_for(preset, self.settings, values, is_clip=is_clip)
                call = replace(call, steering=steering)
            yield call

    async def run(self, call: Call, row: StepInput) -> Answer:
        pictures = [] if self.settings.text_only else await row.media.prepared()
        return await row.ask(Question(self, call, pictures))

    def check_stored(self, stored: Reply, flags: tuple[str, ...], call: Call) -> Verdict:
        verdict = rules.judge(stored, self.settings, call, flags)
        lasting = [flag for flag in flags if flag.startswith("retried_")]
        return replace(verdict, flags=(*verdict.flags, *lasting))

    def judge(self, reply: Reply, call: Call) -> Verdict:
        return rules.judge(reply, self.settings, call)

    @cached_property
    def sampling(self) -> Mapping[str, Any]:
        """The fields of a first attempt."""
        return self.settings.sampling.as_request()

    def sampling_for(
        self, call: Call, retries: int, fault: str, *, loosen: bool
    ) -> Mapping[str, Any]:
        """A further sample is drawn as a retry is: warmly enough to differ, with its own seed."""
        if not (retries or call.sample):
            return self.sampling
        fields = rules.retry_sampling(self.settings, retries or 1, fault, loosen=loosen)
        if isinstance(fields.get("seed"), int):
            fields["seed"] += _SEEDS_FOR_A_SAMPLE * call.sample - (not retries)
        return fields


def _resolved(stage: StageSettings, settings: Settings, unnamed_model: str | None) -> StageSettings:
    shared = settings.model_dump(include=set(StageOptions.model_fields), exclude_unset=True)
    own = stage.model_dump(exclude_unset=True)
    options: dict[str, Any] = {}
    # A stage's preset replaces the file's: `tags` under `ocr` must not inherit its rules.
    defaults = shared | {"preset": None} if own.get("preset") else shared
    for layer in (defaults, own):
        if preset := layer.get("preset"):
            options = overlay(options, preset_options(preset))
        options = overlay(options, {k: v for k, v in layer.items() if v != []})
    if not options.get("prompts"):
        options = overlay(preset_options(DEFAULT_PRESET), options)
    named = None if options.get("model") == unnamed_model else options.get("model")
    sampling = default_sampling(named)
    if options.get("preset_version", 1) >= 2 and preset_of(options["prompts"][0]) == "ocr":
        # The penalty steers a model away from words that it has used, and a page repeats its words.
        sampling.pop("presence_penalty", None)
    return StageSettings.model_validate(overlay({"sampling": sampling}, options))


def model_identity(stage: StageSettings) -> str | None:
    """A folder is known by its weights, wherever it lies, and any other model by its name."""
    if not (folder := stage.model_folder):
        return stage.model
    named = [each.model for each in stage.model_folders if each.first_weights == folder.weights]
    return folder.model if folder.model in named else next(iter(named), f"weights:{folder.weights}")
