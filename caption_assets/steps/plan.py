"""Settings resolved into a recipe: its stages in running order, and the id that names its work."""

import graphlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from caption_assets.digests import digest
from caption_assets.errors import UsageError
from caption_assets.settings.dataset import Settings
from caption_assets.settings.engine import EngineSettings
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.base import Stage
from caption_assets.steps.judges.match import MatchStage
from caption_assets.steps.kinds import KINDS

MAX_STAGES = 64
_CHECKS = {"match": "match", "verify": "checked"}
"""The kinds of stage that `check` adds, each with its name."""
_FIELD_PATH = re.compile(r"\b\w+(?:\.\w+\b(?!\())+")
_QUOTED_TEXT = re.compile(r"'[^']*'|\"[^\"]*\"")


@dataclass(frozen=True)
class Recipe:
    """All of a dataset's stages, and the id that its results are stored under."""

    id: str
    stages: tuple[Stage, ...]
    """Each after those that it needs."""
    caption_stage: Stage
    """The one whose outputs are the captions."""
    ranker: MatchStage | None = None
    """What scores the candidates of the stages that have `best_of`."""

    @property
    def chat_stages(self) -> list[Stage]:
        """Those that need a model to be served."""
        return [stage for stage in self.stages if stage.uses_engine]

    @property
    def match_stages(self) -> list[MatchStage]:
        """Those that load a scoring model into this process, the ranker included."""
        return [stage for stage in (*self.stages, self.ranker) if isinstance(stage, MatchStage)]

    def check_runnable(self, engine: EngineSettings) -> None:
        for stage in dict.fromkeys([*self.stages, *self.match_stages]):
            stage.check_runnable(engine)

    @property
    def columns(self) -> set[str]:
        """The source columns that the templates use."""
        provided: set[str] = set()
        used: set[str] = set()
        for stage in self.stages:
            used |= set(stage.names_read()) - provided | set(stage.columns_read())
            provided |= set(stage.template_names)
        return used

    def may_read(self, column: str) -> bool:
        """Whether a change of this source column can change an output."""
        conditions = " ".join(stage.settings.when or "" for stage in self.stages).lower()
        reads_all = any(stage.settings.python for stage in self.stages)
        return reads_all or column in self.columns or column in conditions

    def check_columns(self, columns: Collection[str]) -> None:
        if unknown := sorted(self.columns - set(columns)):
            outputs = [stage.field for stage in self.stages[:-1] if not stage.is_judge]
            judges = [stage.name for stage in self.stages if unknown[0] in stage.columns_read()]
            use = f"A prompt uses {{column:{unknown[0]}}}"
            if judges:
                use = f"Stage '{judges[0]}' judges '{unknown[0]}'"
            raise UsageError(
                f"{use}, but no column or earlier stage has that name. "
                f"Choose from: {', '.join([*columns, *outputs]) or '(the source has none)'}."
            )
        for stage in self.stages:
            if stage.settings.when:
                from caption_assets.sources.where import check_where

                try:
                    check_where(stage.settings.when, self.names_before(stage, columns))
                    self._check_fields(stage.settings.when)
                except UsageError as error:
                    raise UsageError(f"The `when` of stage '{stage.name}': {error}") from None

    def _check_fields(self, condition: str) -> None:
        """A misspelt field of a stage's answer would be null, and so would skip every row."""
        import pyarrow as pa

        types = {stage.field.casefold(): stage.column_type for stage in self.stages}
        for path in _FIELD_PATH.findall(_QUOTED_TEXT.sub("", condition)):
            name, *parts = path.casefold().split(".")
            type = types.get(name)
            while parts and isinstance(type, pa.StructType):
                fields = {field.name.casefold(): field for field in type}
                if (field := fields.get(parts.pop(0))) is None:
                    known = ", ".join(field.name for field in type)
                    raise UsageError(f"There is no field {path}. Choose from: {known}.")
                type = field.type

    def names_before(self, stage: Stage, columns: Iterable[str]) -> list[str]:
        """What the stage's `when` can name."""
        earlier = self.stages[: self.stages.index(stage)]
        return list(dict.fromkeys([*columns, *(other.field for other in earlier)]))


