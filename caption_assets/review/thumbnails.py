"""Small JPEGs of rows' pictures. A file is never passed on as it is: it could be markup."""

from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple

from caption_assets.errors import RowError
from caption_assets.exports.originals import originals
from caption_assets.media.image import prepare
from caption_assets.settings.pictures import PictureSettings
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry

SMALL = PictureSettings(max_pixels=480 * 360, jpeg_quality=80, max_tiles=1)
LARGE = PictureSettings(max_pixels=1800 * 1350, jpeg_quality=88, max_tiles=1)
_CHANGED = "The picture has changed or gone since it was captioned. The next run catches up."
_SENTENCES = {
    "file_changed": _CHANGED,
    "source_changed": _CHANGED,
    "picture_changed": "This is no longer the picture that was captioned. `redo` captions it anew.",
    "not_a_picture": "This file is not a picture in any format that can be read.",
}


class Thumbnails(NamedTuple):
    """One row's pictures as small JPEGs, or the reason why there are none."""

    jpegs: Sequence[bytes] = ()
    problem: str | None = None


def shrunk(pictures: Iterable[bytes], size: PictureSettings = SMALL) -> Thumbnails:
    try:
        return Thumbnails([prepare(data, size).data for data in pictures])
    except RowError as error:
        return Thumbnails(problem=_sentence(error))


def thumbnails(
    snapshot: Snapshot, entries: Iterable[Entry], size: PictureSettings = SMALL
) -> Generator[Thumbnails, None, None]:
    """One for each entry, in order."""
    for _, pictures, problem in originals(snapshot, entries):
        yield Thumbnails(problem=_sentence(problem)) if problem else shrunk(pictures, size)


def _sentence(error: RowError) -> str:
    return _SENTENCES.get(error.reason) or f"The picture cannot be shown ({error})."
