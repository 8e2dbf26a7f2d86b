"""What the `match` and `verify` stages said of a row. They judged the model's text, not an edit."""

from collections.abc import Mapping
from typing import Any

from caption_assets.steps.judges.base import JudgeStage
from caption_assets.store.revision import Revision


def caption_judges(revision: Revision) -> list[JudgeStage]:
    """Those that score the caption, and not another stage or a column."""
    recipe = revision.recipe
    judges = (stage for stage in recipe.stages if isinstance(stage, JudgeStage))
    return [stage for stage in judges if stage.target is recipe.caption_stage]


def caption_flags(revision: Revision) -> set[str]:
    """The flags that no longer hold once a person has rewritten the caption."""
    return {stage.flag for stage in caption_judges(revision)}


def doubtful_sentences(stage: JudgeStage, verdicts: Any) -> list[Mapping[str, Any]]:
    """Those of a `verify` stage's `{sentence, score}` that fall short, or that have no score."""
    return [one for one in verdicts if not stage.passes([one])]
