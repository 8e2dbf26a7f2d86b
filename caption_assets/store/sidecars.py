"""The ledger of the sidecars that a dataset's exports wrote, which tells them from a person's.

A sidecar is known by hashes of its text, its name and its picture. So it is still known after its
folder has moved, and the ledger holds no file's name. Whitespace does not count.
"""

import gzip
import io
import os
import re
import sqlite3
import threading
import time
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import xxhash

from caption_assets.sources import names
from caption_assets.store.storage import Storage

_FOLDER = "sidecars"
_FILE = re.compile(r"(?:(?P<number>\d+)-)?[0-9a-f]{16}\.jsonl\.gz")
_WHITESPACE = re.compile(r"[\s\x00-\x1f\ufeff]+")
_BITS = (1 << 63) - 1
"""SQLite's integers are signed."""

Affixes = tuple[str, str]
"""An export's prefix and suffix."""


class Note(NamedTuple):
    """One text that an export had for one file. Each number is a `mark`, or 0 if unknown."""

    target: str
    """Stands for the folder that was exported to."""
    stem: int
    ending: str
    text: int
    picture: int = 0
    """The content hash of the row that the text describes."""
    key: int = 0
    beside: int = 0
    """The picture file that it was written for: the row's first, or a person's copy of that."""
    condition: int = 0
    """The export's `where`."""
    prefix: str = ""
    suffix: str = ""
    replaced: str | None = None
    """The person's text that the file held before any export."""
    in_source: bool = False
    quoted: bool = False
    """A person's own file holds this very text, so the text alone does not make a file ours."""
    adopted: bool = False
    """The file was a person's, and became ours only because `edit` took it in."""
    current: bool = True
    """False once a later export has replaced or removed the file."""
    frame: str = ""
    """For a file with a template or several lines, where its captions stand: see exports/frames."""
    edit: int | None = None
    """The edit that the text was made from, or 0 if the row had none. None if unknown."""


