"""Every format but JPEG: its header first, and its pixels only when asked.

Each format names its decoder here. `Image.open` would try all of Pillow's, and one of those hands
the file to Ghostscript.
"""

import io
import re
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import imagecodecs
import numpy as np
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from caption_assets.media.image import jpegxl, tiff
from caption_assets.media.image.colour import Colours
from caption_assets.media.image.geometry import Size, orientation_in
from caption_assets.media.image.samples import from_samples
from caption_assets.media.image.spaces import SRGB, ColourSpace, from_gamma
from caption_assets.media.image.visibility import MAX_ANIMATION_PIXELS, best_frame

_MAX_PROFILE_BYTES = 8 * 1024 * 1024
_MAX_PNG_CHUNKS = 500_000
_PNG_STILL = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_AVIF_EXIF_ITEM = re.compile(rb"(infe\x02\0\0.{5})Exif", re.DOTALL)
_AVIF_COLOUR_CODES = re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL)
_GIF_DISPOSAL = re.compile(rb"(?<=\x21\xf9\x04).(?=...\0)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Opened:
    """A picture whose header has been read."""

    size: Size
    decode: Callable[[], Image.Image]
    """Gives an 8-bit picture in L, LA, RGB, RGBX, RGBA or CMYK."""
    orientation: int = 1
    colours: Colours = b""


def _eight_bit(picture: Image.Image) -> Image.Image:
    picture.load()
    if picture.mode.startswith(("I", "F")):
        return from_samples(np.asarray(picture))
    if picture.mode in ("LA", "RGBA", "CMYK"):
        return picture
    mode = "L" if picture.mode in ("1", "L") else "RGB"
    mode += "A" if picture.has_transparency_data else ""
    return picture if picture.mode == mode else picture.convert(mode)


def _profile_of(picture: Image.Image) -> bytes:
    profile = picture.info.get("icc_profile")
    return profile if isinstance(profile, bytes) and len(profile) <= _MAX_PROFILE_BYTES else b""


def _through_pillow(picture: Image.Image, space: ColourSpace = SRGB) -> Opened:
    orientation = orientation_in(picture.info.get("exif") or b"")
    colours = _either(_profile_of(picture), space)
    return Opened(picture.size, lambda: best_frame(picture, _eight_bit), orientation, colours)


def _either(profile: bytes, space: ColourSpace) -> Colours:
    """A profile overrules the codes beside it, unless they name HDR, which it cannot describe."""
    return profile if profile and not space.is_hdr else space


def _after_samples(space: ColourSpace) -> ColourSpace:
    """The space of the picture that `from_samples` gives."""
    is_kept = isinstance(space.transfer, str)
    return space if is_kept else space._replace(transfer="sRGB", narrow=False)


def _png(data: bytes) -> Opened:
    # Pillow refuses a whole file for one text chunk that is long or has a wrong checksum.
    view, start = memoryview(data), 8
    still, animated = [view[:8]], [view[:8]]
    notes: dict[bytes, bytes] = {}
    for _ in range(_MAX_PNG_CHUNKS):
        kind = data[start + 4 : start + 8]
        end = start + 12 + int.from_bytes(data[start : start + 4])
        if kind in _PNG_STILL:
            still.append(view[start:end])
        if kind in (*_PNG_STILL, b"fcTL", b"fdAT") or (kind == b"acTL" and kind not in notes):
            animated.append(view[start:end])
        if kind in (b"acTL", b"eXIf", b"iCCP", b"cICP", b"sRGB", b"gAMA", b"cHRM"):
            notes.setdefault(kind, data[start + 8 : end - 4])
        if kind == b"IEND" or end >= len(data):
            break
        start = end
    bare = b"".join(still)
    picture = PngImagePlugin.PngImageFile(io.BytesIO(bare))
    colours = _png_colours(notes)
    space = colours if isinstance(colours, ColourSpace) else SRGB
    orientation = orientation_in(notes.get(b"eXIf", b""))
    if bare[24] == 16:  # Pillow keeps only the high byte of 16-bit colour.
        return Opened(
            picture.size,
            lambda: from_samples(imagecodecs.png_decode(bare), space),
            orientation,
            colours if isinstance(colours, bytes) else _after_samples(space),
        )

    def decode() -> Image.Image:
        frames = int.from_bytes(notes.get(b"acTL", b"")[:4])
        if 1 < frames < 2**31 and picture.width * picture.height <= MAX_ANIMATION_PIXELS:
            with suppress(Exception):  # As in viewers, a broken animation leaves its still picture.
                whole = PngImagePlugin.PngImageFile(io.BytesIO(b"".join(animated)))
                return best_frame(whole, _eight_bit)
        return _eight_bit(picture)

    return Opened(picture.size, decode, orientation, colours)


def _png_colours(chunks: dict[bytes, bytes]) -> Colours:
    """In the order of precedence that the PNG standard gives."""
    if len(codes := chunks.get(b"cICP", b"")) == 4:
        return ColourSpace.from_codes(codes[0], codes[1])._replace(narrow=not codes[3])
    if packed := chunks.get(b"iCCP"):
        with suppress(zlib.error):
            packed = packed.partition(b"\0")[2][1:]
            return zlib.decompressobj().decompress(packed, _MAX_PROFILE_BYTES)
    if b"sRGB" in chunks or b"gAMA" not in chunks:
        return SRGB
    space = ColourSpace(transfer=from_gamma(int.from_bytes(chunks[b"gAMA"][:4]) / 1e5))
    if len(chunks.get(b"cHRM", b"")) == 32:
        points = tuple(n / 1e5 for n in struct.unpack(">8I", chunks[b"cHRM"]))
        if not np.allclose(points, (*SRGB.white, *SRGB.primaries), atol=0.002):
            return space._replace(white=points[:2], primaries=points[2:])
    return space


def _tiff(data: bytes) -> Opened:
    page = tiff.Page(data)
    size = page.number(tiff.WIDTH), page.number(tiff.HEIGHT)
    channels = page.number(tiff.CHANNELS, 1)
    is_deep = page.number(tiff.BITS) >= 16 and page.number(tiff.PHOTOMETRIC) in (1, 2)

    def decode() -> Image.Image:
        # imagecodecs would decode a volume whole, past the pixel cap.
        if is_deep and channels <= 4 and tiff.DEPTH not in page:
            samples = imagecodecs.tiff_decode(page.bare_file(), index=0)
            planar = channels > 1 and page.number(tiff.PLANAR) == 2
            return from_samples(np.moveaxis(samples, 0, -1) if planar else samples)
        picture = TiffImagePlugin.TiffImageFile(io.BytesIO(page.bare_file()))
        # Pillow applies its own cap, which is lower than ours, only if it has to make the canvas.
        picture.im = Image.new(picture.mode, size, None).im
        return _eight_bit(picture)

    return Opened(size, decode, page.orientation, page.value(tiff.PROFILE)[:_MAX_PROFILE_BYTES])


def _avif(data: bytes) -> Opened:
    # The container says how to turn it. Its EXIF item is hidden, as a broken one fails the file.
    head = _AVIF_EXIF_ITEM.sub(rb"\1skip", data[:65536])
    codes = _AVIF_COLOUR_CODES.search(head)
    space = ColourSpace.from_codes(ord(codes[1]), ord(codes[2])) if codes else SRGB
    return _through_pillow(AvifImagePlugin.AvifImageFile(io.BytesIO(head + data[65536:])), space)


def _webp(data: bytes) -> Opened:
    try:
        return _through_pillow(WebPImagePlugin.WebPImageFile(io.BytesIO(data)))
    except Image.DecompressionBombError:  # Pillow's own cap is lower than ours.
        size = WebPImagePlugin._get_size(data[:30]) or (0, 0)
        return Opened(size, lambda: from_samples(imagecodecs.webp_decode(data)))


def _gif(data: bytes) -> Opened:
    width, height = struct.unpack_from("<HH", data, 6)
    if width * height > MAX_ANIMATION_PIXELS:
        # Pillow applies its own cap to a frame's disposal, which a first frame alone does not need.
        data = _GIF_DISPOSAL.sub(lambda flags: bytes([ord(flags[0]) & 1]), data, count=1)
    return _through_pillow(GifImagePlugin.GifImageFile(io.BytesIO(data)))


def _heif(data: bytes) -> Opened:
    import pillow_heif

    # libheif turns it upright, and refuses to decode a picture much larger than its header says.
    file = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=True)

    def decode() -> Image.Image:
        pixels = file.data
        return _eight_bit(
            Image.frombytes(file.mode, file.size, pixels, "raw", file.mode, file.stride)
        )

    codes = file.info.get("nclx_profile") or {}
    space = ColourSpace.from_codes(
        codes.get("color_primaries", 0), codes.get("transfer_characteristics", 0)
    )
    return Opened(file.size, decode, colours=_either(file.info.get("icc_profile") or b"", space))


def _jpeg_xl(data: bytes) -> Opened:
    size, bits, space = jpegxl.header_of(data)

    def decode() -> Image.Image:
        return from_samples(imagecodecs.jpegxl_decode(data, index=0), space, bits)

    return Opened(size, decode, colours=_after_samples(space))


OPENERS: dict[str, Callable[[bytes], Opened]] = {
    "PNG": _png,
    "TIFF": _tiff,
    "AVIF": _avif,
    "HEIF": _heif,
    "JXL": _jpeg_xl,
    "WEBP": _webp,
    "GIF": _gif,
    "BMP": lambda data: _through_pillow(BmpImagePlugin.BmpImageFile(io.BytesIO(data))),
}
