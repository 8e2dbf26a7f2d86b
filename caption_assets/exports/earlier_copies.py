"""Finds, by their content, the pictures that earlier exports put in a target."""

import hashlib
import os
import re
import sqlite3
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

import pyarrow as pa

from caption_assets.exports.ledger import FileLedger
from caption_assets.media.clips import LocalClip, read_through
from caption_assets.media.info import PictureInfo
from caption_assets.media.video import CUT_FROM
from caption_assets.sources import names
from caption_assets.sources.base import ClipFile
from caption_assets.sources.clips.files import PIECE_BYTES

_CUT_FROM = re.compile(re.escape(CUT_FROM.encode()) + rb"([0-9a-f]{64})")
_COMMENT_WITHIN = 512
"""Bytes from the end of a cut file."""


class EarlierCopies:
    """An index of those pictures by size. It is built at the first question, which is rare."""

    def __init__(self, ledger: FileLedger, folder: Path, scratch: Path) -> None:
        self._ledger = ledger
        self._folder = folder
        self._spool = scratch / "earlier-pictures"
        # An unnamed database spills to disk, so memory does not grow with the number of files.
        self._db = sqlite3.connect("")

    def close(self) -> None:
        self._db.close()

    def find(self, picture: PictureInfo) -> bytes | None:
        query = "SELECT path, start FROM places WHERE size = ?"
        for path, start in self._index.execute(query, [picture.bytes]).fetchall():
            with suppress(OSError), open(path, "rb") as file:
                file.seek(start)
                data = file.read(picture.bytes)
                if hashlib.sha256(data).hexdigest() == picture.sha256:
                    return data
        return None

    def find_clip(self, clip: PictureInfo) -> LocalClip | None:
        """The video itself, or else a file that was cut from it, whose comment names the clip."""
        query = "SELECT size, path, start FROM places WHERE size = ?"
        for place in self._index.execute(query, [clip.bytes]).fetchall():
            with suppress(OSError):
                if (found := _clip_at(*place)).file_sha256 == clip.sha256:
                    return found
        query = "SELECT size, path, start FROM cuts WHERE clip = ?"
        for place in self._cuts.execute(query, [clip.sha256]).fetchall():
            with suppress(OSError):
                return _clip_at(*place)
        return None

    @cached_property
    def _cuts(self) -> sqlite3.Connection:
        self._db.execute("CREATE TABLE cuts (clip, size, path, start)")
        self._db.execute("CREATE INDEX by_clip ON cuts (clip)")
        for size, path, start in self._index.execute("SELECT size, path, start FROM places"):
            with suppress(OSError):
                length = min(size, _COMMENT_WITHIN)
                tail = b"".join(_pieces(length, path, start + size - length))
                if found := _CUT_FROM.search(tail):
                    cut = (found[1].decode(), size, path, start)
                    self._db.execute("INSERT INTO cuts VALUES (?, ?, ?, ?)", cut)
        return self._db

    @cached_property
    def _index(self) -> sqlite3.Connection:
        self._db.execute("CREATE TABLE places (size, path, start)")
        self._db.execute("CREATE INDEX by_size ON places (size)")
        for written in self._ledger:
            with suppress(OSError, tarfile.TarError, pa.ArrowException):
                places = self._places_in(self._folder / written.name)
                rows = ((size, os.fsencode(path), start) for size, path, start in places)
                self._db.executemany("INSERT INTO places VALUES (?, ?, ?)", rows)
        return self._db

    def _places_in(self, path: Path) -> Iterator[tuple[int, Path, int]]:
        """The size, the file and the offset of each picture that one exported file holds."""
        if names.is_row(path.name, "all"):
            yield path.stat().st_size, path, 0
        elif path.suffix == ".tar":
            with tarfile.open(path, "r:") as tar:
                yield from ((member.size, path, member.offset_data) for member in tar)
        elif path.suffix == ".parquet":
            # Parquet gives no single value cheaply, so its pictures are copied out once.
            with self._spool.open("ab") as spool:
                for data in _embedded_pictures(path):
                    yield len(data), self._spool, spool.tell()
                    spool.write(data)


def _clip_at(size: int, path: bytes, start: int) -> LocalClip:
    return read_through(ClipFile(lambda: _pieces(size, path, start)))


def _pieces(size: int, path: bytes, start: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(start)
        for done in range(0, size, PIECE_BYTES):
            yield file.read(min(PIECE_BYTES, size - done))


def _embedded_pictures(path: Path) -> Iterator[bytes]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        columns = [n for n in ("images", "image", "video") if n in file.schema_arrow.names]
        for batch in file.iter_batches(64, columns=columns):
            for cell in chain.from_iterable(batch.to_pydict().values()):
                for picture in cell if isinstance(cell, list) else [cell]:
                    if isinstance(picture, dict) and picture.get("bytes"):
                        yield picture["bytes"]
