"""The answers to a page's questions about rows: a page of them, and their commonest words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from caption_assets.errors import UsageError
from caption_assets.review.columns import ReviewColumn, columns_of
from caption_assets.review.duplicates import DuplicateGroups
from caption_assets.review.gallery.catalogue import Catalogue
from caption_assets.review.gallery.comparing import counterparts
from caption_assets.review.gallery.listing import MatchList
from caption_assets.review.gallery.rows import RowName, described, outcome
from caption_assets.review.gallery.search import Filters, Shaping
from caption_assets.review.gallery.trainer import ExportPreview
from caption_assets.review.phrases import common_phrases
from caption_assets.review.scores import (
    caption_flags,
    caption_judges,
    doubtful_sentences,
    readable_outputs,
)
from caption_assets.review.tags import tags_in
from caption_assets.sources import folders
from caption_assets.steps.judges.verify import VerifyStage
from caption_assets.store.records import content_hash
from caption_assets.store.sidecars import one_line
from caption_assets.store.table import ChunkTable, Entry

_IN_VIEW = ("flags", "key", "caption")
"""Columns whose values a card shows anyway."""
_TERMS = 40
_SAMPLED_ROWS, _SAMPLED_CHUNKS = 1000, 20
_LEAST_SHARE = 0.02


class Describer:
    """Tells the page all that it shows of a row, for one request."""

    def __init__(self, catalogue: Catalogue, filters: Filters, shaping: Shaping) -> None:
        self._catalogue = catalogue
        self._now = now = catalogue.now()
        self.preview = ExportPreview(now, shaping)
        self._groups = DuplicateGroups(now.snapshot) if filters.show == "duplicates" else None
        asked = {filters.sort, *(c.column.name for c in filters.query(now.snapshot).conditions)}
        asked |= {"sharpness", "width", "height"} if self._groups else set()
        self._columns = [
            column
            for name, column in columns_of(now.snapshot).items()
            if (name in asked or (column.worst and name != "sharpness")) and name not in _IN_VIEW
        ]
        judges = caption_judges(now.snapshot)
        self._verifiers = {one.name: one for one in judges if isinstance(one, VerifyStage)}
        self._scores_flags = caption_flags(now.snapshot)

    def rows(
        self, places: Sequence[tuple[str, int]], compare: str = ""
    ) -> tuple[list[Entry], list[dict[str, Any]]]:
        """The entries in source order, and their descriptions in the order of `places`.

        `compare` is the id of another recipe, whose results for the same pictures are added.
        """
        catalogue = self._catalogue
        tables = catalogue.tables(self._now, catalogue.grouped(places))
        found = [pair for table in tables for pair in self._described(table)]
        entries = [entry for entry, _ in found]
        if compare:
            if compare not in catalogue.others:
                raise UsageError("The dataset has no results of that recipe. Choose another.")
            others = counterparts(catalogue.others[compare], catalogue.snapshot, entries)
            for (_, row), other in zip(found, others, strict=True):
                row["other"] = other and outcome(other)
        by_place = {RowName.of(entry)[:2]: row for entry, row in found}
        return entries, [by_place[place] for place in places if place in by_place]

    def one(self, entry: Entry) -> dict[str, Any]:
        return self.rows([(entry.record.shard, entry.record.row)])[1][0]

    def _described(self, table: ChunkTable) -> Iterator[tuple[Entry, dict[str, Any]]]:
        edits = self._now.edits
        values = [(column, column.read(table).to_pylist()) for column in self._columns]
        groups = self._groups.labels(table)[0] if self._groups else None
        for at, entry in enumerate(table.entries()):
            content, row = content_hash(entry.record.pictures), described(entry)
            is_rewritten = edits.is_rewritten(content)
            # The scores themselves are shown in their place.
            row["flags"] = [flag for flag in row["flags"] if flag not in self._scores_flags]
            shown = ((column, own[at]) for column, own in values if own[at] is not None)
            row |= {
                "values": [
                    _value(*one, entry) for one in shown if not _hides(one[0], is_rewritten)
                ],
                "outputs": self._outputs(entry),
                "doubts": [] if is_rewritten else list(self._doubts(entry)),
                "reviewed": edits.is_reviewed(content, entry.stored_captions),
                "left_out": self._now.left_out.has(entry.record),
                "sidecar": self._sidecar(entry),
                "exported": self.preview.of(entry),
                "group": groups and str(groups[at]),
            }
            yield entry, row

    def _outputs(self, entry: Entry) -> list[dict[str, Any]]:
        """Only a chat stage's `prompt` is words: others hold a digest."""
        stages = self._now.snapshot.recipe.stages
        silent = {stage.name for stage in stages if stage.settings.step_kind != "chat"}
        return [
            {"field": one.field, "model": one.model, "text": one.text}
            | {"prompt": None if one.stage in silent else one.prompt}
            for one in readable_outputs(stages, entry.record)
        ]

    def _doubts(self, entry: Entry) -> Iterator[dict[str, Any]]:
        for output in entry.record.outputs if entry.model_captions else ():
            if output.text and (stage := self._verifiers.get(output.stage)):
                for one in doubtful_sentences(stage, msgspec.json.decode(output.text)):
                    yield {**one, "sentence": entry.replacements.apply(one["sentence"])}

    def _sidecar(self, entry: Entry) -> dict[str, Any] | None:
        """A person's own file. It is `settled` once it was taken, or set aside."""
        record, sidecars = entry.record, self._catalogue.sidecars
        is_loose = entry.chunk.shard.kind == folders.KIND
        whole = sidecars.text_of(record) if is_loose else entry.metadata.get("txt")
        if not (isinstance(whole, str) and whole.strip() and record.pictures):
            return None
        text = (sidecars.without_trigger_words(record, whole) if is_loose else whole).strip()
        edits, content = self._now.edits, content_hash(record.pictures)
        is_settled = (
            one_line(text) in map(one_line, entry.captions)
            or (entry.edit is not None and (content, one_line(text)) in edits.replaced)
            or edits.has_dismissed(content, whole)
        )
        return {"text": text, "whole": whole, "settled": is_settled}


def _hides(column: ReviewColumn, is_rewritten: bool) -> bool:
    return column.judges_caption and is_rewritten


def _value(column: ReviewColumn, value: Any, entry: Entry) -> dict[str, Any]:
    return {
        "name": column.name,
        "value": value[:200] if isinstance(value, str) else value,
        "before_edit": column.judges_caption and entry.edit is not None,
    }


def terms(catalogue: Catalogue, listing: MatchList) -> dict[str, Any]:
    """The commonest tags and phrases of the matches, or of a sample from all over them."""
    parts = listing.by_chunk()
    if listing.total > _SAMPLED_ROWS:
        parts = parts[:: -(-len(parts) // _SAMPLED_CHUNKS)]
        step = -(-sum(len(rows) for _, rows in parts) // _SAMPLED_ROWS)
        parts = [(chunk, rows[::step]) for chunk, rows in parts]
    tables = catalogue.tables(catalogue.now(), parts)
    rows = [texts for table in tables for texts in table.captions.to_pylist()]
    tags = Counter(tag for texts in rows for tag in set[str]().union(*map(tags_in, texts)))
    phrases = common_phrases([" . ".join(texts) for texts in rows if texts], _LEAST_SHARE)
    common = sorted(tags.items(), key=lambda one: (-one[1], one[0]))[:_TERMS]
    return {
        "tags": [one for one in common if one[1] > 1],
        "phrases": [one for one in phrases if one[1] > tags[one[0]]][:_TERMS],
        "rows": len(rows),
        "sampled": len(rows) < listing.total or not listing.is_finished,
    }
