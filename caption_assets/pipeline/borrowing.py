"""Reuses what the store's other datasets, and `try`, have paid for."""

import asyncio
from collections.abc import AsyncIterator

from caption_assets.engines.base import Call
from caption_assets.engines.verdict import Reply, Verdict
from caption_assets.media.image import PREPARATION
from caption_assets.pipeline.look_ups import LookUps
from caption_assets.pipeline.model_pins import ModelPins
from caption_assets.steps.base import Stage, StepInput
from caption_assets.steps.clips import with_frames
from caption_assets.store.key_index import KeyIndex
from caption_assets.store.keys import output_key
from caption_assets.store.lenders import Lender
from caption_assets.store.records import AWAITS_REDO, IMPORTED, content_hash
from caption_assets.store.reuse import CachedOutput, ReuseIndex, outputs_among
from caption_assets.store.snapshot import Snapshot


class Borrower:
    """A dataset keeps its own captions through upgrades. It takes another's only if that is what
    it could get today: from its model, of the picture as we prepare it, and passing every rule."""

    def __init__(self, snapshot: Snapshot, reuse: ReuseIndex) -> None:
        self._reuse = reuse
        self._pictures = snapshot.settings.pictures
        self._pins = ModelPins(snapshot, lambda _: None)
        self._look_ups: dict[KeyIndex, LookUps] = {}

    async def find(
        self, stage: Stage, call: Call, row: StepInput
    ) -> tuple[CachedOutput, Verdict] | None:
        offers = [offer async for offer in self._offers(stage, call, row)]
        # What a `redo` has discarded in one dataset may live on in others that had reused it.
        offers = [offer for offer in offers if offer[1].redo] or offers
        for lender, cached in sorted(offers, key=lambda offer: offer[1].time, reverse=True):
            old = cached.output
            if old.text is None or AWAITS_REDO in old.flags or IMPORTED in old.flags:
                continue
            verdict = stage.judge(Reply(old.raw or old.text, old.finish_reason), call)
            if verdict.fault or not await self._is_prepared_alike(lender, stage, row):
                continue
            if await self._pins.admits(stage, old):
                return cached, verdict
        return None

    async def _offers(
        self, stage: Stage, call: Call, row: StepInput
    ) -> AsyncIterator[tuple[Lender, CachedOutput]]:
        content = content_hash(row.media.info)
        for lender in self._reuse.lenders:
            for twin in lender.twins.get(stage.name, ()):
                theirs = call
                if twin.fingerprint != stage.fingerprint:
                    theirs = list(twin.calls(row))[call.position].sampled(call.sample)
                    theirs = with_frames(twin, theirs, row)
                key = output_key(content, theirs.fingerprint, call.prompt)
                if lender.index.may_hold(key):
                    if lender.index not in self._look_ups:
                        self._look_ups[lender.index] = LookUps(lender.index)
                    rows = await self._look_ups[lender.index].find(key)
                    for cached in outputs_among(rows, content, [theirs.fingerprint], call.prompt):
                        yield lender, cached

    async def _is_prepared_alike(self, lender: Lender, stage: Stage, row: StepInput) -> bool:
        if lender.preparation == PREPARATION or stage.settings.text_only or row.media.is_clip:
            return True
        from caption_assets.media.image.versions import is_prepared_alike

        files = await row.media.originals()
        alike = (is_prepared_alike(data, self._pictures, lender.preparation) for data in files)
        return bool(files) and await asyncio.to_thread(all, alike)
