"""`--where`: one DuckDB expression that chooses rows by their metadata and key.

Metadata has no schema: a CSV holds numbers as text, and a JSON column may hold anything. So rows
are grouped by the shape of their own values, and the expression is fitted with casts for each
shape. No row's outcome depends on its neighbours.

Typing the columns would not be enough. Text that the expression computes, as in
`(meta->>'score') > 5.5`, must be read as a number too, and one column can need two readings, as in
`x = 'n/a' OR x > 5`. DuckDB 2.0 has no means of its own for this. Its implicit casts, and its JSON
type, take the literal's type, so that '5.4' = 5, and '10' > 5.5 is null. A VARIANT is ranked by
its type first, so that 'junk' > 5.5. A macro cannot overload a comparison.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import duckdb

from caption_assets.errors import UsageError
from caption_assets.sources.base import Row
from caption_assets.sources.where.casts import Fitter
from caption_assets.sources.where.shapes import shape_of
from caption_assets.sources.where.sql import NULL, Sql
from caption_assets.sources.where.syntax import Node, mapped, names_in

_BATCH_ROWS = 8192
_MOST_SHAPES_KEPT = 4096
_REFUSED = {"SUBQUERY": "a subquery", "WINDOW": "a window", "STAR": "*", "PARAMETER": "a parameter"}


def check_where(expression: str, columns: Sequence[str]) -> None:
    """Raises UsageError unless `expression` is one condition over `columns` and `key`."""
    _Filter(expression, columns).close()


def chosen(
    expression: str, columns: Sequence[str], rows: Iterable[Row]
) -> Iterator[tuple[int, bool]]:
    """Each row's index and whether the expression is true of it, in the order given."""
    with closing(_Filter(expression, columns)) as where:
        values = ((row.index, where.values_of(row)) for row in rows)
        while batch := list(islice(values, _BATCH_ROWS)):
            outcomes = where.outcomes([cells for _, cells in batch])
            yield from zip((index for index, _ in batch), outcomes, strict=True)


class _Filter:
    """A checked expression, which judges batches of rows."""

    def __init__(self, expression: str, columns: Sequence[str]) -> None:
        self._columns = list(dict.fromkeys([*columns, "key"]))
        self._has_own_key = "key" in columns
        self._used: list[str] = []
        self._condition = lru_cache(_MOST_SHAPES_KEPT)(self._fitted_for)
        self._sql = Sql()
        try:
            self._tree = self._resolved(self._sql.parse(expression), frozenset())
            self._check()
        except (ValueError, RecursionError, duckdb.Error) as error:
            self.close()
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            cause = re.sub(r"^\w[\w ]* Error: ", "", cause.partition("\n")[0]).rstrip(".!")
            raise UsageError(
                f"Cannot choose rows by {expression[:200]!r}: {cause}. "
                f"The columns: {', '.join(map(_spelt, self._columns))}."
            ) from None

    def close(self) -> None:
        self._sql.connection.close()

    def values_of(self, row: Row) -> list[Any]:
        return [
            row.key if name == "key" and not self._has_own_key else row.metadata.get(name)
            for name in self._used
        ]

    def outcomes(self, rows: list[list[Any]]) -> list[bool]:
        groups: dict[tuple[Hashable, ...], list[int]] = defaultdict(list)
        for number, values in enumerate(rows):
            groups[tuple(map(shape_of, values))].append(number)
        outcomes = [False] * len(rows)
        for shapes, numbers in groups.items():
            self._sql.load(numbers, [rows[number] for number in numbers], shapes)
            for (number,) in self._sql.select("number", f"WHERE {self._condition(shapes)}"):
                outcomes[number] = True
        return outcomes

    def _fitted_for(self, shapes: tuple[Hashable, ...]) -> str:
        fitter = Fitter(self._sql, shapes, strict=False)
        return self._sql.text(fitter.condition(fitter.fitted(self._tree)))

    def _check(self) -> None:
        nulls = (None,) * len(self._used)
        self._sql.load([0], [list(nulls)], nulls)
        fitted = Fitter(self._sql, nulls, strict=True).fitted(self._tree)
        if (kind := self._sql.type_of(fitted)) not in ("BOOLEAN", NULL):
            raise ValueError(f"it gives a {kind}, not true or false. Write one such as width > 512")
        try:
            self._sql.select("1", f"WHERE TRY({self._sql.text(fitted)})")
        except duckdb.BinderException as error:
            if "volatile" not in str(error):
                raise
            raise ValueError(
                "it must give the same answer on every run. For a sample, use hash(key) % 10 = 0"
            ) from None

    def _resolved(self, node: Node, parameters: frozenset[str]) -> Node:
        """The tree with each column renamed to c0, c1 and so on."""
        if node["class"] in _REFUSED:
            raise ValueError(f"it may not hold {_REFUSED[node['class']]}")
        if node.get("syntax_type") == "LAMBDA_KEYWORD":
            parameters |= {name.casefold() for name in names_in(node["lhs"])}
        if node["class"] != "COLUMN_REF":
            return mapped(node, partial(self._resolved, parameters=parameters))
        name, *fields = node["column_names"]
        if name.casefold() in parameters:
            return node
        if (column := self._column(name)) not in self._used:
            self._used.append(column)
        return {**node, "column_names": [f"c{self._used.index(column)}", *fields]}

    def _column(self, name: str) -> str:
        alike = [c for c in self._columns if c.strip().casefold() == name.strip().casefold()]
        if not alike:
            raise ValueError(
                f"there is no column {name!r}. Text goes in 'single quotes', and a name with "
                'spaces or signs in "double quotes"'
            )
        return name if name in alike else alike[0]


def _spelt(name: str) -> str:
    return name if name.isidentifier() else '"{}"'.format(name.replace('"', '""'))
