"""The columns that rows can be sorted and filtered by. Each gives one number or text for a row."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from string import ascii_letters, digits
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from caption_assets.errors import UsageError
from caption_assets.review.scores import caption_judges, doubtful_sentences
from caption_assets.steps.base import Stage
from caption_assets.steps.column_types import TEXT
from caption_assets.steps.judges.match import MatchStage
from caption_assets.steps.judges.verify import VerifyStage
from caption_assets.steps.text import count_words
from caption_assets.store import sql
from caption_assets.store.chunks import Rows
from caption_assets.store.edits import EditState
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import ChunkTable

_BETWEEN_WORDS = b" ,\t\n\v\f\r\x1c\x1d\x1e\x1f"
_TO_SPACES = bytes.maketrans(_BETWEEN_WORDS, b" " * len(_BETWEEN_WORDS))
_SIGNS = bytes(set(range(128)) - set(f"{ascii_letters}{digits}_".encode() + _BETWEEN_WORDS))


@dataclass(frozen=True)
class ReviewColumn:
    """A name, and how to read its values from a chunk's table."""

    name: str
    read: Callable[[ChunkTable], pa.Array]
    fields: tuple[str, ...] = ()
    """What it needs of the records, besides the captions."""
    is_number: bool = True
    worst: str = ""
    """For a measure of quality, which end is the bad one: `low` or `high`."""
    judges_caption: bool = False

    def values(self, table: ChunkTable, edits: EditState) -> pa.Array:
        """A score of the model's text has no value on a row that a person has rewritten."""
        values = self.read(table).cast(pa.float64() if self.is_number else pa.string())
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        if self.judges_caption and table.edits:
            rewritten = np.zeros(len(values), bool)
            rewritten[[at for at in table.edits if edits.is_rewritten(table.contents[at])]] = True
            values = pc.if_else(rewritten, None, values)
        return values


def columns_of(snapshot: Snapshot) -> dict[str, ReviewColumn]:
    """Stages first, then ours, then the source's. A name that is taken gets `source_`."""
    found: dict[str, ReviewColumn] = {}
    for stage in snapshot.recipe.stages:
        if not (stage is snapshot.recipe.caption_stage and stage.schema == TEXT):
            found |= {one.name: one for one in _stage_columns(stage, snapshot)}
    for one in (*(_MEASURED if snapshot.is_measured else ()), *_OURS):
        found.setdefault(one.name, one)
    for own in snapshot.manifest.listing.columns:
        name = f"source_{own}" if own in found else own
        found.setdefault(
            name, ReviewColumn(name, partial(_source, own), ("metadata",), is_number=False)
        )
    return found


def column_named(snapshot: Snapshot, name: str) -> ReviewColumn:
    columns = columns_of(snapshot)
    if name not in columns:
        raise UsageError(f"There is no column '{name}'. Choose from: {', '.join(columns)}.")
    return columns[name]


def word_counts(texts: pa.Array) -> pa.Array:
    """`count_words` of each text. ASCII is counted as bytes, which is several times quicker."""

    def count(text: bytes | None) -> int | None:
        if text is None or not text.isascii():
            return None if text is None else count_words(text.decode())
        return len(text.translate(_TO_SPACES, _SIGNS).split())

    return pa.array(map(count, texts.cast(pa.binary()).to_pylist()), pa.int64())


