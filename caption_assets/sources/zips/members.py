"""A zip's members: where they lie, what they are called, and how one is unpacked."""

import bz2
import lzma
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, BinaryIO

import msgspec

from caption_assets.errors import RowError, SourceError
from caption_assets.media.image import MAX_PICTURE_BYTES
from caption_assets.sources.base import ClipFile
from caption_assets.sources.clips.files import PIECE_BYTES, in_tree
from caption_assets.sources.formats import SourceFile, Tree
from caption_assets.sources.trees.base import range_file

MAX_DIRECTORY_BYTES = MAX_PICTURE_BYTES
_HEADER = struct.Struct("<4s22xHH")
"""A member's own header: its signature, and the lengths of the two fields before its data."""
_MOST_HEADER_BYTES = _HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class ZipMember(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One file in a zip, with all that is needed to read it without the zip's directory."""

    path: str
    offset: int
    span: int
    """The bytes from `offset` that hold its header and data. They are no other member's."""
    packed_size: int
    size: int
    crc: int
    method: int
    encrypted: bool
    is_link: bool

    def fault(self, limit: int = MAX_PICTURE_BYTES) -> RowError | None:
        """Why it cannot be unpacked, as far as the directory tells."""
        if self.encrypted:
            return RowError("encrypted", f"{self.path} needs a password; unpack the zip first")
        if self.method not in _METHODS:
            method = zipfile.compressor_names.get(self.method, f"method {self.method}")  # type: ignore[attr-defined]
            detail = f"{self.path} is packed with {method}; unpack the zip first"
            return RowError("unsupported_compression", detail)
        if max(self.size, self.packed_size) > limit:
            return RowError("too_large", f"{self.path} is over the limit of {limit:,} bytes")
        if self.span < _HEADER.size + self.packed_size:
            return self._damaged("it overlaps another member, or lies outside the zip")
        return None

    def unpack(self, span: bytes) -> bytes:
        """Raises RowError. It never inflates more than the size that the directory gives."""
        start = self._header_size(span)
        return b"".join(
            self._unpacked(iter([span[start : start + self.packed_size]]), self.size + 1)
        )

    def as_clip(self, tree: Tree, zip: SourceFile) -> ClipFile:
        """Like `unpack`, a piece at a time. A member that is only stored is read in place."""

        def packed() -> ClipFile:
            with tree.open(zip) as stream:
                stream.seek(self.offset)
                start = self.offset + self._header_size(stream.read(_HEADER.size))
            return in_tree(tree, zip, start, self.packed_size)

        def pieces() -> Iterator[bytes]:
            yield from self._unpacked(packed().pieces(), PIECE_BYTES)

        def in_place() -> BinaryIO:
            open_file = packed().open
            assert open_file
            return open_file()

        is_at_hand = tree.local and self.method == zipfile.ZIP_STORED
        return ClipFile(pieces, in_place if is_at_hand else None, (zip, self.offset))

    def _header_size(self, head: bytes) -> int:
        signature, *lengths = _HEADER.unpack_from(head)
        size: int = _HEADER.size + sum(lengths)
        if signature != b"PK\3\4" or size + self.packed_size > self.span:
            raise self._damaged("its header is wrong")
        return size

    def _unpacked(self, packed: Iterator[bytes], piece_size: int) -> Iterator[bytes]:
        size = crc = 0
        try:
            for piece in _inflated(self.method, packed, piece_size):
                size, crc = size + len(piece), zlib.crc32(piece, crc)
                if size > self.size:
                    break
                yield piece
        except (zlib.error, lzma.LZMAError, OSError, EOFError) as error:
            raise self._damaged(str(error)) from error
        if (size, crc) != (self.size, self.crc):
            raise self._damaged("its size or checksum is wrong")

    def _damaged(self, cause: str) -> RowError:
        return RowError("damaged_member", f"{self.path}: {cause}; copy or download the zip again")


def read_directory(stream: BinaryIO, file: SourceFile) -> list[ZipMember]:
    """The zip's files, in the order in which they lie."""

    def fetch(start: int, size: int) -> bytes:
        if size > MAX_DIRECTORY_BYTES:
            raise SourceError(
                f"The list of members of {file.path} is over the limit of "
                f"{MAX_DIRECTORY_BYTES >> 20} MiB. Unpack it, or split it into several zips."
            )
        stream.seek(start)
        return stream.read(size)

    try:
        with zipfile.ZipFile(range_file(file, fetch)) as archive:
            infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError, struct.error) as error:
        raise SourceError(
            f"{file.path} is cut short, damaged or not a zip: {error}. Copy or download it again."
        ) from error
    members = []
    ends = [*(info.header_offset for info in infos[1:]), file.size]
    for info, end in zip(infos, ends, strict=False):
        if path := _path(info):
            offset = info.header_offset
            end = min(end, file.size, offset + _MOST_HEADER_BYTES + info.compress_size)
            member = ZipMember(
                path=path,
                offset=offset,
                span=max(0, end - offset) if offset >= 0 else 0,
                packed_size=info.compress_size,
                size=info.file_size,
                crc=info.CRC,
                method=info.compress_type,
                encrypted=bool(info.flag_bits & _ENCRYPTED),
                is_link=stat.S_ISLNK(info.external_attr >> 16),
            )
            members.append(member)
    return members


def _path(info: zipfile.ZipInfo) -> str:
    """A relative path that stays inside the zip. It is empty for a folder."""
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        # macOS and Linux write UTF-8 names without the flag that says so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    parts = name.replace("\\", "/").split("/")
    if not parts[-1]:
        return ""
    return "/".join("_" if part == ".." else part for part in parts if part not in ("", "."))


def _inflated(method: int, pieces: Iterator[bytes], piece_size: int) -> Iterator[bytes]:
    """`zipfile` cannot be used for this, as it inflates bzip2 and LZMA without any bound."""
    if method == zipfile.ZIP_STORED:
        yield from pieces
        return
    decompressor: Any = zlib.decompressobj(-zlib.MAX_WBITS)
    first = next(pieces, b"")
    if method == zipfile.ZIP_BZIP2:
        decompressor = bz2.BZ2Decompressor()
    elif method == zipfile.ZIP_LZMA:
        # The properties follow a 4-byte prefix. With "size unknown", they are a .lzma header.
        first = first[4:9] + b"\xff" * 8 + first[9:]
        decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=MAX_PICTURE_BYTES)
    for packed in chain([first], pieces):
        while not decompressor.eof and (piece := decompressor.decompress(packed, piece_size)):
            yield piece
            # zlib hands back the input that it has not used. The others keep it.
            packed = getattr(decompressor, "unconsumed_tail", b"")
