"""The blob that says where each row of a zip is."""

import zlib

import msgspec

from caption_assets.media.video import Span
from caption_assets.sources.zips.members import ZipMember


class ZipRow(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One row of a zip. Its sidecars are read with it."""

    pictures: list[ZipMember]
    sidecars: list[ZipMember]
    metadata: str
    """What metadata files and the files beside the zip say about it, as JSON."""
    problem: tuple[str, str] | None
    span: Span | None = None


def pack(rows: list[ZipRow]) -> bytes:
    return zlib.compress(msgspec.json.encode(rows))


def unpack(data: bytes) -> list[ZipRow]:
    return msgspec.json.decode(zlib.decompress(data), type=list[ZipRow])
