"""Pictures that trainers would not read as the model saw them."""

from contextlib import suppress

from caption_assets.exports.notes import Notes
from caption_assets.exports.rows import Item
from caption_assets.media.image.signatures import format_of

_READ_BY_ALL = ("JPEG", "PNG", "WEBP")


def warn_if_misread(notes: Notes, item: Item) -> None:
    if item.clip and item.clip.suffix.lower() != ".mp4":
        notes.add("Not MP4, so some trainers skip it; convert it", item.key)
    if any(format_of(data[:64]) not in _READ_BY_ALL for data in item.pictures):
        notes.add("Not JPEG, PNG or WebP, so some trainers skip it; convert it", item.key)
    if any(map(is_turned, item.pictures)):
        notes.add(
            "Upright only by its EXIF rotation, which kohya and some other trainers ignore; "
            "save it upright",
            item.key,
        )


def is_turned(data: bytes) -> bool:
    """Whether the picture has an EXIF orientation that a viewer must apply."""
    from caption_assets.media.image import decoding, jpeg

    format = format_of(data[:64]) or ""
    with suppress(Exception):  # Codecs answer damaged input with every kind of exception.
        opened = jpeg.take_apart(data) if format == "JPEG" else decoding.OPENERS[format](data)
        return opened.orientation != 1
    return False
