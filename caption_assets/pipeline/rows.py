"""The pipeline's entry point for one row: load it, reuse what is paid for, and run the rest."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Self

from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.engines.base import Answer, Call, Notify, Question
from caption_assets.engines.verdict import Reply, Verdict
from caption_assets.errors import RowError
from caption_assets.host import host_name
from caption_assets.media.image.flags import PICTURE_FLAGS
from caption_assets.media.info import PictureInfo
from caption_assets.media.loader import MediaChanged, MediaLoader, RowMedia
from caption_assets.phases import end_phase
from caption_assets.pipeline.borrowing import Borrower
from caption_assets.pipeline.choosing import Chooser
from caption_assets.pipeline.conditions import Condition
from caption_assets.pipeline.edit_keeper import EditKeeper
from caption_assets.pipeline.look_ups import LookUps
from caption_assets.pipeline.options import Options
from caption_assets.pipeline.records import CHECK_FAILED, RowWork
from caption_assets.pipeline.stage_engines import NotLoaded
from caption_assets.sources.base import Row
from caption_assets.steps.base import NULL, Stage, StepInput
from caption_assets.steps.clips import with_frames
from caption_assets.store.chunks import Chunk
from caption_assets.store.keys import StoredRow, link_key, output_key
from caption_assets.store.records import AWAITS_REDO, Output, Record, content_hash
from caption_assets.store.reuse import CachedOutput, ReuseIndex, last_served, outputs_among
from caption_assets.store.snapshot import Snapshot

Ask = Callable[[Question], Awaitable[Answer]]

_NO_ANSWER = Answer(Verdict(flags=(NULL,)), None, "", None, "", 0, 0)
_digest = lru_cache(maxsize=256)(digest)


class RowPipeline:
    """Takes a row from its pictures to its record, for `run`, `try` and `import` alike.

    Use it from one event loop.
    """

    def __init__(
        self, snapshot: Snapshot, options: Options, reuse: ReuseIndex, notify: Notify
    ) -> None:
        self.edits = EditKeeper(snapshot)
        self._recipe = recipe = snapshot.recipe
        self._placeholders = set(snapshot.settings.placeholders)
        self._options = options
        self._notify = notify
        self._host = host_name()
        self._reuse = reuse
        self._loader = MediaLoader(snapshot.settings, notify, lambda: reuse.recent_urls)
        self._look_ups = LookUps(reuse.own, reuse.journal)
        self._borrower = Borrower(snapshot, reuse)
        self._last_in_line: dict[int, asyncio.Future[None]] = {}
        self._keep_originals = not all(stage.uses_engine for stage in recipe.stages)
        columns = snapshot.manifest.listing.columns
        self._conditions = {
            stage: Condition(stage.settings.when, recipe.names_before(stage, columns))
            for stage in recipe.stages
            if stage.settings.when
        }

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._loader.close()

    def start(
        self,
        row: Row,
        chunk: Chunk | None = None,
        prior: Record | None = None,
        on_held: Callable[[int, int, int], None] = lambda *_: None,
    ) -> RowWork:
        """The work takes over the row's pictures. `on_held` is `RowMedia`'s."""
        pictures, row.pictures = row.pictures, []
        keep = self._keep_originals
        media = RowMedia(pictures, self._loader, keep_originals=keep, on_held=on_held)
        return RowWork(row, chunk, prior, media, self._options.run_id, self._host)

    async def finish(self, work: RowWork, ask: Ask) -> Record:
        """Raises only for a fault of the whole job."""
        try:
            record = await self._through_stages(work, ask)
        except NotLoaded:
            return work.unfinished()
        except RowError as error:
            record = work.failed(error)
        finally:
            work.media.release()
        return await self.edits.applied(work.chunk, record) if work.chunk else record

    async def _through_stages(self, work: RowWork, ask: Ask) -> Record:
        work.take_metadata()
        if work.prior:
            work.redo = work.prior.redo
        if work.row.problem:
            raise work.row.problem
        if work.media.all_on_the_web and (seen := await self._last_served(work)):
            # If the download fails, this is still what the row's edit and captions describe.
            work.media.assume(seen)
        else:
            await work.media.fetch()
        try:
            return await self._walk(work, ask)
        except MediaChanged:
            work.outputs.clear()
            work.may_be_new, work.failed_check = True, None
            return await self._walk(work, ask)

    async def _last_served(self, work: RowWork) -> tuple[PictureInfo, ...] | None:
        """What the row's URLs served before, unless there is a reason to look again."""
        media = work.media
        rows = await self._look_ups.find(link_key(media.urls))
        seen = last_served([*rows, *_prior_row(work)], media.urls)
        trusted = seen and media.agrees_with_list(seen) and not self._has_placeholder(seen)
        return seen if trusted else None

    def _has_placeholder(self, pictures: Sequence[PictureInfo]) -> bool:
        return any(picture.sha256 in self._placeholders for picture in pictures)

    async def _walk(self, work: RowWork, ask: Ask) -> Record:
        if self._placeholders and self._has_placeholder(work.media.info):
            raise RowError("placeholder", "Its hash is listed under `placeholders`.")
        row = StepInput(
            work.row.key, work.row.metadata, {}, work.media, ask, work.row.zip_name, self._notify
        )
        for stage in self._recipe.stages:
            is_due = not self._conditions or await self._is_due(stage, row)
            # One call after another: the engine is kept full by other rows.
            texts = []
            for call in stage.calls(row) if is_due else ():
                texts.append(await self._outcome(work, stage, call, row))
            row.earlier[stage] = texts
        caption = self._recipe.caption_stage
        if not row.earlier[caption]:
            detail = f"A `when` kept the row from the stage '{caption.name}'."
            return work.record("skipped", RowError("when", detail))
        # The results table takes a record's last stage for its caption.
        work.outputs.sort(key=lambda output: output.stage == caption.name)
        return work.captioned()

    async def _outcome(self, work: RowWork, stage: Stage, call: Call, row: StepInput) -> str | None:
        """A judge that fails leaves a null score, so that checking a caption never loses it."""
        try:
            if stage.revises or stage.settings.best_of > 1:
                chooser = Chooser(self._recipe, row, work, partial(self._text, work))
                return await chooser.text(stage, call)
            return await self._text(work, stage, call, row)
        except RowError as error:
            if not (stage.is_judge and row.earlier.get(self._recipe.caption_stage)):
                raise
            work.fail_check(error)
        # No call has this fingerprint, so a later recipe asks again.
        null = _output(stage, call, _NO_ANSWER)
        work.outputs.append(replace(null, fingerprint=digest(call.fingerprint, CHECK_FAILED)))
        return None

    async def _is_due(self, stage: Stage, row: StepInput) -> bool:
        """A stage whose prompt needs one that was passed over is passed over too."""
        absent = {n for one, texts in row.earlier.items() if not texts for n in one.template_names}
        if absent.intersection(stage.names_read()):
            return False
        condition = self._conditions.get(stage)
        return condition is None or await condition.holds(row.key, row.values())

    async def _text(self, work: RowWork, stage: Stage, call: Call, row: StepInput) -> str | None:
        content, call = content_hash(work.media.info), with_frames(stage, call, row)
        marks = call.fingerprint, _failure_mark(stage, call)
        key = output_key(content, marks[0], call.prompt)
        detail = "The same picture and prompt broke this rule before."
        # Rows with the same picture take turns, so that only the first is paid for.
        ahead = self._last_in_line.get(key)
        turn = self._last_in_line[key] = asyncio.get_running_loop().create_future()
        try:
            if ahead:
                await asyncio.wait([ahead])
            rows = await self._look_ups.find(key, output_key(content, marks[1], call.prompt))
            rows += _prior_row(work)
            found = outputs_among(rows, content, marks, call.prompt) if rows else []
            if stage.uses_engine and work.may_be_new:
                work.may_be_new = False
                if self.edits.has_edits and not found:
                    await self.edits.carry_over(work)
            output = self._recall(work, stage, call, found)
            if output is None and self._reuse.lenders and not work.redo:
                output = await self._borrowed(work, stage, call, row)
            if output is None:
                answer = await _answer(stage, call, row)
                await end_phase()  # A row that is stopped here counts as still in flight.
                work.paid |= stage.uses_engine
                output, detail = _output(stage, call, answer), answer.verdict.detail
                # They are kept with the output, since a row that reuses it decodes nothing.
                if output.text is not None and (seen := work.media.flags):
                    output = replace(output, flags=_with_picture_flags(output.flags, seen))
                now = datetime.now(UTC)
                self._reuse.journal.remember(StoredRow(work.redo, now, work.media.info, (output,)))
            work.outputs.append(output)
        finally:
            turn.set_result(None)
            if self._last_in_line.get(key) is turn:
                del self._last_in_line[key]
        if output.text is None:
            raise RowError(output.flags[0], detail)
        return None if NULL in output.flags else output.text

    def _recall(
        self, work: RowWork, stage: Stage, call: Call, found: list[CachedOutput]
    ) -> Output | None:
        """An earlier output, judged again since rules are no part of its key; or else a failure."""
        if not found or found[0].redo < work.redo:
            return None
        # A `redo` holds for the picture, also after its file has been touched or renamed.
        work.redo = found[0].redo
        found = [cached for cached in found if AWAITS_REDO not in cached.output.flags]
        for cached in found:
            old = cached.output
            if old.text is None:
                continue
            if cached.recipe_id == self._recipe.id and old.stage == stage.name:
                return _adopted(work, stage, cached)  # It has passed these very rules.
            stored = Reply(old.raw or old.text, old.finish_reason)
            verdict = stage.check_stored(stored, old.flags, call)
            if not verdict.fault:
                return replace(
                    _adopted(work, stage, cached),
                    text=verdict.text,
                    raw=_raw(verdict),
                    flags=_with_picture_flags(verdict.flags, old.flags),
                )
        failure = next((cached for cached in found if cached.output.text is None), None)
        if failure is None or self._options.retry_failed:
            return None
        return _adopted(work, stage, failure)

    async def _borrowed(
        self, work: RowWork, stage: Stage, call: Call, row: StepInput
    ) -> Output | None:
        """A function's name says too little for another dataset's results of it to be taken."""
        offer = stage.uses_engine and await self._borrower.find(stage, call, row)
        if not offer:
            return None
        cached, verdict = offer
        retries = [flag for flag in cached.output.flags if flag.startswith("retried_")]
        return replace(
            _adopted(work, stage, cached),
            fingerprint=call.fingerprint,
            text=verdict.text,
            raw=_raw(verdict),
            flags=_with_picture_flags([*verdict.flags, *retries], cached.output.flags),
        )


