"""What a set of files is: loose pictures, archives or tables."""

import posixpath
from collections.abc import Collection
from enum import IntEnum, auto

from caption_assets.errors import SourceError
from caption_assets.settings.source import Media, SourceSettings
from caption_assets.sources import clutter, names, zips
from caption_assets.sources.discovery import Found, without_sidecars
from caption_assets.sources.formats import ShardFormat, SourceFile
from caption_assets.sources.tables import arrow, lance, lists, parquet
from caption_assets.sources.tars import TAR

FEW_PICTURES = 3
_ZIPS_SAMPLED = 3
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")


class Rank(IntEnum):
    """Where several kinds of file lie together, the later ones describe the first."""

    ARCHIVE = auto()
    BINARY_TABLE = auto()
    LANCE = auto()
    ZIP = auto()
    TEXT_TABLE = auto()
    WORKBOOK = auto()
    METADATA = auto()
    PLAIN_TEXT = auto()
    JSON = auto()


FORMATS = {
    TAR: Rank.ARCHIVE,
    parquet.PARQUET: Rank.BINARY_TABLE,
    arrow.ARROW: Rank.BINARY_TABLE,
    lance.LANCE: Rank.LANCE,
    zips.ZIP: Rank.ZIP,
    lists.LIST: Rank.TEXT_TABLE,
    lists.WORKBOOK: Rank.WORKBOOK,
    lists.JSON: Rank.JSON,
}


def format_of(path: str) -> ShardFormat | None:
    lower = path.lower()
    return next((format for format in FORMATS if lower.endswith(format.suffixes)), None)


def is_data(path: str, media: Media | None = "all") -> bool:
    """JSON files and workbooks do not count, since they more often describe a dataset."""
    return names.is_row(path, media) or _rank(path) not in (None, Rank.JSON, Rank.WORKBOOK)


def holds_rows(path: str) -> bool:
    """Whether the name is that of an archive or table that could be a source of its own."""
    rank = _rank(path)
    return rank is not None and rank < Rank.METADATA


def outranks_zips(path: str) -> bool:
    rank = _rank(path)
    return rank is not None and rank < Rank.ZIP


def _rank(path: str) -> Rank | None:
    format, lower = format_of(path), path.lower()
    if format is None or (lower.endswith(".txt") and names.is_paperwork(path)):
        return None
    if FORMATS[format] in (Rank.JSON, Rank.WORKBOOK) and names.is_bookkeeping(path):
        return None
    if names.is_metadata(path):
        return Rank.METADATA
    return Rank.PLAIN_TEXT if lower.endswith((".txt", ".txt.gz")) else FORMATS[format]


def shard_files(
    found: Found,
    files: list[SourceFile],
    settings: SourceSettings,
    known: Collection[str],
) -> list[SourceFile]:
    """The archives or tables to read. With none, the source is loose pictures.

    A source keeps the kind that its `known` paths had, so a stray file never replaces its rows.
    """
    if len(files) == 1 and not found.whole and format_of(files[0].path):
        return files
    pictures = [f for f in files if clutter.can_be_row(f.path, settings.media)]
    ranks = {file: _rank(file.path) for file in _less_caches(without_sidecars(files))}
    ranked = {file: rank for file, rank in ranks.items() if rank is not None}
    before = [rank for file, rank in ranked.items() if file.path in known]
    if pictures and Rank.JSON not in before:
        ranked = {file: rank for file, rank in ranked.items() if rank is not Rank.JSON}
    if not ranked:
        if not pictures:
            _refuse_other_spreadsheets(files)
        return []
    best = min(before or ranked.values())
    chosen = [file for file, rank in ranked.items() if rank == best]
    if pictures and not before and _pictures_win(pictures, chosen, best, settings, known):
        return []
    has_rivals = bool(pictures) or any(rank is not Rank.ZIP for rank in ranked.values())
    if (
        best is Rank.ZIP
        and has_rivals
        and not (before or _zips_win(found, chosen, pictures, settings))
    ):
        others = [file for file in files if ranked.get(file) is not Rank.ZIP]
        return shard_files(found, others, settings, known)
    return chosen


def _zips_win(
    found: Found, files: list[SourceFile], pictures: list[SourceFile], settings: SourceSettings
) -> bool:
    """Whether the largest zips hold the pictures. A zip can as well hold code or labels."""
    if settings.url_columns:
        return False
    for file in sorted(files, key=lambda file: -file.size)[:_ZIPS_SAMPLED]:
        try:
            if zips.holds_pictures(found.tree, file, settings):
                return True
        except SourceError:
            if file.size > sum(picture.size for picture in pictures):
                raise
    return False


def _refuse_other_spreadsheets(files: list[SourceFile]) -> None:
    for file in files:
        if (suffix := names.suffix(file.path)) in _OTHER_SPREADSHEETS:
            raise SourceError(
                f"{file.path} is a {suffix} spreadsheet, which cannot be read. "
                "Save or export it as .xlsx or CSV, and give that file as the source."
            )


def _less_caches(files: list[SourceFile]) -> list[SourceFile]:
    """`datasets` leaves the results of `map` beside the files that `save_to_disk` wrote."""
    return [
        file
        for file in files
        if not (name := posixpath.basename(file.path)).startswith("cache-")
        or not name.endswith(".arrow")
    ]


def _pictures_win(
    pictures: list[SourceFile],
    others: list[SourceFile],
    rank: Rank,
    settings: SourceSettings,
    known: Collection[str],
) -> bool:
    if settings.url_columns:
        return False
    if settings.image_columns:
        folders = {part.casefold() for file in pictures for part in file.path.split("/")[:-1]}
        return all(column.casefold() in folders for column in settings.image_columns)
    if rank >= Rank.TEXT_TABLE or any(file.path in known for file in pictures):
        return True
    weight, other_weight = (sum(file.size for file in group) for group in (pictures, others))
    # A few pictures beside the data are its illustrations.
    if len(pictures) <= max(FEW_PICTURES, len(others)) or weight * 100 < other_weight:
        return False
    if rank is not Rank.ARCHIVE or weight > other_weight:
        return True
    raise SourceError(
        f"{settings.location} holds {len(pictures):,} pictures and also "
        f"{names.some([file.path for file in others])}. Choose with a pattern, such as "
        f"'{settings.location}/**/*{posixpath.splitext(pictures[0].path)[1]}' or "
        f"'{settings.location}/**/*{posixpath.splitext(others[0].path)[1]}'."
    )
