"""Rows as people and exports see them: the winning record, with a person's edit laid over it."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from caption_assets.store.chunks import Chunk
from caption_assets.store.edits import load_edits
from caption_assets.store.records import Record, content_hash, from_table
from caption_assets.store.revision import Revision


@dataclass(frozen=True, slots=True)
class Entry:
    chunk: Chunk
    record: Record
    edit: str | None

    @property
    def job_id(self) -> str:
        return self.chunk.job_id(self.record.row)

    @property
    def outputs(self) -> dict[str, list[str]]:
        """What the models wrote: each stage's field, with one text for each prompt."""
        fields: dict[str, list[str]] = {}
        for output in self.record.outputs:
            if output.text is not None:
                fields.setdefault(output.field, []).append(output.text)
        return fields

    @property
    def captions(self) -> list[str]:
        """The last stage's, unless a person has written one. A row that is not done has none."""
        if self.record.status != "captioned":
            return []
        return [self.edit] if self.edit is not None else [[], *self.outputs.values()][-1]

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self.record.metadata))


def entries(revision: Revision, chunks: Iterable[Chunk] | None = None) -> Iterator[Entry]:
    """Every row that has a record, of any status, in source order and one chunk at a time."""
    edits = load_edits(revision.dataset.storage)
    for chunk, files in revision.stored(chunks):
        table = revision.results.table(chunk, files=files)
        for start in range(0, len(table), 1000):
            for record in from_table(table[start : start + 1000]):
                edit = edits.get(content_hash(record.pictures)) if edits else None
                yield Entry(chunk, record, edit)
