"""`--where`: one DuckDB expression that chooses rows by their metadata and key.

Metadata has no schema: a CSV holds numbers as text, and a JSON column may hold anything. So rows
are grouped by the shape of their own values, and the expression is fitted with casts for each
shape. No row's outcome depends on its neighbours.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import Any

import duckdb
import pyarrow as pa

from caption_assets.errors import UsageError
from caption_assets.sources.base import Row

MAX_EXPRESSION_CHARACTERS = 100_000
_BATCH_ROWS = 8192
_MOST_SHAPES_KEPT = 4096
_LOCKED_DOWN: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "1GB",
    "threads": 1,
}
_REFUSED = {"SUBQUERY": "a subquery", "WINDOW": "a window", "STAR": "*", "PARAMETER": "a parameter"}
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
# A comma is a decimal point unless it could mark thousands. DuckDB ranks NaN above every number.
_AS_NUMBER = r"""nullif(
    TRY_CAST(regexp_replace(x, '^(-?\d+),(\d\d?|\d{4,})$|^(-?0),(\d+)$', '\1\3.\2\4') AS DOUBLE),
    'NaN'::DOUBLE
)"""
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d")
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_ORDERING = re.compile(r"COMPARE_(LESS|GREATER|(NOT_)?BETWEEN).*|least|greatest")
_NUMERIC_TEXT = "numeric text"
_NULL = '"NULL"'

Node = dict[str, Any]
"""A piece of DuckDB's syntax tree, in its JSON form."""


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
    def __init__(self, expression: str, columns: Sequence[str]) -> None:
        self._columns = list(dict.fromkeys([*columns, "key"]))
        self._has_own_key = "key" in columns
        self._used: list[str] = []
        self._conditions: dict[Hashable, str] = {}
        self._sql = _Sql()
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
            groups[tuple(map(_shape, values))].append(number)
        outcomes = [False] * len(rows)
        for shapes, numbers in groups.items():
            self._sql.load(numbers, [rows[number] for number in numbers], shapes)
            for (number,) in self._sql.select("number", f"WHERE {self._condition(shapes)}"):
                outcomes[number] = True
        return outcomes

    def _condition(self, shapes: tuple[Hashable, ...]) -> str:
        if shapes not in self._conditions:
            if len(self._conditions) >= _MOST_SHAPES_KEPT:
                self._conditions.clear()
            fitter = _Fitter(self._sql, shapes, strict=False)
            self._conditions[shapes] = self._sql.text(fitter.condition(fitter.fitted(self._tree)))
        return self._conditions[shapes]

    def _check(self) -> None:
        nulls = (None,) * len(self._used)
        self._sql.load([0], [list(nulls)], nulls)
        fitted = _Fitter(self._sql, nulls, strict=True).fitted(self._tree)
        if (kind := self._sql.type_of(fitted)) not in ("BOOLEAN", _NULL):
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
            parameters |= {name.casefold() for name in _names_in(node["lhs"])}
        if node["class"] != "COLUMN_REF":
            return _mapped(node, partial(self._resolved, parameters=parameters))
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


class _Fitter:
    """Adds the casts that an expression needs for rows of one shape."""

    def __init__(self, sql: "_Sql", shapes: Sequence[Hashable], *, strict: bool) -> None:
        self._sql = sql
        self._numeric = [[f"c{n}"] for n, shape in enumerate(shapes) if shape == _NUMERIC_TEXT]
        self._strict = strict

    def fitted(self, node: Node) -> Node:
        """A part that makes no sense for these rows becomes NULL, or raises if strict."""
        if node["class"] in ("CONSTANT", "LAMBDA", "TYPE"):
            return node
        node = _mapped(node, self.fitted)
        if node["class"] == "CONJUNCTION" and not self._strict:
            return _mapped(node, self.condition)
        kind = str(node.get("function_name", node["type"])).removeprefix("OPERATOR_")
        if kind.startswith("COMPARE_") or kind in ("COALESCE", "least", "greatest", "nullif"):
            node = self._alike(node, kind)
        for attempt in self._attempts(node):
            with suppress(duckdb.Error):
                self._sql.type_of(attempt)
                node = attempt
                break
        else:
            node = node if self._strict else self._sql.parse("NULL")
        if self._strict:
            self._sql.select(self._sql.text(node))
        return node

    def condition(self, node: Node) -> Node:
        return self._sql.wrapped("TRY(TRY_CAST(x AS BOOLEAN))", node)

    def _attempts(self, node: Node) -> Iterator[Node]:
        yield node
        if node["class"] == "FUNCTION":
            for kind in ("DOUBLE", "TIMESTAMP"):
                yield _mapped(node, partial(self._text_as, kind))
        yield _mapped(node, partial(self._cast, "VARCHAR", lambda own: own != "VARCHAR"))

    def _alike(self, node: Node, kind: str) -> Node:
        """Text that is compared with a number, a date or a boolean is read as one."""
        operands = _operands(node)
        for operand in operands:
            if target := self._target(operand):
                return _mapped(node, partial(self._text_as, target))
        if kind != "COALESCE" and all(operand["class"] != "CONSTANT" for operand in operands):
            numeric = [operand.get("column_names") in self._numeric for operand in operands]
            if any(numeric) if _ORDERING.fullmatch(kind) else all(numeric):
                return _mapped(node, partial(self._text_as, "DOUBLE"))
        return node

    def _target(self, operand: Node) -> str | None:
        if operand["class"] == "CONSTANT":
            kind, text = operand["literal"]["kind"], operand["literal"]["text"]
            if kind == "STRING":
                return "TIMESTAMP" if _DATE_AND_TIME.match(text) else None
            if kind == "INTEGER" and len(text) > 15:
                # A 64-bit id does not fit in a double.
                return "HUGEINT"
        own = self._sql.type_of(operand)
        if _NUMERIC_TYPE.fullmatch(own):
            return "DOUBLE"
        return own if own == "BOOLEAN" or own.startswith(("DATE", "TIME")) else None

    def _text_as(self, kind: str, operand: Node) -> Node:
        return self._cast(kind, lambda own: own in ("VARCHAR", _NULL), operand)

    def _cast(self, kind: str, applies: Callable[[str], bool], operand: Node) -> Node:
        if operand["class"] in ("CONSTANT", "LAMBDA", "TYPE"):
            return operand
        if not applies(self._sql.type_of(operand)):
            return operand
        template = _AS_NUMBER if kind == "DOUBLE" else f"TRY_CAST(x AS {kind})"
        return self._sql.wrapped(template, operand)


