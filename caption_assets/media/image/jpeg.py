"""JPEG, which most pictures are: taken apart by segment, and decoded without the GIL."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image, JpegImagePlugin

from caption_assets.media.image.geometry import Size, orientation_in

_APP0, _EXIF, _ICC, _ADOBE, _SCAN = 0xE0, 0xE1, 0xE2, 0xEE, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_START, _END = b"\xff\xd8", b"\xff\xd9"
_BARE_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
# Inside a scan, 0xff is followed only by zero or by a restart marker.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_CUT = "the file is cut short"
_MAX_SEGMENTS = 20_000
_MAX_SCANS = 256
"""Encoders write about ten. Each costs a pass over the whole picture, however short it is."""
_SLIVER = 0.05
"""The share of its pixels that a picture may have lost, and still be captioned."""


@dataclass(slots=True)
class Jpeg:
    """A JPEG file, taken apart."""

    bare: bytes = b""
    """The first picture of the file, less all metadata, thumbnails and trailing bytes."""
    size: Size = (0, 0)
    channels: int = 0
    common: bool = False
    """Whether it is of a kind that every server's decoder reads."""
    is_cut: bool = True
    """Whether it lacks its end marker, or decoding has found that it lacks pixels."""
    may_be_cut: bool = False
    """Whether its scans are such that a cut in the last one leaves the rest of it whole."""
    orientation: int = 1
    profile: bytes = b""


def take_apart(data: bytes) -> Jpeg:
    jpeg, view = Jpeg(), memoryview(data)
    jfif, is_progressive = b"", False
    kept: list[bytes | memoryview] = []
    profile: list[bytes] = []
    scans: list[bytes] = []
    for marker, start, end in _segments(data):
        body = start + 4
        if marker == _END[1]:
            jpeg.is_cut = False
        elif marker < _APP0:
            kept.append(view[start:end])
            if marker == _SCAN:
                scans.append(data[body : start + 2 + int.from_bytes(data[start + 2 : body])])
            elif marker in _FRAMES and not jpeg.channels:
                bits, height, width, jpeg.channels = struct.unpack_from(">BHHB", data, body)
                jpeg.size = width, height
                is_progressive = marker == _PROGRESSIVE
                jpeg.common = bits == 8 and marker in (_BASELINE, _EXTENDED, _PROGRESSIVE)
        # The JFIF and Adobe segments tell the decoder what the channels are.
        elif marker == _APP0 and data.startswith(b"JFIF\0", body):
            jfif = _BARE_JFIF
        elif marker == _ADOBE and data.startswith(b"Adobe", body) and end - body >= 12:
            kept.append(b"\xff\xee\x00\x0e" + data[body : body + 12])
        elif marker == _EXIF and data.startswith(b"Exif\0", body) and jpeg.orientation == 1:
            jpeg.orientation = orientation_in(data[body + 6 : end])
        elif marker == _ICC and data.startswith(b"ICC_PROFILE\0", body):
            profile.append(data[body + 12 : end])
    _check_scans(scans, jpeg, is_progressive)
    jpeg.bare = b"".join([_START, jfif, *kept, _END])
    jpeg.profile = b"".join(part[2:] for part in sorted(profile))
    return jpeg


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each whole segment of the first picture. Junk is skipped."""
    found, size = _MARKER.search(data, 2), len(data)
    for _ in range(_MAX_SEGMENTS):
        if found is None:
            return
        start = found.start()
        if (marker := data[start + 1]) == _END[1]:
            yield marker, start, start + 2
            return
        if start + 4 > size:
            return
        length = data[start + 2] << 8 | data[start + 3]
        if (end := start + 2 + (length if length > 2 else 2)) > size:
            return
        found = _MARKER.search(data, end)
        if marker == _SCAN:
            end = found.start() if found else _end_of_content(data, end)
        yield marker, start, end


def _end_of_content(data: bytes, scan: int) -> int:
    """A download that was cut may be padded with zeros, which would decode as noise."""
    end = max(scan, len(data.rstrip(b"\0")))
    return end if len(data) - end > 16 else len(data)


def _check_scans(headers: list[bytes], jpeg: Jpeg, is_progressive: bool) -> None:
    if len(headers) > _MAX_SCANS:
        raise ValueError(f"it has {len(headers)} scans; the limit is {_MAX_SCANS}")
    # A file that is cut between two scans decodes with no complaint, but blurred. A channel's
    # last scan is the one that reaches the last bit of coefficient 63.
    last_scans = (header for header in headers if header[-2:] in (b"\x3f\x00", b"\x3f\x10"))
    finished = {channel for header in last_scans for channel in header[1:-3:2]}
    if not headers or (jpeg.is_cut and len(finished) < jpeg.channels):
        raise ValueError(_CUT)
    jpeg.may_be_cut = len(finished) >= jpeg.channels if is_progressive else len(headers) == 1


def grey_if_flawless(jpeg: Jpeg) -> Any:
    """Its grey pixels at one eighth of the size, which reads every byte. None on any complaint."""
    return _decode_strictly(jpeg, "GRAY", (1, 1))


def decode(jpeg: Jpeg, at_least: Size) -> Image.Image:
    """The picture at the smallest scale that the decoder offers above `at_least`."""
    if jpeg.channels == 4:
        _decode_strictly(jpeg, "CMYK", (1, 1))
    else:
        mode, colours = ("L", "GRAY") if jpeg.channels == 1 else ("RGBX", "RGBX")
        if (pixels := _decode_strictly(jpeg, colours, at_least)) is not None:
            return Image.frombuffer(mode, pixels.shape[1::-1], pixels, "raw", mode, 0, 1)
    # Pillow knows the conventions of CMYK and rare subsamplings, and forgives what viewers do.
    picture = JpegImagePlugin.JpegImageFile(io.BytesIO(jpeg.bare))
    picture.draft(None, at_least)
    picture.load()
    if jpeg.is_cut and (not jpeg.may_be_cut or _share_lost(picture) > _SLIVER):
        raise ValueError(_CUT)
    return picture


def _share_lost(picture: Image.Image) -> float:
    """The decoder paints what is missing in middle grey, from the cut to the end."""
    small = picture.resize((min(picture.width, 256), picture.height), Image.Resampling.NEAREST)
    pixels = np.atleast_3d(np.asarray(small))
    is_grey = ((pixels == 127) | (pixels == 128)).all(axis=2)
    last_rows = np.logical_and.accumulate(is_grey[::-1, -1])[::-1]
    return float(is_grey[last_rows].sum() / is_grey.size)


def _decode_strictly(jpeg: Jpeg, colours: str, at_least: Size) -> Any:
    """Its pixels. None if the decoder complains; a complaint of missing ones marks it as cut."""
    try:
        return simplejpeg.decode_jpeg(
            jpeg.bare, colours, min_width=at_least[0], min_height=at_least[1], strict=True
        )
    except ValueError as error:
        jpeg.is_cut |= bool(re.search("(?i)premature end|found marker 0xd9", str(error)))
        return None
