"""Bytes in, the picture that the model should see out.

Importing this package loads no codec: sources use it only to tell pictures from other files.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import msgspec

from caption_assets.errors import RowError
from caption_assets.media.image.limits import MAX_PICTURE_BYTES, MAX_PIXELS
from caption_assets.media.image.signatures import (
    PICTURE_SUFFIXES,
    RAW_SUFFIXES,
    format_of,
    looks_like_picture,
)
from caption_assets.settings.pictures import PictureSettings

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = [
    "MAX_PICTURE_BYTES",
    "MAX_PIXELS",
    "PICTURE_SUFFIXES",
    "PREPARATION",
    "RAW_SUFFIXES",
    "Prepared",
    "as_viewed",
    "looks_like_picture",
    "prepare",
    "prepare_if_quick",
]

_T = TypeVar("_T")

PREPARATION = 1
"""Raise it with any change to what a model is shown, and say in `versions` which pictures that
leaves alone. A dataset does not reuse another's captions of the rest."""

_QUICK_BYTES = 32 << 10
"""Checking a JPEG of this size takes about as long as handing it to a thread and back."""


class Prepared(msgspec.Struct, frozen=True):
    """A picture that is ready to send. The size and format are the original's, when upright."""

    data: bytes
    media_type: str
    width: int
    height: int
    format: str
    flags: tuple[str, ...] = ()
    tiles: tuple[bytes, ...] = ()
    """The parts of a very long picture, to be sent in place of `data`, which is all of it."""
    seconds: float | None = None
    """For a frame of a clip: its time from the clip's start."""


def prepare(data: bytes, settings: PictureSettings) -> Prepared:
    """An upright, opaque sRGB picture with no metadata. Thread-safe; raises only `RowError`."""
    from caption_assets.media.image.rendering import render

    return _decoded(data, lambda format: render(data, format, settings))


def prepare_if_quick(data: bytes, settings: PictureSettings) -> Prepared | None:
    """What `prepare` gives, for a small JPEG that needs no change. None for anything else."""
    if len(data) > _QUICK_BYTES or format_of(data) != "JPEG":
        return None
    from caption_assets.media.image import jpeg, rendering

    with suppress(Exception):  # `prepare` will meet it again, and name it.
        return rendering.unchanged(jpeg.take_apart(data), settings)
    return None


def as_viewed(data: bytes) -> "Image":
    """The picture at its full size, as `prepare` would show it. Raises only `RowError`."""
    from caption_assets.media.image.rendering import view

    return _decoded(data, lambda format: view(data, format))


def _decoded(data: bytes, decode: Callable[[str], _T]) -> _T:
    """Calls `decode` with the file's format, and turns each way to fail into a row's reason."""
    if not data:
        raise RowError("empty_file", "the file has no bytes")
    if len(data) > MAX_PICTURE_BYTES:
        raise RowError("too_large", f"{len(data):,} bytes; the limit is {MAX_PICTURE_BYTES:,}")
    format = format_of(data)
    if format is None:
        raise RowError("not_a_picture", _what_it_is(data))
    try:
        return decode(format)
    except RowError:
        raise
    except MemoryError:
        raise RowError("out_of_memory", f"while decoding a {format}", permanent=False) from None
    except Exception as error:  # Codecs answer damaged input with every kind of exception.
        raise RowError("damaged_picture", f"{format}: {str(error).strip()[:200]}") from error


def _what_it_is(data: bytes) -> str:
    head = data[:1024].lower()
    if b"<html" in head or b"<!doctype html" in head:
        return "an HTML page"
    if b"<svg" in head:
        return "an SVG drawing; convert it to PNG"
    from caption_assets.media.video import HEAD_BYTES, looks_like_video

    if looks_like_video(data[:HEAD_BYTES]):
        return "a video; pass --media all or --media video"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer; fetch the pictures with `git lfs pull`"
    text = " ".join(data[:12].decode("ascii", "replace").split())
    is_text = text and text.isascii() and text.isprintable()
    start = f'the text "{text}"' if is_text else f"the bytes {data[:12].hex(' ')}"
    return f"not JPEG, PNG, WebP, AVIF, HEIC, JPEG XL, TIFF, GIF or BMP; it starts with {start}"
