"""A table with only the columns that the user names, under the user's own names."""

from collections.abc import Iterator
from typing import Any

from caption_assets.errors import UsageError
from caption_assets.exports.described import flat, nested
from caption_assets.exports.rows import ExportRows, Item
from caption_assets.exports.templates import RowValues, filled
from caption_assets.steps.templates import names_in


class OwnColumns:
    """An export's `columns`, checked."""

    FACTS = (
        *("caption", "captions", "job_id", "key", "width", "height", "sha256", "url"),
        *("edited", "flags", "status", "reason", "detail"),
    )

    def __init__(self, rows: ExportRows) -> None:
        self._columns, self._known = rows.settings.columns, RowValues(rows.snapshot)
        for name, held in self._columns.items():
            if not name.strip():
                raise UsageError(f"The column that holds {held} needs a name, as in text=caption.")
            if not _is_quoted(held):
                self._known.check_braces(held, f"--column {name}", self.FACTS)
                self._known.check(names_in(held) or [held], f"--column {name}", self.FACTS)

    def of(self, item: Item) -> dict[str, Any]:
        facts = flat(item)
        values = self._known.of(item.entry) | {name: facts[name] for name in self.FACTS}
        return {name: _value(held, values) for name, held in self._columns.items()}


def objects(rows: ExportRows) -> Iterator[dict[str, Any]]:
    """Each row for JSON: the columns that were asked for, or else all that is known of it."""
    return own_columns(rows) if rows.settings.columns else map(nested, rows.items())


def own_columns(rows: ExportRows) -> Iterator[dict[str, Any]]:
    return map(OwnColumns(rows).of, rows.items())


def _value(held: str, values: dict[str, Any]) -> Any:
    if _is_quoted(held):
        return held[1:-1]
    return filled(held, values) if names_in(held) else values.get(held)


def _is_quoted(held: str) -> bool:
    return len(held) > 1 and held[0] == held[-1] == "'"
