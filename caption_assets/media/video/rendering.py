"""A decoded frame as a viewer shows it: upright, unmirrored, opaque, in square pixels and sRGB."""

import functools
import struct

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from caption_assets.media.image.geometry import Size
from caption_assets.media.image.spaces import SRGB, ColourSpace, converted
from caption_assets.media.image.visibility import ground_for

Pixels = NDArray[np.uint8]

_UNSPECIFIED = 2
_HDR_TRANSFERS = (16, 18)
_HDR_PEAK = 1000 / 203
"""The usual mastering peak, over paper white. Each frame's own peak would make a clip flicker."""
_TABLE_SIDE = 52
"""Its steps of 5 fall on whole 8-bit levels."""


class Renderer:
    """Renders one video's frames. How they lie is taken from the first."""

    def __init__(self, stream: av.VideoStream, first: av.VideoFrame) -> None:
        self._scaler = VideoReformatter()
        # `frame.rotation` would hide mirroring. The matrix takes (x, y) to (ax + cy, bx + dy).
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        self._is_turned = abs(b) > abs(a)
        across, down = (c, b) if self._is_turned else (a, d)
        self._steps = (-1 if down < 0 else 1, -1 if across < 0 else 1)
        aspect = min(max(float(stream.sample_aspect_ratio or 1), 1 / 4), 4)
        self.size = self._turned((max(1, round(first.width * aspect)), first.height))
        """As it is shown."""
        self._has_alpha = first.format.has_palette or any(
            part.is_alpha for part in first.format.components
        )
        self._ground: int | None = None

    def pixels(self, frame: av.VideoFrame, size: Size) -> Pixels:
        """In RGB, at this upright size."""
        # Like players, take an untagged frame of HD size for BT.709.
        is_hd = frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
        scaled = self._scaler.reformat(
            frame,
            *self._turned(size),
            "rgba" if self._has_alpha else "rgb24",
            src_colorspace=Colorspace.ITU709 if is_hd else None,
            dst_color_range="JPEG",
            interpolation="BICUBIC",
            threads=1,
        )
        pixels = np.asarray(scaled.to_ndarray(), np.uint8)
        if self._has_alpha:
            pixels = self._opaque(pixels)
        transfer = frame.color_trc if frame.color_trc in _HDR_TRANSFERS else _UNSPECIFIED
        if (space := ColourSpace.from_codes(frame.color_primaries, transfer)) != SRGB:
            pixels = np.asarray(Image.fromarray(pixels).filter(_table_to_srgb(space)))
        if self._is_turned:
            pixels = pixels.transpose(1, 0, 2)
        return np.ascontiguousarray(pixels[:: self._steps[0], :: self._steps[1]])

    def _opaque(self, rgba: Pixels) -> Pixels:
        """Over the ground that a picture would get. It is chosen once, so it does not flicker."""
        picture = Image.fromarray(rgba)
        alpha = picture.getchannel("A")
        if self._ground is None and np.ptp(rgba[..., 3]):
            self._ground = ground_for(picture, alpha)
        shade = 255 if self._ground is None else self._ground
        opaque = Image.new("RGB", picture.size, (shade, shade, shade))
        opaque.paste(picture, mask=alpha)
        return np.asarray(opaque)

    def _turned(self, size: Size) -> Size:
        return (size[1], size[0]) if self._is_turned else size


@functools.cache
def _table_to_srgb(space: ColourSpace) -> ImageFilter.Color3DLUT:
    """What is done to an HDR picture, as a table. FFmpeg takes seconds to make its own."""
    levels = np.linspace(0, 255, _TABLE_SIDE).round().astype(np.uint8)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")
    chart = Image.fromarray(np.stack([red, green, blue], -1).reshape(_TABLE_SIDE, -1, 3))
    table = np.asarray(converted(chart, space, _HDR_PEAK), np.float32).reshape(-1, 3) / 255
    return ImageFilter.Color3DLUT(_TABLE_SIDE, table)
