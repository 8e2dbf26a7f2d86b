"""The sidecars that exports have written, so that ours are never taken for a person's.

They are known by their text, and for good, since people rename and copy them along with their
pictures. Whether a file may be replaced is another question, which a target's ledger answers.
"""

import gzip
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import msgspec
import xxhash

from caption_assets.sources.base import Row, ShardReader
from caption_assets.store.storage import Storage

_FOLDER = "sidecars"


class _Note(msgspec.Struct, array_like=True):
    text: int
    picture: int
    key: str
    replaced: str | None


class WrittenSidecars:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._buffer = io.BytesIO()
        self._new: gzip.GzipFile | None = None

    def add(self, text: str, picture: str, key: str, replaced: str | None) -> None:
        """`picture` is a content hash, and `replaced` is what the file held before."""
        self._append(_Note(_hash(text), _hash(picture), key, replaced))

    def _append(self, note: _Note) -> None:
        self._new = self._new or gzip.GzipFile(fileobj=self._buffer, mode="wb", mtime=0)
        self._new.write(msgspec.json.encode(note) + b"\n")

    def save(self) -> str | None:
        """Store what was added, and return the file's name."""
        if not self._new:
            return None
        self._new.close()
        data = self._buffer.getvalue()
        name = f"{xxhash.xxh3_64_hexdigest(data)}.jsonl.gz"
        self._storage.write(f"{_FOLDER}/{name}", data)
        return name

    def keep_only(self, pictures: Iterable[str]) -> None:
        if files := self._storage.files(_FOLDER):
            wanted = set(map(_hash, pictures))
            for note in chain.from_iterable(self._notes.values()):
                if note.picture in wanted:
                    self._append(note)
            kept = self.save()
            self._storage.delete(f"{_FOLDER}/{file.name}" for file in files if file.name != kept)

    def was_written_for(self, picture: str, text: str) -> bool:
        return any(note.picture == _hash(picture) for note in self._notes.get(_hash(text), ()))

    def before_us(self, key: str, text: str | None) -> str | None:
        """What the sidecar held before any export. Text that is not ours comes back as it is."""
        seen = set()
        while text is not None and text not in seen and (notes := self._notes.get(_hash(text))):
            seen.add(text)
            own = [note for note in notes if note.key == key] or notes
            # Of several that it has replaced, the one that is not ours came first.
            text = min((note.replaced for note in own), key=self.is_ours)
        return None if self.is_ours(text) else text

    def is_ours(self, text: str | None) -> bool:
        return text is not None and _hash(text) in self._notes

    @cached_property
    def _notes(self) -> dict[int, list[_Note]]:
        notes: dict[int, list[_Note]] = {}
        for entry in sorted(self._storage.files(_FOLDER)):
            data = self._storage.read(f"{_FOLDER}/{entry.name}")
            if entry.name.startswith(xxhash.xxh3_64_hexdigest(data)):
                for note in msgspec.json.Decoder(_Note).decode_lines(gzip.decompress(data)):
                    notes.setdefault(note.text, []).append(note)
        return notes


class WithoutOurSidecars:
    """A folder's rows with `txt` as a person left it, so that an export changes no prompt."""

    def __init__(self, reader: ShardReader, written: WrittenSidecars) -> None:
        self._reader = reader
        self._written = written

    def read(self, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        for row in self._reader.read(rows, pictures=pictures):
            if isinstance(text := row.metadata.get("txt"), str):
                row.metadata["txt"] = self._written.before_us(row.key, text)
            yield row

    def close(self) -> None:
        self._reader.close()


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.strip().encode())
