"""What Parquet and Arrow files share: typed columns, and a cursor over groups of rows."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, BinaryIO, Literal, Protocol

import pyarrow as pa

from caption_assets.errors import SourceError
from caption_assets.sources.base import Row
from caption_assets.sources.tables.columns import Column
from caption_assets.sources.tables.rows import RowMaker

_ROWS_AT_ONCE = 64


class Groups(Protocol):
    """A file whose rows can be reached only from the start of a group."""

    starts: list[int]
    """Each group's first row, and then the number of rows."""

    def batches(self, group: int, pictures: bool) -> Iterator[pa.RecordBatch]: ...


class GroupReader:
    def __init__(self, name: str, stream: BinaryIO, groups: Groups, maker: RowMaker) -> None:
        self._name = name
        self._stream = stream
        self._groups = groups
        self._maker = maker
        self._open: tuple[int, bool] | None = None
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._batch: pa.RecordBatch = None
        self._start = self._end = 0

    def read(self, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        done = 0
        while done < len(rows):
            first = rows[done]
            with reporting_damage(self._name):
                self._advance_to(first, pictures)
                stop = bisect_left(rows, min(self._end, first + _ROWS_AT_ONCE), done)
                cells = cells_of(self._batch.slice(first - self._start, rows[stop - 1] - first + 1))
            for index in rows[done:stop]:
                yield self._maker.row(index, cells[index - first], pictures=pictures)
            done = stop

    def close(self) -> None:
        self._open, self._batches, self._batch = None, iter(()), None
        self._stream.close()

    def _advance_to(self, row: int, pictures: bool) -> None:
        starts = self._groups.starts
        if row >= starts[-1]:
            raise SourceError(f"{self._name} has fewer rows than when it was listed. Run again.")
        group = bisect_right(starts, row) - 1
        if self._open != (group, pictures) or row < self._start:
            self._batches = self._groups.batches(group, pictures)
            self._start = self._end = starts[group]
        # A read that fails leaves the batches spent, so the next one must open the group again.
        self._open = None
        while row >= self._end:
            self._batch = next(self._batches, None)
            if self._batch is None:
                raise pa.ArrowInvalid("a group has fewer rows than it declares")
            self._start, self._end = self._end, self._end + self._batch.num_rows
        self._open = (group, pictures)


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
    features = _features(schema)
    return [
        Column(
            field.name,
            _holds(field.type, features.get(field.name)),
            cache(partial(sample, field.name)),
            in_metadata=not has_binary(field.type),
        )
        for field in schema
    ]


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


def _features(schema: pa.Schema) -> dict[str, Any]:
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