def plan_recipe(settings: Settings, unnamed_model: str | None = None) -> Recipe:
    """Resolve and order the stages.

    `unnamed_model` is what an endpoint turned out to serve for a dataset that was added with no
    model. It is fingerprinted as no name, so that learning the name costs nothing.
    """
    if len(settings.stages) > MAX_STAGES:
        raise UsageError(f"A recipe may have at most {MAX_STAGES} stages.")
    listed = settings.stages or [StageSettings(name="caption")]
    stages = _in_order(_kind(own)(own, settings, unnamed_model) for own in listed)
    writers = [stage for stage in stages if not stage.is_judge] or stages
    usual = ([stage for stage in writers if stage.uses_engine] or writers)[-1]
    chosen = _named(stages, settings.caption) if settings.caption else usual
    if settings.check:
        stages += [_kind(own)(own, settings, unnamed_model) for own in _checks(stages, chosen)]
    for stage in stages:
        stage.link(stages, chosen)
    stages = _in_order(stages)
    ranker = _ranker(stages, settings)
    described = [
        (s.name, s.field, s.fingerprint, s.rules_fingerprint, s.settings.system, s.settings.prompts)
        + ((s.settings.when,) if s.settings.when else ())
        + ((s.settings.best_of, ranker.fingerprint) if ranker and s.settings.best_of > 1 else ())
        for s in stages
    ]
    choice = () if chosen is usual else (chosen.name,)
    frames = filter(None, [settings.video.model_dump(exclude_defaults=True)])
    id = digest(described, sorted(settings.placeholders), *choice, *frames, length=12)
    return Recipe(id, tuple(stages), chosen, ranker)


def _checks(stages: list[Stage], caption: Stage) -> list[StageSettings]:
    """The stages that `check` adds. The recipe's own judges of the caption take their places."""
    names = (None, "caption", caption.name, caption.field)
    present = {stage.settings.step_kind for stage in stages if stage.settings.of in names}
    return [StageSettings(name=n, kind=kind) for kind, n in _CHECKS.items() if kind not in present]


def _ranker(stages: list[Stage], settings: Settings) -> MatchStage | None:
    """The recipe's first `match` stage, or else one with the default model."""
    if all(stage.settings.best_of == 1 for stage in stages):
        return None
    own = next((stage for stage in stages if isinstance(stage, MatchStage)), None)
    return own or MatchStage(StageSettings(name="best_of", kind="match"), settings, None)


def _kind(stage: StageSettings) -> type[Stage]:
    if stage.step_kind not in KINDS:
        raise UsageError(
            f"Stage '{stage.name}' has the kind '{stage.step_kind}'. "
            f"Choose from: {', '.join(KINDS)}."
        )
    return KINDS[stage.step_kind]


def _named(stages: list[Stage], name: str) -> Stage:
    for stage in stages:
        if name in (stage.name, stage.field):
            return stage
    raise UsageError(
        f"`caption: {name}` names no stage. The stages: {', '.join(s.name for s in stages)}."
    )


def _in_order(resolved: Iterable[Stage]) -> list[Stage]:
    stages: dict[str, Stage] = {}
    makers: dict[str, str] = {}
    for stage in resolved:
        if stage.name in stages or stage.field in makers:
            raise UsageError(
                f"Stage '{stage.name}' has the name or output_field of another. Give each its own."
            )
        stages[stage.name] = stage
        makers |= dict.fromkeys(stage.template_names, stage.name)

    needs: dict[str, list[str]] = {}
    for name, stage in stages.items():
        if unknown := [other for other in stage.settings.requires if other not in stages]:
            raise UsageError(
                f"Stage '{name}' requires '{unknown[0]}', which is not a stage. "
                f"The stages: {', '.join(stages)}."
            )
        # A stage that names its own field means the source's column of that name.
        named = [makers[used] for used in stage.names_read() if makers.get(used, name) != name]
        needs[name] = [*stage.settings.requires, *named]
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        raise UsageError(
            f"These stages form a cycle: {' -> '.join(error.args[1])}. "
            "Remove one of the `requires` or {column:...} links between them."
        ) from None

    # The file's order is kept where it can be, since a stage sees the outputs of those before it.
    ordered: list[str] = []
    while waiting := [name for name in stages if name not in ordered]:
        ready = [name for name in waiting if set(needs[name]) <= set(ordered)]
        ordered.append(next((name for name in ready if stages[name].revises), ready[0]))
    return [stages[name] for name in ordered]
