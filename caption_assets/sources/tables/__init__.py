"""Tables whose rows hold pictures, or say where they are: Parquet, Arrow and text lists."""

from caption_assets.sources.formats import Format
from caption_assets.sources.tables.arrow import ARROW
from caption_assets.sources.tables.lists import LIST
from caption_assets.sources.tables.parquet import PARQUET

TABLE_FORMATS: tuple[Format, ...] = (PARQUET, ARROW, LIST)
