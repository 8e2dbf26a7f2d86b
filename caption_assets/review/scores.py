"""What the `match` and `verify` stages said of a row. They judged the model's text, not an edit."""

from collections.abc import Mapping
from typing import Any

from caption_assets.steps.base import Stage
from caption_assets.store.revision import Revision

JUDGES_FLAGS = ("low_match", "unverified")


def is_judge(stage: Stage, revision: Revision) -> bool:
    """Whether the stage scores the caption, as opposed to nothing or to another column."""
    return stage.settings.step_kind in ("match", "verify")


def threshold(stage: Stage) -> float:
    return float(getattr(stage, "threshold", 0))


def doubtful_sentences(stage: Stage, verdicts: Any) -> list[Mapping[str, Any]]:
    """Those of a `verify` stage's `{sentence, score}` that fall short."""
    scored = (one for one in verdicts or () if one.get("score") is not None)
    return [one for one in scored if one["score"] < threshold(stage)]