def _prior_row(work: RowWork) -> list[StoredRow]:
    """The row's own record, which another host may have written since the index caught up."""
    prior = work.prior
    if prior is None or not prior.outputs:
        return []
    return [StoredRow(prior.redo, prior.time, prior.pictures, prior.outputs)]


async def _answer(stage: Stage, call: Call, row: StepInput) -> Answer:
    try:
        return await stage.run(call, row)
    except RowError as error:
        # A server may take fewer pictures in a request, or fewer tokens, than the tiles need.
        if not (stage.uses_engine and error.permanent and row.media.give_up_tiles()):
            raise
    return await stage.run(call, row)


def _with_picture_flags(flags: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    return (*flags, *sorted(PICTURE_FLAGS.intersection(others).difference(flags)))


def _adopted(work: RowWork, stage: Stage, cached: CachedOutput) -> Output:
    work.media.describe(cached.pictures)
    return replace(cached.output, stage=stage.name, field=stage.field)


def _output(stage: Stage, call: Call, answer: Answer) -> Output:
    verdict = answer.verdict
    return Output(
        stage=stage.name,
        field=stage.field,
        prompt=call.prompt,
        text=None if verdict.fault else verdict.text,
        raw=None if verdict.fault else _raw(verdict),
        flags=(verdict.fault,) if verdict.fault else verdict.flags,
        model=answer.model,
        revision=answer.revision,
        endpoint=answer.endpoint,
        fingerprint=_failure_mark(stage, call) if verdict.fault else call.fingerprint,
        finish_reason=answer.finish_reason,
        prompt_tokens=answer.prompt_tokens,
        completion_tokens=answer.completion_tokens,
    )


def _raw(verdict: Verdict) -> str | None:
    return verdict.raw if verdict.raw.strip() != verdict.text.strip() else None


def _failure_mark(stage: Stage, call: Call) -> str:
    """A failure is reused too, but only under the rules that made it one."""
    return _digest(call.fingerprint, stage.rules_fingerprint)
