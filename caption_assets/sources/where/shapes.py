"""Metadata's values, which have no schema, as Arrow can hold them."""

import json
import re
from collections.abc import Hashable
from typing import Any

import pyarrow as pa

NUMERIC_TEXT = "numeric text"
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)


def shape_of(value: Any, *, nested: bool = False) -> Hashable:
    """Values of one shape make an Arrow array of the same type as each would alone."""
    if isinstance(value, str):
        return NUMERIC_TEXT if not nested and _NUMBER.fullmatch(value) else str
    if isinstance(value, list):
        return frozenset(shape_of(item, nested=True) for item in value)
    if isinstance(value, dict):
        return tuple((name, shape_of(item, nested=True)) for name, item in value.items()) or None
    if isinstance(value, int) and abs(value) >> 63:
        return NUMERIC_TEXT
    return None if value is None else type(value).__name__


def for_arrow(value: Any) -> Any:
    """The value as Arrow can hold it: huge integers, and the items of a mixed list, as text."""
    if isinstance(value, dict):
        return {name: for_arrow(item) for name, item in value.items()} or None
    if isinstance(value, list):
        items = [for_arrow(item) for item in value]
        try:
            pa.array(items)
        except pa.ArrowException:
            return [item if isinstance(item, str) else json.dumps(item) for item in items]
        return items
    return str(value) if isinstance(value, int) and abs(value) >> 63 else value
