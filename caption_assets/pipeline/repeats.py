"""Notices one long sentence that comes back for many different pictures, as from a stuck server."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from caption_assets.steps.column_types import TEXT
from caption_assets.steps.plan import Recipe
from caption_assets.steps.text import count_words
from caption_assets.store.chunks import Chunk
from caption_assets.store.records import Record, content_hash, from_table
from caption_assets.store.results import Results

REPEATED = "repeated_caption"
LEAST_PICTURES = 5
_LEAST_WORDS = 8
_TEXTS_KEPT = 100
_ROWS_KEPT = 100
"""For each text. Only a short text, or copies of a few pictures, can fill this."""

Place = tuple[Chunk, int]
"""A row, by its chunk and its index."""


class RepeatWatch:
    """Counts repeats among the latest texts only, so its memory does not grow with the dataset."""

    def __init__(self, recipe: Recipe) -> None:
        # JSON from a small schema, and answers to equal texts, are rightly often equal.
        self._stages = {
            stage.name
            for stage in recipe.chat_stages
            if stage.schema == TEXT and not stage.settings.text_only
        }
        self._seen: OrderedDict[str, list[tuple[str, Place]] | None] = OrderedDict()
        """Each text's pictures and rows so far, or None once it is known to repeat."""

    def see(self, chunk: Chunk, record: Record) -> tuple[Record, list[Place]]:
        """The record, flagged if it repeats, and the earlier rows that turn out to repeat too."""
        earlier: list[Place] = []
        for output in record.outputs:
            if not (text := output.text) or output.stage not in self._stages:
                continue
            rows = self._seen.setdefault(text, [])
            self._seen.move_to_end(text)
            if len(self._seen) > _TEXTS_KEPT:
                self._seen.popitem(last=False)
            if rows is not None:
                content = content_hash(record.pictures)
                if not _repeats(text, content, rows):
                    rows.append((content, (chunk, record.row)))
                    del rows[:-_ROWS_KEPT]
                    continue
                earlier += [place for _, place in rows]
                self._seen[text] = None
            record = _flagged(record)
        return record, earlier


def _repeats(text: str, content: str, rows: list[tuple[str, Place]]) -> bool:
    if len(rows) + 1 < LEAST_PICTURES or count_words(text) < _LEAST_WORDS:
        return False
    return len({content, *(seen for seen, _ in rows)}) >= LEAST_PICTURES


def flag_stored(results: Results, places: Iterable[Place]) -> None:
    """Flag rows whose records are in the store already."""
    import pyarrow as pa
    import pyarrow.compute as pc

    by_chunk = defaultdict(list)
    for chunk, row in places:
        by_chunk[chunk].append(row)
    for chunk, rows in by_chunk.items():
        table = results.table(chunk)
        records = from_table(table.filter(pc.is_in(table["row"], pa.array(rows, pa.int64()))))
        if due := [r for r in records if r.status == "captioned" and REPEATED not in r.flags]:
            results.commit([replace(_flagged(r), generation=r.generation + 1) for r in due])


def _flagged(record: Record) -> Record:
    return replace(record, flags=tuple(sorted({*record.flags, REPEATED})))
