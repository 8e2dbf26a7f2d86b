"""Tells an animated GIF, which can be a clip, from a still one."""

import io
from typing import BinaryIO

from caption_assets.errors import CaptionAssetsError


def is_animated_gif(stream: BinaryIO) -> bool:
    """It reads no further than the second frame."""
    from PIL import Image

    try:
        with Image.open(io.BufferedReader(stream, 1 << 18), formats=["GIF"]) as picture:  # type: ignore[type-var]
            return bool(getattr(picture, "is_animated", False))
    except CaptionAssetsError:
        raise
    except Exception:  # noqa: BLE001 - Codecs answer damaged input with every kind of exception.
        return False