class WrittenSidecars:
    """Reads and extends one dataset's ledger. Any thread may ask.

    The ledger is a series of immutable files, in which a later note replaces an earlier one.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._loaded: set[str] = set()
        self._listed_at = float("-inf")

    def is_ours(self, text: str | None) -> bool:
        """Whether an export wrote this text, for any row."""
        if text is None or self._first("text = ? AND quoted", text_mark(text)):
            return False
        return self._first("text = ?", text_mark(text)) is not None

    def before_us(self, key: str, text: str | None) -> str | None:
        """What the sidecar held before any export. Text that is not ours comes back as it is."""
        seen = set()
        while text is not None and self.is_ours(text):
            if text in seen:
                return None
            seen.add(text)
            notes = self._notes("text = ? AND key = ?", text_mark(text), mark(key))
            notes = notes or self._notes("text = ? LIMIT 100", text_mark(text))
            notes = [note for note in notes if note.in_source] or notes
            earlier = [note.replaced for note in notes if note.replaced is not None]
            text = min(earlier, key=self.is_ours, default=None)
        return text

    def at(self, stem: str, ending: str, targets: Collection[str] | None = None) -> list[Note]:
        """The notes on one file name, in `targets` or else anywhere."""
        notes = self._notes("stem = ? AND ending = ?", mark(stem), ending)
        return [note for note in notes if targets is None or note.target in targets]

    def recognise(
        self, targets: Collection[str], stem: str, ending: str, text: str, pictures: Iterable[int]
    ) -> Note | None:
        """The note that shows a file to be ours. `pictures` are those that lie beside it.

        It is ours if it is what we last wrote under its name, or if it was renamed along with its
        picture. Our text that a person copied to another picture's sidecar is theirs.
        """
        hashed, whole = text_mark(text), whole_file_mark(_whole_file_hash(text))
        found = self._notes("text IN (?, ?) AND stem = ?", hashed, whole, mark(stem))
        found = [note for note in found if note.target in targets or not note.quoted]
        if any(note.current for note in self.at(stem, ending, targets)):
            found = [n for n in found if n.current and n.target in targets and n.ending == ending]
        if found:
            note = max(found, key=lambda note: (note.target in targets, bool(note.picture)))
            return note if note.picture else self._with_picture(note, hashed)
        # Each picture costs a hash of its file, which a text that we never wrote does not need.
        for picture in pictures if self._first("text = ?", hashed) else ():
            query = "text = ? AND beside = ? AND stem <> ?"
            for renamed in self._notes(query, hashed, picture, mark(stem)):
                if not renamed.quoted or (renamed.adopted and renamed.target in targets):
                    return renamed
        return None

    def last_beside(self, picture_file: int, ending: str, targets: Collection[str]) -> list[Note]:
        """The notes on that picture's sidecar, under the name that it had at the last export."""
        query = "beside = ? AND ending = ? AND current ORDER BY rowid"
        notes = [n for n in self._notes(query, picture_file, ending) if n.target in targets]
        return [note for note in notes if note.stem == notes[-1].stem]

    def _with_picture(self, note: Note, text: int) -> Note:
        """Version 0.1.0 noted a file's name in one place, and its text's picture in another."""
        other = self._first("text = ? AND stem = ?", text, note.stem)
        if other := other or self._first("text = ?", text):
            return note._replace(picture=other.picture, key=other.key, beside=other.beside)
        return note._replace(adopted=True)

    def describes(self, text: str, picture_file: int) -> bool:
        return self._first("text = ? AND beside = ?", text_mark(text), picture_file) is not None

    def originals_of(self, picture_file: int) -> set[int]:
        """The rows' pictures that exports have taken that file for, as `--match-names` does."""
        found = self._query("SELECT DISTINCT picture FROM notes WHERE beside = ?", picture_file)
        return {picture for (picture,) in found}

    def was_found_beside(self, picture: int, text: str) -> bool:
        """Whether an export has seen a person's file with this text beside that picture."""
        notes = self._notes("beside = ?", picture)
        return any(one_line(note.replaced or "") == one_line(text) for note in notes)

    def affixes(
        self, targets: Collection[str] | None = None, *, unfiltered: bool = False
    ) -> set[Affixes]:
        """Those of exports to `targets` or else anywhere. `unfiltered` ones had no `where`."""
        return self._affixes("condition = 0" if unfiltered else "1", targets)

    def affixes_of(
        self, key: int, picture_file: int, targets: Collection[str] | None = None
    ) -> set[Affixes]:
        """Those that one row was exported with, also before it was renamed or cropped."""
        return self._affixes("key = ? OR beside = ?", targets, key, picture_file)

    def _affixes(
        self, condition: str, targets: Collection[str] | None, *values: object
    ) -> set[Affixes]:
        query = f"SELECT DISTINCT target, prefix, suffix FROM notes WHERE {condition}"
        found = self._query(query, *values)
        return {(a, b) for target, a, b in found if targets is None or target in targets}

    def endings(self) -> set[str]:
        return {ending for (ending,) in self._query("SELECT DISTINCT ending FROM notes") if ending}

    def add(self, notes: Iterable[Note]) -> None:
        """They are known to this object even if the store then cannot be written."""
        with self._lock:
            db, buffer, count = self._database(), io.BytesIO(), 0
            with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=1, mtime=0) as file:
                for note in notes:
                    db.execute(_INSERT, note)
                    file.write(msgspec.json.encode(note) + b"\n")
                    count += 1
            if count:
                data = buffer.getvalue()
                number = max(map(_number, self._loaded), default=0) + 1
                name = f"{number:06}-{xxhash.xxh3_64_hexdigest(data)}.jsonl.gz"
                self._storage.write(f"{_FOLDER}/{name}", data)
                self._loaded.add(name)

    def forget_all_but(self, pictures: Collection[int], keys: Collection[int]) -> None:
        """Keep nothing but hashes of other rows. Their stale sidecars are still known as ours."""
        with self._lock:
            self._listed_at = float("-inf")
            notes, old = self._notes("1"), set(self._loaded)
            self.add(
                n if n.picture in pictures or n.key in keys else n._replace(replaced=None)
                for n in notes
            )
            self._storage.delete(f"{_FOLDER}/{name}" for name in old)

    def _first(self, condition: str, *values: object) -> Note | None:
        return next(iter(self._notes(f"{condition} LIMIT 1", *values)), None)

    def _notes(self, condition: str, *values: object) -> list[Note]:
        found = self._query(f"SELECT * FROM notes WHERE {condition}", *values)
        return [Note(*row)._replace(**_flags(row)) for row in found]

    def _query(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database().execute(query, values).fetchall()

    def _database(self) -> sqlite3.Connection:
        """The notes, with those that other processes have added: a daemon outlives exports."""
        if self._db is None:
            # An unnamed database spills to disk, so memory does not grow with the number of files.
            self._db = sqlite3.connect("", check_same_thread=False)
            weakref.finalize(self, self._db.close)
            self._db.executescript(_TABLE)
        if time.monotonic() - self._listed_at > self._storage.poll_seconds:
            listed = {file.name for file in self._storage.files(_FOLDER, _FILE.fullmatch)}
            for name in sorted(listed - self._loaded, key=lambda name: (_number(name), name)):
                self._db.executemany(_INSERT, self._read(name))
                self._loaded.add(name)
            self._listed_at = time.monotonic()
        return self._db

    def _read(self, name: str) -> Iterator[Note]:
        """A damaged file is passed over, which is safe: its sidecars then count as a person's."""
        data = self._storage.read(f"{_FOLDER}/{name}")
        if xxhash.xxh3_64_hexdigest(data) not in name:
            return
        with gzip.open(io.BytesIO(data)) as lines:
            yield from map(_DECODER.decode if _number(name) else _from_first_release, lines)


def mark(name: str) -> int:
    """The hash by which the ledger knows a name, a key or a picture's SHA-256."""
    return xxhash.xxh3_64_intdigest(os.fsencode(name)) & _BITS


def text_mark(text: str) -> int:
    return xxhash.xxh3_64_intdigest(one_line(text).encode()) & _BITS


def whole_file_mark(file_hash: str) -> int:
    """`Note.text` for a sidecar of which version 0.1.0 kept only the file's hash."""
    return int(file_hash, 16) & _BITS


def one_line(text: str) -> str:
    return _WHITESPACE.sub(" ", text).strip()


def _whole_file_hash(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(one_line(text).encode())


def _from_first_release(line: bytes) -> Note:
    text, picture, key, replaced = msgspec.json.decode(line)
    stem, picture = names.stem(key) if names.is_picture(key) else key, picture & _BITS
    # It names no target. Notes that differ only in what they replaced must not replace each other.
    target = "" if replaced is None else f"?{text_mark(replaced)}"
    marks = (text & _BITS, picture, mark(key), picture)
    return Note(target, mark(stem), "", *marks, replaced=replaced)


def _flags(row: Sequence[Any]) -> dict[str, Any]:
    """SQLite gives a note's four booleans as integers."""
    return dict(zip(Note._fields[-6:-2], map(bool, row[-6:-2]), strict=True))


def _number(name: str) -> int:
    """A file's place in the series. Those of version 0.1.0 have no number, and come first."""
    found = _FILE.fullmatch(name)
    return int(found["number"] or 0) if found else 0


_DECODER = msgspec.json.Decoder(Note)
_INSERT = f"INSERT OR REPLACE INTO notes VALUES ({', '.join('?' * len(Note._fields))})"
_TABLE = f"""
    CREATE TABLE notes ({", ".join(Note._fields)});
    CREATE UNIQUE INDEX by_text ON notes (text, stem, ending, target, picture);
    CREATE INDEX by_name ON notes (stem);
    CREATE INDEX by_key ON notes (key, text);
    CREATE INDEX by_picture ON notes (beside, text);
    CREATE INDEX quotations ON notes (text) WHERE quoted;
"""
