"""What Parquet, Arrow and Lance share: typed columns, and a cursor over groups of rows."""

import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from itertools import groupby
from typing import Any, BinaryIO, Literal, Protocol

import pyarrow as pa

from caption_assets.errors import SourceError
from caption_assets.sources.base import Row, Shard
from caption_assets.sources.formats import Context, SourceFile, Survey
from caption_assets.sources.tables.columns import Column, choose
from caption_assets.sources.tables.labels import Classes, class_names, classes_of, labelled
from caption_assets.sources.tables.rows import RowMaker
from caption_assets.sources.trees.base import expect, skip_to

_ROWS_AT_ONCE = 64

Wanted = Literal["pictures", "metadata"] | tuple[str, ...]
"""What a Row needs, with or without its pictures, or else some columns by name."""


class Groups(Protocol):
    """A file whose rows can be reached only from the start of a group."""

    starts: list[int]
    """Each group's first row, and then the number of rows."""

    def schema(self) -> pa.Schema: ...

    def sample(self, name: str) -> list[Any]:
        """Some of a column's first values that are not empty."""

    def batches(self, group: int, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """One group's rows, with at least the columns that are wanted."""

    def spans(self, group: int, wanted: Wanted) -> list[tuple[int, int]]:
        """The offsets and sizes of the bytes that `batches` reads for this group alone."""


class GroupReader:
    """A cursor over a Parquet, Arrow or Lance table, which gives Rows or typed columns."""

    def __init__(
        self, shard: Shard, stream: BinaryIO | None, groups: Groups, maker: RowMaker
    ) -> None:
        self._name = shard.path
        self._names_classes = "class_names" in shard.details
        self._stream = stream
        self._groups = groups
        self._maker = maker
        self._open: tuple[int, Wanted] | None = None
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._batch: pa.RecordBatch = None
        self._start = self._end = 0

    @cached_property
    def _classes(self) -> dict[str, Classes]:
        names = class_names(features_of(self._groups.schema())) if self._names_classes else {}
        return {column: classes_of(own) for column, own in names.items()}

    def read(self, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        wanted: Wanted = "pictures" if pictures else "metadata"
        with reporting_damage(self._name):
            self._announce(rows, wanted)
        done = 0
        while done < len(rows):
            first = rows[done]
            with reporting_damage(self._name):
                self._advance_to(first, wanted)
                stop = bisect_left(rows, min(self._end, first + _ROWS_AT_ONCE), done)
                cells = cells_of(self._batch.slice(first - self._start, rows[stop - 1] - first + 1))
                for column, classes in self._classes.items():
                    for row in cells:
                        row[column] = labelled(row.get(column), classes)
            for index in rows[done:stop]:
                yield self._maker.row(index, cells[index - first], pictures=pictures)
            done = stop

    def table(self, rows: Sequence[int], columns: Sequence[str] | None) -> pa.Table:
        """Those of the columns that the file has, in its own types, less the embedded pictures."""
        roles = self._maker.choice.pictures
        with reporting_damage(self._name):
            whole = self._groups.schema()
            fields = {
                field.name: field
                for field in whole
                if (columns is None or field.name in columns)
                and roles.get(field.name) not in ("bytes", "base64")
            }
            self._announce(rows, tuple(fields))
            pieces, done = [], 0
            while done < len(rows):
                self._advance_to(rows[done], tuple(fields))
                stop = bisect_left(rows, self._end, done)
                places = {name: place for place, name in enumerate(self._batch.schema.names)}
                batch = self._batch.select([places[name] for name in fields])
                pieces.append(_taken(batch, [row - self._start for row in rows[done:stop]]))
                done = stop
            schema = pa.schema(fields.values(), whole.metadata)
            return pa.Table.from_batches(pieces, schema)

    def close(self) -> None:
        self._open, self._batches, self._batch = None, iter(()), None
        if self._stream:
            self._stream.close()

    def _announce(self, rows: Sequence[int], wanted: Wanted) -> None:
        """Have a remote file fetch the groups that hold these rows, ahead of the reading."""
        starts = self._groups.starts
        last_rows = {bisect_right(starts, row) - 1: row for row in rows if row < starts[-1]}
        spans, needed = [], 0
        for group, last in last_rows.items():
            own = self._groups.spans(group, wanted)
            if self._open != (group, wanted):
                spans += own
            # A group is read from its start, and only as far as its last wanted row.
            share = (last + 1 - starts[group]) / (starts[group + 1] - starts[group])
            needed += math.ceil(share * sum(size for _, size in own))
        expect(self._stream, spans, needed)

    def _advance_to(self, row: int, wanted: Wanted) -> None:
        starts = self._groups.starts
        if row >= starts[-1]:
            raise SourceError(f"{self._name} has fewer rows than when it was listed. Run again.")
        group = bisect_right(starts, row) - 1
        if self._open != (group, wanted) or row < self._start:
            skip_to(self._stream, min(self._groups.spans(group, wanted), default=(0, 0))[0])
            self._batches = self._groups.batches(group, wanted)
            self._start = self._end = starts[group]
        # A read that fails leaves the batches spent, so the next one must open the group again.
        self._open = None
        while row >= self._end:
            self._batch = next(self._batches, None)
            if self._batch is None:
                raise pa.ArrowInvalid("a group has fewer rows than it declares")
            self._start, self._end = self._end, self._end + self._batch.num_rows
        self._open = (group, wanted)


def _taken(batch: pa.RecordBatch, rows: list[int]) -> pa.RecordBatch:
    """A copy of some rows. A slice would keep an Arrow batch's pictures in memory."""
    # `take` has no kernel for some types, such as string views, so runs of rows are joined.
    runs = (list(run) for _, run in groupby(enumerate(rows), lambda pair: pair[1] - pair[0]))
    return pa.concat_batches([batch.slice(run[0][1], len(run)) for run in runs])


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise SourceError(
            f"{name} is damaged or cut short ({cause}). Fetch or write it again, or leave it out."
        ) from error


def cells_of(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    names, columns = batch.schema.names, [values_of(column) for column in batch.columns]
    if not columns:
        return [{} for _ in range(batch.num_rows)]
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def values_of(array: pa.Array) -> list[Any]:
    # Python's times stop at microseconds.
    if pa.types.is_timestamp(array.type) and array.type.unit == "ns":
        array = array.cast(pa.timestamp("us", array.type.tz), safe=False)
    if pa.types.is_map(array.type):
        return [None if pairs is None else dict(pairs) for pairs in array.to_pylist()]
    try:
        return list(array.to_pylist())
    except (ValueError, OverflowError):
        return [_value_of(scalar) for scalar in array]


def _value_of(scalar: pa.Scalar) -> Any:
    """One bad cell, such as a date in the year 50,000, must not cost its neighbours."""
    try:
        return scalar.as_py()
    except UnicodeDecodeError as error:
        is_text = _is_text(scalar.type)
        return error.object.decode(errors="replace") if is_text else None
    except (ValueError, OverflowError):
        return None


def columns_of(schema: pa.Schema, sample: Callable[[str], list[Any]]) -> list[Column]:
    features = features_of(schema)
    return [
        Column(
            field.name,
            _holds(field.type, features.get(field.name)),
            cache(partial(sample, field.name)),
            in_metadata=not has_binary(field.type),
        )
        for field in schema
    ]


def survey_table(
    context: Context, file: SourceFile, groups: Groups, index: str | None = None, **details: Any
) -> Survey:
    schema, rows = groups.schema(), groups.starts[-1]
    choice = choose(context, file, columns_of(schema, groups.sample), empty=not rows)
    # Whether prompts get classes' names is stored, so that a listed shard's prompts never change.
    if context.settings.class_names is not False and class_names(features_of(schema)):
        details["class_names"] = True
    return choice.survey(rows, index, **details)


def has_binary(type: pa.DataType) -> bool:
    if isinstance(type, pa.UuidType):
        return False
    type = _item_type(type)
    children = (type.field(number).type for number in range(type.num_fields))
    return _is_binary(type) or any(map(has_binary, children))


def _holds(type: pa.DataType, feature: Any) -> Literal["pictures", "binary", "text", "other"]:
    type = _item_type(type)
    if pa.types.is_struct(type) and {"bytes", "path"} & set(type.names):
        # Audio, video and PDFs are stored in the same struct as pictures.
        if feature is None:
            return "binary"
        return "pictures" if '"Image"' in json.dumps(feature) else "binary"
    if _is_binary(type):
        return "binary"
    return "text" if _is_text(type) or pa.types.is_null(type) else "other"


def features_of(schema: pa.Schema) -> dict[str, Any]:
    """The column types that Hugging Face's `datasets` notes in the files that it writes."""
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _item_type(type: pa.DataType) -> pa.DataType:
    if isinstance(type, pa.BaseExtensionType):
        return _item_type(type.storage_type)
    return _item_type(type.value_type) if hasattr(type, "value_type") else type


def _is_binary(type: pa.DataType) -> bool:
    plain = type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return plain or bool(pa.types.is_fixed_size_binary(type))


def _is_text(type: pa.DataType) -> bool:
    return type in (pa.string(), pa.large_string(), pa.string_view())
