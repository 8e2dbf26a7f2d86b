"""A video file in; frames, scenes and cut files out.

`decoders` is the way in. Only its worker processes import PyAV, through the modules that do the
work: `reading`, `rendering`, `sampling`, `scenes` and `cutting`. This module says what counts as
a video, and loads no codec.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from caption_assets.digests import digest
from caption_assets.media.image import looks_like_picture
from caption_assets.media.info import PictureInfo

PREPARATION = 1
"""Part of each fingerprint of a clip. Raise it with any change to the frames that are sent."""

MAX_CLIP_BYTES = 32 << 30
MAX_SECONDS = 12 * 3600
MAX_FRAME_PIXELS = 8192 * 4352
CUT_FROM = "caption-assets cut of "
"""It starts the comment of a cut file. An MP4 has that in its last bytes."""
HEAD_BYTES = 512
"""How much of a file `container_of` needs."""

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".webm", ".mkv", ".avi", ".mpg", ".mpeg"}
    | {".ts", ".mts", ".m2ts", ".flv", ".wmv", ".ogv"}
)


class Container(NamedTuple):
    """One kind of video file."""

    format: str
    """What a row's record calls it."""
    demuxer: str
    suffix: str
    media_type: str
    signature: bytes


CONTAINERS = (
    Container("MOV", "mov", ".mov", "video/mp4", rb".{4}(ftypqt|moov|mdat|free|wide|skip)"),
    Container("MP4", "mov", ".mp4", "video/mp4", rb".{4}ftyp"),
    Container("WEBM", "matroska", ".webm", "video/webm", rb"\x1aE\xdf\xa3.{,60}webm"),
    Container("MKV", "matroska", ".mkv", "video/x-matroska", rb"\x1aE\xdf\xa3"),
    Container("AVI", "avi", ".avi", "video/x-msvideo", rb"RIFF.{4}AVI"),
    Container("MPEG-PS", "mpeg", ".mpeg", "video/mpeg", rb"\0\0\x01\xba"),
    Container("MPEG-TS", "mpegts", ".ts", "video/mp2t", rb"G.{187}G.{187}G|(.{4}G.{187}){2}.{4}G"),
    Container("FLV", "flv", ".flv", "video/x-flv", rb"FLV\x01"),
    Container("WMV", "asf", ".wmv", "video/x-ms-wmv", rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11"),
    Container("OGG", "ogg", ".ogv", "video/ogg", rb"OggS"),
    Container("GIF clip", "gif", ".gif", "image/gif", rb"GIF8[79]a"),
)
"""All that are ever opened. FFmpeg has others, such as playlists, which name files and URLs."""
CLIP_FORMATS = frozenset(container.format for container in CONTAINERS)


def container_of(head: bytes) -> Container | None:
    """By a file's first bytes. HEIC and AVIF pictures begin as MP4 does, and are no videos."""
    if head.startswith(b"GIF8"):
        return CONTAINERS[-1]
    if looks_like_picture(head):
        return None
    return next((one for one in CONTAINERS if re.match(one.signature, head, re.DOTALL)), None)


def looks_like_video(head: bytes) -> bool:
    """Whether a file's first bytes are those of a video, other than a GIF."""
    return container_of(head) not in (None, CONTAINERS[-1])


def is_clip(pictures: Sequence[PictureInfo]) -> bool:
    """Whether a row's record is of a clip. Only a row that has been decoded can tell."""
    return bool(pictures) and pictures[0].format in CLIP_FORMATS


class Span(NamedTuple):
    """A part of a video, in seconds from its first frame. Times are whole milliseconds."""

    start: float
    end: float | None
    """None for the video's own end."""

    def spelt(self, between: str) -> str:
        times = (f"{time:.3f}".rstrip("0").rstrip(".") for time in self if time is not None)
        return between.join(times)


def clip_hash(file_sha256: str, span: Span | None) -> str:
    """Names what a clip shows. A span's is not its file's, so nothing takes one for the other."""
    return digest(file_sha256, span.spelt(","), length=64) if span else file_sha256


def cut_comment(file_sha256: str, span: Span | None) -> str:
    """What a cut file says of itself: which clip it is, and where that lay in its video."""
    return CUT_FROM + clip_hash(file_sha256, span) + (f" at {span.spelt(',')}" if span else "")


def was_cut_at(comment: str, span: Span) -> bool:
    return comment.startswith(CUT_FROM) and comment.endswith(f" at {span.spelt(',')}")
