"""What the `match` and `verify` stages said of a row. They judged the model's text, not an edit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from caption_assets.steps.base import Stage
from caption_assets.steps.judges.base import JudgeStage
from caption_assets.store.records import Output, Record
from caption_assets.store.snapshot import Snapshot


def caption_judges(snapshot: Snapshot) -> list[JudgeStage]:
    """Those that score the caption, and not another stage or a column."""
    recipe = snapshot.recipe
    judges = (stage for stage in recipe.stages if isinstance(stage, JudgeStage))
    return [stage for stage in judges if stage.target is recipe.caption_stage]


def caption_flags(snapshot: Snapshot) -> set[str]:
    """The flags that no longer hold once a person has rewritten the caption."""
    return {stage.flag for stage in caption_judges(snapshot)}


def doubtful_sentences(stage: JudgeStage, verdicts: Any) -> list[Mapping[str, Any]]:
    """Those of a `verify` stage's `{sentence, score}` that fall short, or that have no score."""
    return [one for one in verdicts if not stage.passes([one])]


def readable_outputs(stages: Sequence[Stage], record: Record) -> Iterator[Output]:
    """For a person: in the recipe's order, with no drafts, and a line for each judged sentence."""
    order = {stage.name: at for at, stage in enumerate(stages)}
    verifiers = {stage.name for stage in stages if stage.settings.step_kind == "verify"}
    chosen = (one for one in record.outputs if not one.is_draft)
    for one in sorted(chosen, key=lambda one: order.get(one.stage, -1)):
        if one.text and one.stage in verifiers:
            yield replace(one, text="\n".join(map(_verdict, msgspec.json.decode(one.text))))
        else:
            yield one


def _verdict(judged: Mapping[str, Any]) -> str:
    score = "no score" if judged["score"] is None else f"{judged['score']:.2f}"
    return f"{score} · {judged['sentence']}"
