"""A text file, gzipped or not, as lines that know their byte offsets."""

import codecs
import gzip
import heapq
import io
import logging
import statistics
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO, cast

from caption_assets.errors import SourceError

MAX_LINE_BYTES = 64 << 20
"""Room for a large picture in base64."""
MAX_WHOLE_BYTES = 512 << 20
"""For a file that has to be converted in memory."""
BLOCK_BYTES = 1 << 20
UTF_8 = "utf-8"
_NARROW = (UTF_8, "cp1252")
_WIDE = ("utf-16", "utf-16-le", "utf-16-be")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_ASCII = bytes(range(128))
_SAMPLE_LINES = 15
_log = logging.getLogger(__name__)

Line = tuple[int, str | None]
"""Its offset and its text, which is None if it is too long. Bytes that cannot be decoded are kept
as surrogates, so that they cost their own row and no other."""


class TextFile:
    """Reads a stream as lines, starting at any offset where one starts."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str | None = None) -> None:
        self.name = name
        self.encoding: str | None = None
        """It is settled by the first text that is not ASCII, however late in the file that is."""
        self.sheet: str | None = None
        """The sheet of a workbook that the text was made from."""
        self._given = encoding
        self._codec: str | None = None
        self._example = ""
        self._stream = stream
        if name.lower().endswith(".gz"):
            # gzip asks for small pieces, and each would be a request to a remote file.
            self._buffer = io.BufferedReader(cast(io.RawIOBase, stream), BLOCK_BYTES)
            self._stream = cast(BinaryIO, gzip.GzipFile(fileobj=self._buffer, mode="rb"))
        self.position = 0
        """How far it has been read, after decompression."""

    def read_byte_order(self) -> None:
        """Heeds a byte-order mark. UTF-16, whose lines cannot be cut by byte, becomes UTF-8."""
        if self._given and not self._given.startswith(("utf-16", "utf-32")):
            return
        head = self.read_at(0, 64)
        if head.startswith(codecs.BOM_UTF8):
            self.encoding = self._codec = UTF_8
        elif self._given or b"\0" in head[:2] or head.startswith(_WIDE_MARKS):
            self.encoding = self._given or _detected(head, _WIDE, judged=len(head))
            if not self.encoding:
                raise not_text(self.name)
            text = self.whole().decode(self.encoding, errors="replace")
            self.replace_with(io.BytesIO(text.encode()))

    def replace_with(self, converted: BinaryIO) -> None:
        """From here on, this UTF-8 text is read in place of the file's own bytes."""
        self._stream, self._codec, self.position = converted, UTF_8, 0

    def whole(self) -> bytes:
        data = io.BytesIO()
        while block := self.read_at(data.tell(), 8 * BLOCK_BYTES):
            if data.write(block) and data.tell() > MAX_WHOLE_BYTES:
                raise SourceError(
                    f"{self.name} has over {MAX_WHOLE_BYTES >> 20} MiB, which is the limit for its "
                    "kind of file. Save it as UTF-8 CSV, JSON lines or one JSON array."
                )
        return data.getvalue()

    def decoded(self, data: bytes, nearby: Sequence[bytes] = ()) -> str:
        if self._codec is None and not data.isascii():
            # Several lines vote, so that a stray byte or a chance likeness does not decide.
            # A line that is in no encoding fails as a row. It must not stop the list.
            sample = heapq.nlargest(_SAMPLE_LINES, dict.fromkeys([data, *nearby]), _non_ascii)
            votes = [_detected(one, _NARROW) or UTF_8 for one in sample if not one.isascii()]
            self.encoding = self._codec = self._given or statistics.mode(votes)
            line = sample[0]
            start = max(0, len(line) - len(line.lstrip(_ASCII)) - 30)
            self._example = line[start : start + 70].decode(self._codec, errors="replace").strip()
        text = data.decode(self._codec or UTF_8, errors="surrogateescape")
        # Files joined with `cat` have a byte-order mark in the middle too.
        return text.removeprefix("\ufeff").rstrip("\r")

    def report_encoding(self) -> None:
        if not self._given and self.encoding not in (None, UTF_8):
            _log.warning(
                "%s is not UTF-8, so it is read as %s%s. If that is wrong, set source.encoding, "
                "such as to utf-8 or cp1251.",
                self.name,
                "UTF-16" if self.encoding in _WIDE else "Windows-1252",
                f", as in {self._example!r}" if self._example else "",
            )

    def line_ending(self) -> str:
        """A carriage return alone ends lines only in a file that has no line feeds."""
        head = self.read_at(0, 1 << 16)
        if b"\0" in head.lstrip().partition(b"\n")[0]:
            raise not_text(self.name)
        return "\r" if head.count(b"\r") > 2 * head.count(b"\n") + (b"\n" in head) else "\n"

    def lines(self, offset: int, ending: str) -> Iterator[Line]:
        """From `offset`, where a line must start. Only one of these may be in use at a time."""
        pieces: list[bytes] = []
        length = 0
        while block := self.read_at(offset + length, BLOCK_BYTES):
            *whole, rest = block.split(ending.encode())
            nearby = whole[1:]  # The first may be only the end of a line.
            for piece in whole:
                length += len(piece)
                if length <= MAX_LINE_BYTES:
                    line = b"".join((*pieces, piece)) if pieces else piece
                    yield offset, self.decoded(line, nearby)
                elif length - len(piece) <= MAX_LINE_BYTES:
                    yield offset, None
                offset, length, pieces = offset + length + 1, 0, []
            length += len(rest)
            if length <= MAX_LINE_BYTES:
                pieces.append(rest)
            elif length - len(rest) <= MAX_LINE_BYTES:
                yield offset, None
        if 0 < length <= MAX_LINE_BYTES:
            yield offset, self.decoded(b"".join(pieces))

    def read_at(self, offset: int, size: int) -> bytes:
        try:
            if offset != self.position:
                self._stream.seek(offset)
            data = self._stream.read(size)
        except (EOFError, OSError, zlib.error) as error:
            raise SourceError(
                f"{self.name} is damaged or cut short ({error}). "
                "Fetch or write it again, or leave it out."
            ) from error
        self.position = offset + len(data)
        return data


def is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def not_text(name: str) -> SourceError:
    return SourceError(
        f"{name} is not text, or mixes encodings, or is in another than source.encoding. "
        'Save it as UTF-8 (in Excel, "CSV UTF-8").'
    )


def too_long(name: str) -> SourceError:
    return SourceError(
        f"{name} starts with a line of over {MAX_LINE_BYTES >> 20} MiB, which is the limit. "
        "A list has one row on each line."
    )


def _non_ascii(line: bytes) -> int:
    return len(line.translate(None, _ASCII))


def _detected(sample: bytes, encodings: Sequence[str], judged: int = 1) -> str | None:
    """The library's choice among the encodings that can decode the whole sample.

    It also judges how much the first `judged` bytes look like prose. URLs, tags and symbols do
    not, so judging more of a line would take some UTF-8, such as "5 €", for Windows-1252.
    """
    import charset_normalizer

    best = charset_normalizer.from_bytes(
        sample,
        steps=1,
        chunk_size=judged,
        threshold=100,
        cp_isolation=list(encodings),
        preemptive_behaviour=False,
    ).best()
    return codecs.lookup(best.encoding).name if best else None
