"""JPEG, which most pictures are: taken apart by segment, and decoded without the GIL."""

import io
import re
import struct
from dataclasses import dataclass

import simplejpeg
from PIL import Image, JpegImagePlugin

from caption_assets.images.geometry import Size, orientation_in

_APP0, _EXIF, _ICC, _ADOBE, _SCAN = 0xE0, 0xE1, 0xE2, 0xEE, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_START, _END = b"\xff\xd8", b"\xff\xd9"
_BARE_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
# Inside a scan, 0xff is followed only by zero or by a restart marker.
_AFTER_SCAN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
_MAX_SEGMENTS = 20_000
_MAX_SCANS = 256
"""Encoders write about ten. Each costs a pass over the whole picture, however short it is."""


@dataclass(slots=True)
class Jpeg:
    bare: bytes = b""
    """The first picture of the file, less all metadata, thumbnails and trailing bytes."""
    size: Size = (0, 0)
    channels: int = 0
    common: bool = False
    """Whether it is of a kind that every server's decoder reads."""
    orientation: int = 1
    profile: bytes = b""


def take_apart(data: bytes) -> Jpeg:
    jpeg, view = Jpeg(), memoryview(data)
    kept: list[bytes | memoryview] = [_START]
    profile: list[bytes] = []
    position, scans = 2, 0
    for _ in range(_MAX_SEGMENTS):
        if scans and data[position : position + 2] in (_END, _START, b""):
            break
        segment = _SEGMENT.search(data, position)
        if segment is None or (scans and _END in data[position : segment.start()]):
            break
        start, body, marker = segment.start(), segment.end(), segment[1][0]
        position = max(body, start + 2 + int.from_bytes(segment[2]))
        if marker == _SCAN:
            scans += 1
            following = _AFTER_SCAN.search(data, position)
            position = following.start() if following else len(data)
        elif marker in _FRAMES and not jpeg.channels:
            bits, height, width, jpeg.channels = struct.unpack_from(">BHHB", data, body)
            jpeg.size = width, height
            jpeg.common = bits == 8 and marker in (_BASELINE, _EXTENDED, _PROGRESSIVE)
        # The JFIF and Adobe segments tell the decoder what the channels are.
        if marker < _APP0:
            kept.append(view[start:position])
        elif marker == _APP0 and data.startswith(b"JFIF\0", body) and _BARE_JFIF not in kept[:2]:
            kept.insert(1, _BARE_JFIF)
        elif marker == _ADOBE and data.startswith(b"Adobe", body) and position - body >= 12:
            kept.append(b"\xff\xee\x00\x0e" + data[body : body + 12])
        elif marker == _EXIF and data.startswith(b"Exif\0", body) and jpeg.orientation == 1:
            jpeg.orientation = orientation_in(data[body + 6 : position])
        elif marker == _ICC and data.startswith(b"ICC_PROFILE\0", body):
            profile.append(data[body + 12 : position])
    if not scans:
        raise ValueError("the file ends before its pixels begin")
    if scans > _MAX_SCANS:
        raise ValueError(f"it has {scans} scans; the limit is {_MAX_SCANS}")
    jpeg.bare = b"".join([*kept, _END])
    jpeg.profile = b"".join(part[2:] for part in sorted(profile))
    return jpeg


def is_flawless(jpeg: Jpeg) -> bool:
    """Whether it decodes with no complaint. One eighth of the size still reads every byte."""
    return _decode_strictly(jpeg, "GRAY", (1, 1)) is not None


def decode(jpeg: Jpeg, at_least: Size) -> Image.Image:
    """The picture at the smallest scale that the decoder offers above `at_least`."""
    if jpeg.channels == 4:
        _decode_strictly(jpeg, "CMYK", (1, 1))
    elif picture := _decode_strictly(jpeg, "GRAY" if jpeg.channels == 1 else "RGBX", at_least):
        return picture
    # Pillow knows the conventions of CMYK and rare subsamplings, and forgives what viewers do.
    picture = JpegImagePlugin.JpegImageFile(io.BytesIO(jpeg.bare))
    picture.draft(None, at_least)
    picture.load()
    return picture


def _decode_strictly(jpeg: Jpeg, colours: str, at_least: Size) -> Image.Image | None:
    """None if the decoder complains, unless it is of missing pixels, which it would paint grey."""
    try:
        pixels = simplejpeg.decode_jpeg(
            jpeg.bare, colours, min_width=at_least[0], min_height=at_least[1], strict=True
        )
    except ValueError as error:
        if re.search("premature end|found marker 0xd9", str(error), re.IGNORECASE):
            raise ValueError("the file is cut short") from None
        return None
    mode = "L" if colours == "GRAY" else colours
    return Image.frombuffer(mode, (pixels.shape[1], pixels.shape[0]), pixels, "raw", mode, 0, 1)
