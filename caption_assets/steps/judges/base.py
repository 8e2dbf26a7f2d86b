"""What `match` and `verify` share: which text they judge, and how a score becomes a flag."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from caption_assets.digests import digest
from caption_assets.engines.base import Answer, Call
from caption_assets.engines.verdict import Reply, Verdict
from caption_assets.errors import UsageError
from caption_assets.steps.base import NULL, Stage, StepInput
from caption_assets.steps.column_types import TEXT
from caption_assets.steps.judges.statements import json_as_lines
from caption_assets.steps.templates import as_text


class JudgeStage(Stage):
    """Scores each text of another stage, or a source column.

    Only the picture, the text and the model decide a score. So a new threshold, like a new quality
    rule, is applied to stored scores.
    """

    is_judge = True
    threshold: float
    target: Stage | None = None
    """The stage that it judges, unless it judges a column."""
    source_column: str | None = None
    flag: str
    """What a row gets when its score fails."""

    def link(self, stages: Sequence[Stage], caption: Stage) -> None:
        self.target = _target(self, stages, caption)
        if self.target and self.target.is_judge:
            raise UsageError(
                f"Stage '{self.name}' has no text to judge. Add a stage that writes the caption, "
                "such as `- {name: caption, preset: short}`, or name a column with `of:`."
            )
        if (name := self.settings.of) and not self.target:
            hidden = {"caption", *(stage.field for stage in stages)}
            bare = name.removeprefix("source_")
            self.source_column = bare if bare in hidden else name
        # Poor alt text must not make a good caption look poor.
        peers = (stage for stage in stages if type(stage) is type(self) and stage is not self)
        caption_has_own = any(_target(peer, stages, caption) is caption for peer in peers)
        if caption_has_own and self.target is not caption:
            self.flag = f"{self.flag}_{self.field}"
        judged = self.target.field if self.target else ["column", self.source_column]
        self.rules_fingerprint = digest(judged, self.threshold, *self.remedy())

    def remedy(self) -> Sequence[object]:
        """The settings that say what is done about a failure, other than flagging it."""
        return ()

    @property
    def output_count(self) -> int:
        return self.target.output_count if self.target else 1

    def names_read(self) -> list[str]:
        return [self.target.field] if self.target else []

    def columns_read(self) -> list[str]:
        return [self.source_column] if self.source_column else []

    def calls(self, row: StepInput) -> Iterator[Call]:
        if self.target is None:
            yield self.call_for(as_text(row.columns.get(self.source_column or "")), None)
            return
        for position, text in enumerate(row.earlier[self.target]):
            yield self.call_for(text or "", self.target, position)

    def call_for(self, text: str, writer: Stage | None, position: int = 0) -> Call:
        """The text is not stored again: a digest of it says which scores can be reused."""
        text = (json_as_lines(text) if writer and writer.schema != TEXT else text).strip()
        return Call(digest(text, length=32), None, None, self.fingerprint, position, judged=text)

    async def run(self, call: Call, row: StepInput) -> Answer:
        if not call.judged:
            return Answer(Verdict(flags=(NULL,)), None, "", None, "", 0, 0)
        return await self.score(call, row)

    @abstractmethod
    async def score(self, call: Call, row: StepInput) -> Answer:
        """Like `run`, for a text that is not empty."""

    @abstractmethod
    def passes(self, value: Any) -> bool:
        """Whether one output's value meets the threshold."""

    def verdict_on(self, value: Any) -> Verdict:
        text = json.dumps(value, ensure_ascii=False)
        return Verdict(text, text, () if self.passes(value) else (self.flag,))

    def check_stored(self, stored: Reply, flags: tuple[str, ...], call: Call) -> Verdict:
        return self.verdict_on(json.loads(stored.text)) if stored.text else Verdict(flags=(NULL,))


def _target(judge: Stage, stages: Sequence[Stage], caption: Stage) -> Stage | None:
    """A stage that names itself means the source's column of that name."""
    if (name := judge.settings.of) is None:
        return caption
    others = [stage for stage in stages if stage is not judge]
    named = next((stage for stage in others if name in (stage.name, stage.field)), None)
    return named or (caption if name == "caption" and not caption.is_judge else None)