class _Sql:
    """A DuckDB connection that can reach nothing but the rows loaded into it."""

    def __init__(self) -> None:
        self.connection = duckdb.connect(config=_LOCKED_DOWN)
        self._statement = self._statements("true")[0]
        self._batch = ""

    def parse(self, expression: str) -> Node:
        if len(expression) > MAX_EXPRESSION_CHARACTERS:
            raise ValueError(f"it is over the limit of {MAX_EXPRESSION_CHARACTERS:,} characters")
        statement, *others = self._statements(expression)
        condition: Node = statement["node"].get("where_clause")
        if others or statement["node"] != {**self._statement["node"], "where_clause": condition}:
            raise ValueError("it must be one condition, with nothing after it")
        return condition

    def text(self, node: Node) -> str:
        statement = {**self._statement, "node": {**self._statement["node"], "where_clause": node}}
        query = self._call("json_deserialize_sql", json.dumps({"statements": [statement]}))
        return query.removeprefix("SELECT 1 WHERE ")

    def wrapped(self, template: str, node: Node) -> Node:
        """The template's tree, with `node` in place of its column."""

        def filled(part: Node) -> Node:
            return node if part["class"] == "COLUMN_REF" else _mapped(part, filled)

        return filled(self.parse(template))

    def type_of(self, node: Node) -> str:
        return str(self.select(f"typeof({self.text(node)})", "LIMIT 1")[0][0])

    def load(self, numbers: list[int], rows: list[list[Any]], shapes: Sequence[Hashable]) -> None:
        columns = {
            f"c{n}": pa.array([_typed(row[n]) for row in rows])
            for n, shape in enumerate(shapes)
            if shape is not None
        }
        self.connection.register("loaded", pa.table({"number": numbers, **columns}))
        nulls = "".join(f", NULL AS c{n}" for n, shape in enumerate(shapes) if shape is None)
        self._batch = f"(SELECT *{nulls} FROM loaded)"

    def select(self, what: str, rest: str = "") -> list[tuple[Any, ...]]:
        return self.connection.execute(f"SELECT {what} FROM {self._batch} {rest}").fetchall()

    def _statements(self, expression: str) -> list[Node]:
        parsed = json.loads(self._call("json_serialize_sql", f"SELECT 1 WHERE {expression}"))
        if parsed["error"]:
            is_syntax = parsed["error_type"] == "parser"
            raise ValueError(parsed["error_message"] if is_syntax else "it must be one condition")
        return list(parsed["statements"])

    def _call(self, function: str, argument: str) -> str:
        return str(self.connection.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0])


def _mapped(node: Node, change: Callable[[Node], Node]) -> Node:
    """A copy with `change` applied to each expression directly inside."""

    def inside(part: Any) -> Any:
        if isinstance(part, dict):
            return change(part) if "class" in part else {k: inside(v) for k, v in part.items()}
        return [inside(item) for item in part] if isinstance(part, list) else part

    return {name: inside(part) for name, part in node.items()}


def _operands(node: Node) -> list[Node]:
    found: list[Node] = []

    def note(operand: Node) -> Node:
        found.append(operand)
        return operand

    _mapped(node, note)
    return found


def _names_in(node: Node) -> list[str]:
    return node.get("column_names") or [n for part in _operands(node) for n in _names_in(part)]


def _shape(value: Any, *, nested: bool = False) -> Hashable:
    """Values of one shape make an Arrow array of the same type as each would alone."""
    if isinstance(value, str):
        return _NUMERIC_TEXT if not nested and _NUMBER.fullmatch(value) else str
    if isinstance(value, list):
        return frozenset(_shape(item, nested=True) for item in value)
    if isinstance(value, dict):
        return tuple((name, _shape(item, nested=True)) for name, item in value.items()) or None
    if isinstance(value, int) and abs(value) >> 63:
        return _NUMERIC_TEXT
    return None if value is None else type(value).__name__


def _typed(value: Any) -> Any:
    """The value as Arrow can hold it: huge integers, and the items of a mixed list, as text."""
    if isinstance(value, dict):
        return {name: _typed(item) for name, item in value.items()} or None
    if isinstance(value, list):
        items = [_typed(item) for item in value]
        try:
            pa.array(items)
        except pa.ArrowException:
            return [item if isinstance(item, str) else json.dumps(item) for item in items]
        return items
    return str(value) if isinstance(value, int) and abs(value) >> 63 else value


def _spelt(name: str) -> str:
    return name if name.isidentifier() else '"{}"'.format(name.replace('"', '""'))
