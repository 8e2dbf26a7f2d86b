"""Taking in CaptionFlow's captions, as results of the dataset's present recipe."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from caption_assets.engines.base import Answer, Notify, Question
from caption_assets.engines.verdict import Reply
from caption_assets.errors import RowError, UsageError
from caption_assets.intake.reading import open_rows
from caption_assets.maintenance.importing.matching import Matching, our_name
from caption_assets.pipeline.options import Options
from caption_assets.pipeline.rows import RowPipeline
from caption_assets.sources.base import Row
from caption_assets.sources.folders import KIND as LOOSE
from caption_assets.store.change_token import note_change
from caption_assets.store.chunks import Chunk
from caption_assets.store.records import IMPORTED, Record
from caption_assets.store.reuse import ReuseIndex
from caption_assets.store.snapshot import Snapshot

_ROWS_AT_ONCE = 64


def import_captions(snapshot: Snapshot, path: Path, notify: Notify) -> Counter[str]:
    """What became of each of their rows: `imported`, or the reason why not."""
    if any(stage.is_judge or stage.settings.best_of > 1 for stage in snapshot.recipe.chat_stages):
        raise UsageError(
            "`import` calls no model, and this recipe's `verify` or `best_of` would. Import "
            "without them, then add them: the next run keeps the imported captions."
        )
    with closing(Matching(path, snapshot.recipe.chat_stages)) as theirs:
        for shard in snapshot.shards:
            with closing(open_rows(snapshot, shard)) as reader:
                wanted = [r for chunk in snapshot.chunks([shard]) for r in chunk.wanted().tolist()]
                # A table gives its URLs only as pictures; a tar's names need none read.
                for row in reader.read(wanted, pictures=shard.kind not in (LOOSE, "tar")):
                    if (name := our_name(shard, row)) is None:
                        break
                    theirs.add_ours(name, shard.id, row.index)
        asyncio.run(_take_in(snapshot, theirs, notify))
        return theirs.outcomes()


async def _take_in(snapshot: Snapshot, theirs: Matching, notify: Notify) -> None:
    with closing(ReuseIndex(snapshot)) as reuse:
        reuse.own.catch_up(notify)
        async with RowPipeline(snapshot, Options("import"), reuse, notify) as pipeline:
            for chunk in snapshot.chunks():
                if records := [one async for one in _records(snapshot, chunk, theirs, pipeline)]:
                    snapshot.results.seal(chunk, records)
                    note_change(snapshot.dataset.storage)


async def _records(
    snapshot: Snapshot, chunk: Chunk, theirs: Matching, pipeline: RowPipeline
) -> AsyncIterator[Record]:
    if not (matches := theirs.matches(chunk)):
        return
    priors = {record.row: record for record in snapshot.results.records(chunk)}
    stages = snapshot.recipe.chat_stages

    async def take(row: Row) -> Record | None:
        number, texts = matches[row.index]
        if [len(own) for own in texts] != [stage.output_count for stage in stages]:
            theirs.settle(number, "not_one_caption_for_each_prompt")
            return None
        by_stage = {stage.name: own for stage, own in zip(stages, texts, strict=True)}
        work = pipeline.start(row, chunk, priors.get(row.index))
        record = await pipeline.finish(work, partial(_their_answer, by_stage))
        is_taken = record.status == "captioned" and not record.detail
        theirs.settle(number, IMPORTED if is_taken else record.reason or "has_an_edit")
        return record if is_taken else None

    due = []
    for index, (number, _) in sorted(matches.items()):
        if index in priors and priors[index].status == "captioned":
            theirs.settle(number, "already_captioned")
        else:
            due.append(index)
    with closing(open_rows(snapshot, chunk.shard)) as reader:
        for start in range(0, len(due), _ROWS_AT_ONCE):
            rows = reader.read(due[start : start + _ROWS_AT_ONCE])
            for record in filter(None, await asyncio.gather(*map(take, rows))):
                yield record


async def _their_answer(texts: Mapping[str, Sequence[str]], question: Question) -> Answer:
    """Their caption stands in for the model's reply, and is then stored and reused like one."""
    stage, call = question.stage, question.call
    verdict = stage.judge(Reply(texts[stage.name][call.position]), call)
    if verdict.fault:
        raise RowError(verdict.fault)
    verdict = replace(verdict, flags=(*verdict.flags, IMPORTED))
    return Answer(verdict, None, "unknown", None, "captionflow", 0, 0)