def firsts(lists: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Each list's first item, or null for an empty one."""
    lists = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    offsets = lists.offsets.to_numpy()
    return lists.values.take(pa.array(offsets[:-1], mask=offsets[:-1] == offsets[1:]))


def _stage_columns(stage: Stage, snapshot: Snapshot) -> Iterator[ReviewColumn]:
    column = partial(ReviewColumn, judges_caption=stage in caption_judges(snapshot))
    one_value = stage.column_type.value_type if stage.output_count > 1 else stage.column_type
    if isinstance(stage, VerifyStage):
        yield column(stage.field, partial(_unverified, stage), worst="high")
    elif isinstance(stage, MatchStage):
        yield column(stage.field, partial(_lowest, stage), worst="low")
    elif _is_number(one_value):
        yield column(stage.field, partial(_numbers, stage))
    elif pa.types.is_struct(one_value):
        for part in one_value:
            is_number = _is_number(part.type)
            read = partial(_parsed, stage, partial(_part, part.name, is_number))
            yield column(f"{stage.field}.{part.name}", read, is_number=is_number)
    elif stage.schema != TEXT and pa.types.is_string(one_value):
        yield column(stage.field, partial(_parsed, stage, _as_text), is_number=False)
    else:
        yield column(stage.field, partial(_texts, stage), is_number=False)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _outputs(stage: Stage, table: ChunkTable) -> tuple[Rows, pa.Array]:
    """The stage's texts for the captioned rows, and the position of each one's row."""
    outputs = table.records["outputs"].combine_chunks()
    flat, owners = outputs.flatten(), pc.list_parent_indices(outputs).to_numpy()
    is_done = pc.equal(table.records["status"], "captioned").to_numpy()
    own = np.flatnonzero(
        pc.equal(flat.field("stage"), stage.name).to_numpy(False) & is_done[owners]
    )
    texts = flat.field("text").take(own)
    has_text = pc.binary_length(texts).fill_null(0).to_numpy() > 0
    return owners[own][has_text], texts.filter(has_text)


def _texts(stage: Stage, table: ChunkTable) -> pa.Array:
    """The stage's first output for each row."""
    owners, texts = _outputs(stage, table)
    places = np.full(len(table.records), -1)
    places[owners[::-1]] = np.arange(len(owners))[::-1]
    return texts.take(pa.array(places, mask=places < 0))


def _lowest(stage: MatchStage, table: ChunkTable) -> pa.Array:
    """A row with several captions is as bad as the worst of them."""
    owners, texts = _outputs(stage, table)
    scores = np.full(len(table.records), np.nan)
    np.fmin.at(scores, owners, texts.cast(pa.float64()).to_numpy())
    return pa.array(scores, mask=np.isnan(scores))


def _unverified(stage: VerifyStage, table: ChunkTable) -> pa.Array:
    owners, texts = _outputs(stage, table)
    verdicts = map(msgspec.json.decode, texts.to_pylist())
    counts = [len(doubtful_sentences(stage, one)) for one in verdicts]
    rows = len(table.records)
    return pa.array(np.bincount(owners, counts, rows), mask=np.bincount(owners, None, rows) == 0)


def _numbers(stage: Stage, table: ChunkTable) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return _texts(stage, table).cast(pa.float64())
    return _parsed(stage, _as_number, table)


def _parsed(stage: Stage, pick: Callable[[Any], Any], table: ChunkTable) -> pa.Array:
    def value(text: str | None) -> Any:
        try:
            return pick(msgspec.json.decode(text)) if text else None
        except msgspec.DecodeError:
            return None

    return pa.array(list(map(value, _texts(stage, table).to_pylist())))


def _part(name: str, is_number: bool, whole: Any) -> Any:
    value = whole.get(name) if isinstance(whole, Mapping) else None
    return _as_number(value) if is_number else _as_text(value)


def _as_number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e308 else None


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def _source(name: str, table: ChunkTable) -> pa.Array:
    pointer = "/" + name.replace("~", "~0").replace("/", "~1")
    query = "SELECT try(json_extract_string(metadata, $pointer)) FROM records"
    found = sql.query(query, {"pointer": pointer}, records=table.records.select(["metadata"]))
    return pa.array([value for (value,) in found], pa.string())


def _picture(name: str, table: ChunkTable) -> pa.Array:
    return pc.struct_field(firsts(table.records["pictures"]), name)


_MEASURED = [
    ReviewColumn("sharpness", lambda table: table.measures["sharpness"], worst="low"),
    ReviewColumn("duplicate_of", lambda table: table.measures["duplicate_of"], is_number=False),
]
_OURS = [
    ReviewColumn("words", lambda table: word_counts(firsts(table.captions))),
    ReviewColumn("characters", lambda table: pc.utf8_length(firsts(table.captions))),
    ReviewColumn("flags", lambda table: pc.list_value_length(table.records["flags"]), worst="high"),
    ReviewColumn("key", lambda table: table.records["key"], ("key",), is_number=False),
    ReviewColumn("caption", lambda table: firsts(table.captions), is_number=False),
    *(
        ReviewColumn(name, partial(_picture, name), ("pictures",))
        for name in ("width", "height", "bytes")
    ),
]
