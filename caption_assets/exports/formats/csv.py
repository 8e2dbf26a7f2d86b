"""A table for spreadsheets, in which no cell can be taken for a formula."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from typing import Any

from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.described import flat, inert
from caption_assets.exports.own_columns import own_columns
from caption_assets.exports.rows import ExportRows
from caption_assets.store.sidecars import one_line

_FACTS = ("width", "height", "sha256", "url", "edited", "flags", "outputs", "metadata")


def write(export: Export) -> None:
    lines = _own_lines if export.rows.settings.columns else _usual_lines
    with io.TextIOWrapper(export.open(), "utf-8", newline="") as file:
        csv.writer(file).writerows(map(inert, line) for line in lines(export.rows))


def _own_lines(rows: ExportRows) -> Iterator[Iterable[Any]]:
    yield rows.settings.columns
    for values in own_columns(rows):
        yield (
            json.dumps(one, ensure_ascii=False) if isinstance(one, list | tuple | dict) else one
            for one in values.values()
        )


def _usual_lines(rows: ExportRows) -> Iterator[Iterable[Any]]:
    prompts = rows.stage.output_count if rows.settings.prompt_index is None else 1
    captions = ["caption", *(f"caption_{number}" for number in range(2, prompts + 1))]
    outcome = () if rows.settings.rows == "captioned" else ("status", "reason", "detail")
    columns = ["job_id", "key", *outcome, *captions, *_FACTS]
    yield columns
    for item in rows.items():
        values = flat(item) | dict(zip(captions, map(one_line, item.captions), strict=False))
        values["flags"] = " ".join(values["flags"])
        values["outputs"] = json.dumps(values["outputs"], ensure_ascii=False)
        yield map(values.get, columns)


FORMAT = ExportFormat(write=write, takes=("rows", "columns"))
