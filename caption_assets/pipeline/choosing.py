"""Stages that choose among captions: `best_of`, and a verify stage that drops or retries.

Every reply that was paid for stays in the record as a draft. The choice is made from those afresh
each time, so a change of settings costs only the samples and scores that are new.
"""

import json
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.engines.base import Call
from caption_assets.engines.verdict import Reply
from caption_assets.errors import RowError
from caption_assets.pipeline.records import RowWork
from caption_assets.steps.base import Stage, StepInput
from caption_assets.steps.judges.statements import only
from caption_assets.steps.judges.verify import VerifyStage
from caption_assets.steps.plan import Recipe
from caption_assets.store.records import DRAFT, Output

SENTENCE_DROPPED = "sentence_dropped"
RETRIED = "retried_unverified"

Produce = Callable[[Stage, Call, StepInput], Awaitable[str | None]]
"""Reuses or makes one output, adds it to the row's, and returns its text."""


class _Checked(NamedTuple):
    """A caption, with a verify stage's output for it."""

    caption: Output
    check: Output

    @property
    def scores(self) -> list[float | None]:
        return [one["score"] for one in json.loads(self.check.text or "[]")]


class _BrokenRule(RowError):
    """Every reply for a sample broke a quality rule."""


class Chooser:
    """Runs such a stage for one row."""

    def __init__(self, recipe: Recipe, row: StepInput, work: RowWork, produce: Produce) -> None:
        self._ranker = recipe.ranker
        self._row = row
        self._work = work
        self._outputs = work.outputs
        self._produce = produce

    async def text(self, stage: Stage, call: Call) -> str | None:
        if isinstance(stage, VerifyStage):
            output = await self._revised(stage, call)
        else:
            output = self._promoted(await self._best(stage, call, 0), stage)
        self._outputs.append(output)
        return output.text or None

    async def _best(self, stage: Stage, call: Call, attempt: int) -> Output:
        """The best match among one attempt's samples. Those that break a rule are passed over."""
        count = stage.settings.best_of
        candidates: dict[str, Output] = {}
        broken = []
        for number in range(attempt * count, (attempt + 1) * count):
            try:
                draft = await self._draft(stage, call.sampled(number))
                candidates.setdefault(draft.text or "", draft)
            except _BrokenRule as error:
                broken.append(error)
            except RowError as error:
                if not candidates:
                    raise
                self._work.fail_check(error)
                break
        if not candidates:
            raise broken[0]
        scores = dict.fromkeys(candidates, -1.0)
        try:
            for text in candidates if len(candidates) > 1 else ():
                assert self._ranker
                score = await self._draft(self._ranker, self._ranker.call_for(text, stage))
                scores[text] = float(score.text or -1)
        except RowError as error:
            self._work.fail_check(error)
        return candidates[max(scores, key=scores.__getitem__)]

    async def _revised(self, stage: VerifyStage, call: Call) -> Output:
        """The stage's output. The caption that it judges may be replaced on the way."""
        writer, position = stage.revises, call.position
        assert writer
        place = [at for at, one in enumerate(self._outputs) if one.stage == writer.name][position]
        first = _Checked(self._outputs[place], await self._draft(stage, call))
        revise = self._dropped if stage.settings.on_fail == "drop" else self._retried
        chosen, flags = await revise(stage, writer, position, first)
        if chosen.caption is not first.caption:
            # Drafts are only ever taken from after `place`, so it stays the caption's.
            self._outputs[place] = self._promoted(chosen.caption, writer)
            self._outputs.append(_as_draft(first.caption))
            self._row.earlier[writer][position] = chosen.caption.text
        check = self._promoted(chosen.check, stage)
        others = [one for one in check.flags if one not in (stage.flag, SENTENCE_DROPPED, RETRIED)]
        return replace(check, flags=(*others, *flags))

    async def _dropped(
        self, stage: VerifyStage, writer: Stage, position: int, first: _Checked
    ) -> tuple[_Checked, list[str]]:
        """A caption is never emptied, and never left in breach of its stage's quality rules."""
        caption, scores = first.caption, first.scores
        kept = [score is None or score >= stage.threshold for score in scores]
        flags = [stage.flag] if scores and (None in scores or not any(kept)) else []
        if scores and not any(kept):
            kept[max(range(len(scores)), key=lambda at: scores[at] or 0)] = True
        if all(kept):
            return first, flags
        text = only(caption.text or "", kept)
        call = list(writer.calls(self._row))[position]
        if writer.check_stored(Reply(text), (), call).fault:
            return first, [stage.flag]
        # No call has this fingerprint, so what is reused is always the whole reply.
        mark = digest(caption.fingerprint, SENTENCE_DROPPED)
        free = {"prompt_tokens": 0, "completion_tokens": 0, "finish_reason": None, "raw": None}
        shorter = replace(caption, text=text, fingerprint=mark, **free)
        return _Checked(shorter, first.check), [*flags, SENTENCE_DROPPED]

    async def _retried(
        self, stage: VerifyStage, writer: Stage, position: int, first: _Checked
    ) -> tuple[_Checked, list[str]]:
        """The first caption that passes, or else the one whose worst sentence scores highest."""

        def worst(one: _Checked) -> float:
            return min((score for score in one.scores if score is not None), default=1.0)

        best, flags = first, []
        for attempt in range(1, stage.settings.attempts):
            if worst(best) >= stage.threshold:
                break
            flags = [RETRIED]
            try:
                caption = await self._best(writer, list(writer.calls(self._row))[position], attempt)
                question = stage.call_for(caption.text or "", writer, position)
                check = await self._draft(stage, question)
            except _BrokenRule:
                continue
            except RowError as error:
                self._work.fail_check(error)
                break
            if None not in (new := _Checked(caption, check)).scores:
                best = max(best, new, key=worst)
        passes = None not in best.scores and worst(best) >= stage.threshold
        return best, flags if passes else [*flags, stage.flag]

    async def _draft(self, stage: Stage, call: Call) -> Output:
        outputs, count = self._outputs, len(self._outputs)
        try:
            await self._produce(stage, call, self._row)
        except RowError as error:
            if len(outputs) > count:
                raise _BrokenRule(error.reason, error.detail) from None
            raise
        finally:
            outputs[count:] = map(_as_draft, outputs[count:])
        return outputs[-1]

    def _promoted(self, draft: Output, stage: Stage) -> Output:
        """Takes it out of the drafts, and gives it its stage's name again."""
        self._outputs[:] = [one for one in self._outputs if one is not draft]
        return replace(draft, stage=stage.name, field=stage.field)


def _as_draft(output: Output) -> Output:
    return replace(output, stage=output.stage + DRAFT, field=output.field + DRAFT)
