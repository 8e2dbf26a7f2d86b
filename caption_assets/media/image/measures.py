"""What `--skip` judges a row by: its size, its sharpness, and a perceptual signature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from caption_assets.media.image import Prepared
from caption_assets.settings.pictures import PictureSettings

AS_MEASURED = PictureSettings(max_pixels=512 * 512, min_side=1, jpeg_quality=95, max_tiles=1)
"""How pictures are prepared for measuring, whatever the recipe says."""
HASH_BYTES = 32
_COLOUR_CELLS, _GREY_CELLS = 3, 6
SIGNATURE_BYTES = HASH_BYTES + 3 * _COLOUR_CELLS**2 + _GREY_CELLS**2

_SIDE = 64
_WAVES = np.cos(np.outer(np.arange(1, 17), np.arange(_SIDE) + 0.5) * np.pi / _SIDE) * 2 / _SIDE
"""The 16 slowest cosines of a DCT after the constant one, scaled to give grey levels."""
_FAINT = 0.02
"""In grey levels. Saving a picture again can change the sign of a wave that is this weak."""
_PATCH = 32
_FULL_CONTRAST = 128
_NOISE, _WEAK_EDGES = 4.0, 30.0
"""Mean squares, in grey levels, of JPEG's own noise and of edges that barely show."""

_Grid = NDArray[np.float32]


class Measures(NamedTuple):
    """Of one row. Where it has several pictures, the largest and the sharpest stand for it."""

    width: int
    height: int
    sharpness: float | None
    """None for a flat picture, which has nothing that could be in focus."""
    signature: bytes
    """A 256-bit hash of its shapes, and then its mean colours and greys on two coarse grids."""


def measure(pictures: Sequence[Prepared], content: str) -> Measures:
    """`pictures` were prepared `AS_MEASURED`, and `content` is the row's hash in hexadecimal."""
    waves, colours, sharpnesses = np.zeros(8 * HASH_BYTES), [], []
    for position, prepared in enumerate(pictures):
        picture = Image.fromarray(simplejpeg.decode_jpeg(prepared.data, strict=False))
        grey = picture.convert("L")
        colours.append([*_cells(picture, _COLOUR_CELLS), *_cells(grey, _GREY_CELLS)])
        small = np.asarray(grey.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
        own = (_WAVES @ small @ _WAVES.T).ravel()
        if np.median(abs(own)) > _FAINT:
            # Each position has weights of its own, so that the pictures' order counts.
            waves += own * np.cos(position * np.arange(1, len(own) + 1))
            # A dark or foggy picture has weak edges, however well it is focused.
            gain = float(np.clip(_FULL_CONTRAST / np.ptp(small), 1, 4))
            sharpnesses.append(_sharpness(np.asarray(grey, np.float32) * gain))
    # A flat picture has no shapes to hash, so it is the same only as its very bytes.
    shapes = np.packbits(waves > 0).tobytes() if sharpnesses else bytes.fromhex(content)
    colour = np.mean(colours, axis=0).round().astype(np.uint8).tobytes()
    largest = max(pictures, key=lambda one: one.width * one.height)
    sharpness = max((one for one in sharpnesses if one is not None), default=None)
    return Measures(largest.width, largest.height, sharpness, shapes + colour)


def _cells(picture: Image.Image, count: int) -> bytes:
    """The cells have soft borders, so that a small or blurred copy gives the same means."""
    even = picture.resize((8 * count, 8 * count), Image.Resampling.BILINEAR)
    return even.reduce(8).tobytes()


def _sharpness(grey: _Grid) -> float | None:
    """How abruptly the edges turn in the sharpest patch, so a soft background does not count.

    It is a ratio of curvature to slope, which contrast hardly changes.
    """
    if min(grey.shape) < 3:
        return None
    across, down = np.diff(grey, axis=1), np.diff(grey, axis=0)
    slopes = across[1:-1, 1:] ** 2 + down[1:, 1:-1] ** 2
    bends = np.diff(across, axis=1)[1:-1] ** 2 + np.diff(down, axis=0)[:, 1:-1] ** 2
    ratios = (_by_patch(bends) - _NOISE) / (_by_patch(slopes) + _WEAK_EDGES)
    return round(float(np.sqrt(max(ratios.max(), 0) / 4)), 3)


def _by_patch(grid: _Grid) -> _Grid:
    height, width = grid.shape
    size = max(1, round(width / _PATCH)), max(1, round(height / _PATCH))
    return np.asarray(Image.fromarray(grid).resize(size, Image.Resampling.BOX))
