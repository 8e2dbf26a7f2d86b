"""Keeps the scores of `match` and `verify` stages in step with the captions that a row shows."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from caption_assets.steps.judges.base import JudgeStage
from caption_assets.steps.judges.verify import VerifyStage
from caption_assets.steps.plan import Recipe
from caption_assets.store.edits import laid_over
from caption_assets.store.records import Output


@dataclass(frozen=True)
class Judges:
    """A recipe's judging stages, by name."""

    of_caption: Collection[str] = ()
    """Those whose scores an edit outdates."""
    quoting: Collection[str] = ()
    """Those that quote sentences which `replace` applies to."""

    @classmethod
    def of(cls, recipe: Recipe, replaced_stages: Collection[str]) -> "Judges":
        judges = [stage for stage in recipe.stages if isinstance(stage, JudgeStage)]
        of_replaced = (s for s in judges if s.target and s.target.name in replaced_stages)
        return cls(
            {stage.name for stage in judges if stage.target is recipe.caption_stage},
            {stage.name for stage in of_replaced if isinstance(stage, VerifyStage)},
        )

    def under_edit(
        self, outputs: Sequence[Output], edit: str, model_captions: list[str]
    ) -> list[Output]:
        """A caption that a person has changed has no score, since theirs was never judged."""
        shown = laid_over(edit, model_captions)
        unchanged = {at for at, text in enumerate(model_captions) if shown.get(at) == text}
        positions: Counter[str] = Counter()
        result = []
        for output in outputs:
            is_stale = output.stage in self.of_caption and positions[output.stage] not in unchanged
            positions[output.stage] += 1
            result.append(replace(output, text=None) if is_stale else output)
        return result

    def requoted(self, output: Output, apply: Callable[[str], str]) -> Output:
        """With each sentence as `replace` shows it. Its score stays that of the model's words."""
        if not output.text or output.stage not in self.quoting:
            return output
        scored = [one | {"sentence": apply(one["sentence"])} for one in json.loads(output.text)]
        return replace(output, text=json.dumps(scored, ensure_ascii=False))
