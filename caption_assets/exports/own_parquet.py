"""A Parquet file with only the columns that the user names, each in its own type."""

import pyarrow as pa

from caption_assets.errors import UsageError
from caption_assets.exports.own_columns import OwnColumns
from caption_assets.exports.rows import ExportRows, Item
from caption_assets.exports.tables import ParquetLayout
from caption_assets.sources.tables.columnar import features_of
from caption_assets.sources.typed import features_note
from caption_assets.steps.templates import as_text
from caption_assets.store.chunks import Chunk

_PICTURES = ("image", "images", "video")


class OwnParquetLayout(ParquetLayout):
    """Columns that the usual layout has come from it. Any other, such as a template, is text."""

    def __init__(self, rows: ExportRows) -> None:
        self._columns = OwnColumns(rows)
        super().__init__(rows)
        whole, source = self.schema, self._source.schema.names
        renamed = dict(zip(source, whole.names[len(whole) - len(source) :], strict=True))
        usual_names = {f"source_{name}": usual for name, usual in renamed.items()} | renamed
        if rows.snapshot.settings.subject:
            usual_names.pop("subject", None)
        usual_names |= {stage.field: name for name, stage in self._stages.items()}
        for fact in OwnColumns.FACTS:
            usual_names[fact] = fact if fact in self._own.names else ""

        self._taken_from = {name: name for name in _PICTURES if name in self._own.names}
        for name, held in rows.settings.columns.items():
            if name in self._taken_from:
                raise UsageError(f"--pictures adds the column '{name}'. Give yours another name.")
            self._taken_from[name] = usual_names.get(held, "")
        taken, features = self._taken_from.items(), features_of(whole)
        self.schema = pa.schema(
            {name: whole.field(usual).type if usual else pa.string() for name, usual in taken},
            features_note({name: features[usual] for name, usual in taken if usual in features}),
        )
        self._usual_names = whole.names

    def _arrays(self, chunk: Chunk, items: list[Item]) -> list[pa.Array]:
        arrays = dict(zip(self._usual_names, super()._arrays(chunk, items), strict=True))
        values = [self._columns.of(item) for item in items]
        return [
            arrays[usual]
            if usual
            else pa.array(
                [None if v[name] is None else as_text(v[name]) for v in values], pa.string()
            )
            for name, usual in self._taken_from.items()
        ]
