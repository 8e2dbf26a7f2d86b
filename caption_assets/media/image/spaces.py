"""Colour spaces that a file names without an ICC profile: HDR, wide gamuts and plain gammas."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Light = NDArray[np.float32]
Transfer = float | Literal["sRGB", "PQ", "HLG"]
"""How samples stand for light. A number is the power to which they are raised."""

D65 = (0.3127, 0.3290)
_BT709 = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_PRIMARIES = {9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046), 11: _P3, 12: _P3}
_TRANSFERS: dict[int, Transfer] = {5: 2.8, 8: 1.0, 16: "PQ", 17: 2.6, 18: "HLG"}
_WHITE_NITS = 203
"""The brightness of paper white in an HDR picture (ITU-R BT.2408)."""
_KNEE = 0.6
"""Light below this share of white is kept as it is, and highlights are squeezed in above it."""
_PIXELS_PER_BAND = 1_000_000


class ColourSpace(NamedTuple):
    """The colour space that a picture's samples are in. The default is sRGB."""

    primaries: tuple[float, ...] = _BT709
    """The x and y of red, green and blue."""
    transfer: Transfer = "sRGB"
    white: tuple[float, ...] = D65
    narrow: bool = False
    """Whether black is 16 and white is 235, as in video."""

    @classmethod
    def from_codes(cls, primaries: int, transfer: int) -> "ColourSpace":
        """From the codes of ITU-T H.273. What is unknown, or close to sRGB, is taken as sRGB."""
        return cls(_PRIMARIES.get(primaries, _BT709), _TRANSFERS.get(transfer, "sRGB"))

    @property
    def is_hdr(self) -> bool:
        return self.transfer in ("PQ", "HLG")


SRGB = ColourSpace()


def from_gamma(gamma: float) -> Transfer:
    """Files give 1/2.2 when they mean sRGB, and viewers ignore a gamma that makes no sense."""
    return 1 / gamma if 0.1 <= gamma <= 10 and abs(gamma - 1 / 2.2) > 0.01 else "sRGB"


def converted(picture: Image.Image, space: ColourSpace, peak: float | None = None) -> Image.Image:
    """An RGB picture in sRGB. HDR's highlights are compressed, and colours beyond sRGB clipped.

    `peak` is the light that becomes white, in paper whites. By default it is the picture's own.
    """
    black, white = (16, 235) if space.narrow else (0, 255)
    levels = ((np.arange(256) - black) / (white - black)).clip(0, 1).astype(np.float32)
    table = _decoded(levels, space.transfer).astype(np.float32)
    matrix = _to_srgb_matrix(space)

    def light_of(samples: NDArray[np.uint8]) -> Light:
        # Not `@`, which would start the threads of a linear algebra library in every decoder.
        light: Light = np.einsum("...c,dc->...d", table[samples], matrix).clip(0)
        if space.transfer == "HLG":  # A display of 1,000 nits applies a gamma of 1.2 to luminance.
            luminance = (light * np.array([0.2126, 0.7152, 0.0722], np.float32)).sum(-1)
            light *= luminance[..., None] ** 0.2 * (1000 / _WHITE_NITS)
        return light

    pixels = np.array(picture)
    step = max(picture.size) // 256 + 1
    peak = peak or float(np.quantile(light_of(pixels[::step, ::step]).max(-1), 0.999))
    for band in np.array_split(pixels, pixels.size // (3 * _PIXELS_PER_BAND) + 1):
        light = light_of(band)
        if space.is_hdr and peak > 1:
            light = _tone_mapped(light, peak)
        band[:] = srgb_encoded(light) * 255 + 0.5
    return Image.fromarray(pixels)


def srgb_encoded(light: Light) -> Light:
    light = light.clip(0, 1)
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def _decoded(signal: Light, transfer: Transfer) -> Light:
    if transfer == "sRGB":
        return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    if transfer == "HLG":
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright)
    if transfer == "PQ":
        root = signal ** (1 / 78.84375)
        share = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578)
        return np.asarray(share * (10_000 / _WHITE_NITS))
    return np.asarray(signal**transfer)


def _tone_mapped(light: Light, peak: float) -> Light:
    """Reinhard's curve above the knee, which takes `peak` to white. It keeps each pixel's hue."""
    brightest = light.max(-1, keepdims=True).clip(_KNEE)
    over, most = (brightest - _KNEE) / (1 - _KNEE), (peak - _KNEE) / (1 - _KNEE)
    mapped = _KNEE + (1 - _KNEE) * over * (1 + over / most**2) / (1 + over)
    return np.asarray(light * (mapped / brightest))


def _to_srgb_matrix(space: ColourSpace) -> Light:
    """It takes the space's white to sRGB's. Primaries that span no colours are ignored."""

    def to_xyz(one: ColourSpace) -> NDArray[np.float64]:
        x, y = np.reshape((*one.primaries, *one.white), (4, 2)).T
        points = np.array([x, y, 1 - x - y])
        return np.asarray(points[:, :3] * np.linalg.solve(points[:, :3], points[:, 3] / y[3]))

    try:
        with np.errstate(all="raise"):
            matrix = np.linalg.solve(to_xyz(SRGB), to_xyz(space))
            return np.asarray(matrix / matrix.sum(1, keepdims=True), np.float32)
    except (np.linalg.LinAlgError, FloatingPointError):
        return np.eye(3, dtype=np.float32)
