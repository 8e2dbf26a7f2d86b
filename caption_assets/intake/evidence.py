"""What a dataset's results say about its files' contents, for a listing to check them against."""

import hashlib
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import islice

import msgspec
import pyarrow as pa

from caption_assets.errors import RowError, SourceError
from caption_assets.media.video import clip_hash
from caption_assets.settings.source import SourceSettings
from caption_assets.sources.base import Clip, ClipFile, Link, Listing, Row, Shard
from caption_assets.sources.clips.files import sha256_of
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.shards import file_of, open_shard
from caption_assets.store.chunks import split_shard
from caption_assets.store.claims import live_workers
from caption_assets.store.datasets import Dataset
from caption_assets.store.manifest import Place
from caption_assets.store.results import Results
from caption_assets.store.storage import Storage

_MARKS = "manifests/checked"
_REFERENCES = "manifests/references"
"""The picture files that each table names, kept so that an unchanged table is not parsed again."""
_CHUNK_ROWS = 10_000
_BYTES_COMPARED, _ROWS_COMPARED = 1 << 30, 8
"""Files with no hash are compared row by row up to this many bytes, then by their first rows."""


class StoredEvidence:
    """What the store knows of a source's files: a `sources.contents.Evidence`.

    The marks only save reading, so losing them is safe.
    """

    def __init__(self, dataset: Dataset, *, hashes_new_files: bool) -> None:
        self._dataset = dataset
        self.hashes_new_files = hashes_new_files
        self.confirmed: set[int] = set()
        self.remote_sidecars: list[SourceFile] | None = None
        self._bytes_left = _BYTES_COMPARED
        self._references: dict[str, bytes] = {}

    @cached_property
    def checked(self) -> set[int]:
        return read_marks(self._dataset.storage, _MARKS)

    def save(self) -> None:
        """Call it once the listing is in force."""
        if self.confirmed and self.confirmed != self.checked:
            write_marks(self._dataset.storage, _MARKS, self.confirmed)
        if self._references != self._earlier_references:
            packed = zlib.compress(msgspec.msgpack.encode(self._references), 0)  # For its checksum.
            self._dataset.storage.write(_REFERENCES, packed)

    def references(self, key: str, read: Callable[[], bytes]) -> bytes:
        self._references[key] = self._earlier_references.get(key) or read()
        return self._references[key]

    @cached_property
    def _earlier_references(self) -> dict[str, bytes]:
        with suppress(FileNotFoundError, zlib.error):
            data = zlib.decompress(self._dataset.storage.read(_REFERENCES))
            return msgspec.msgpack.decode(data, type=dict[str, bytes])
        return {}

    def has_results(self, shard: Shard) -> bool:
        """Measures count too: a row that they have had skipped has no other result."""
        return shard.id in self._shards_with_results or shard.id in self._shards_with_measures

    @cached_property
    def is_being_captioned(self) -> bool:
        return bool(live_workers(self._dataset.storage))

    def picture_hashes(self, shard: Shard) -> dict[int, set[tuple[str, ...]]]:
        hashes: dict[int, set[tuple[str, ...]]] = defaultdict(set)
        for table in self._tables(shard):
            for record in table.select(["row", "status", "pictures"]).to_pylist():
                if record["pictures"] or record["status"] == "failed":
                    hashes[record["row"]].add(tuple(p["sha256"] for p in record["pictures"]))
        return dict(hashes)

    def contradicts(self, source: SourceSettings, root: str, shard: Shard) -> bool:
        if not self.has_results(shard):
            return False
        tables: Iterator[pa.Table] = filter(len, self._tables(shard))
        self._bytes_left -= file_of(shard).size
        if self._bytes_left < 0:
            tables = (table.slice(0, _ROWS_COMPARED) for table in islice(tables, 1))
        try:
            return self._differs(source, Listing(root=root, shards=(shard,)), tables)
        except SourceError:
            return True  # Its rows are not where the listed file had them.

    def _differs(
        self, source: SourceSettings, listing: Listing, tables: Iterator[pa.Table]
    ) -> bool:
        (shard,), last_row = listing.shards, None
        with ExitStack() as readers:
            for records in (table.to_pylist() for table in tables):
                # A reader only goes forwards, and each recipe's records start from the top.
                if last_row is None or records[0]["row"] <= last_row:
                    readers.close()
                    reader = open_shard(source, listing, shard, self._dataset.blobs)
                    readers.callback(reader.close)
                last_row = records[-1]["row"]
                rows = reader.read([record["row"] for record in records])
                for row, record in zip(rows, records, strict=True):
                    if _is_another_row(row, record["key"], record["pictures"]):
                        return True
        return False

    def _tables(self, shard: Shard) -> Iterator[pa.Table]:
        """The shard's records under every recipe."""
        if not self.has_results(shard):
            return
        whole = msgspec.structs.replace(shard, removed=())
        chunks = list(split_shard(whole, Place(name="", asset=""), None, _CHUNK_ROWS, ""))
        for results in self._recipes:
            found = results.files_by_chunk(chunks, _CHUNK_ROWS)
            for chunk, files in zip(chunks, found, strict=True):
                if files:
                    yield results.table(chunk, ["key", "pictures"], files)
        if shard.id in self._shards_with_measures:
            from caption_assets.store.measures import MeasureFiles

            yield from MeasureFiles(self._dataset.storage).as_records(shard)

    @cached_property
    def _shards_with_measures(self) -> set[str]:
        return set(self._dataset.storage.folders("measures"))

    @cached_property
    def _recipes(self) -> list[Results]:
        return Results.of_all_recipes(self._dataset.storage)

    @cached_property
    def _shards_with_results(self) -> set[str]:
        return {shard_id for results in self._recipes for shard_id in results.shard_ids()}


def read_marks(storage: Storage, path: str) -> set[int]:
    with suppress(FileNotFoundError, ValueError):
        return set(array("Q", storage.read(path)))
    return set()


def write_marks(storage: Storage, path: str, marks: set[int]) -> None:
    storage.write(path, array("Q", marks).tobytes())


def _is_another_row(row: Row, key: str, recorded: list[dict[str, str]]) -> bool:
    if not recorded:
        return False  # It failed before it was read, and a mended reader may read it otherwise.

    def differs(picture: object, then: dict[str, str]) -> bool:
        if isinstance(picture, bytes):
            return hashlib.sha256(picture).hexdigest() != then["sha256"]
        if isinstance(picture, Clip) and isinstance(picture.file, ClipFile):
            with suppress(RowError):
                return clip_hash(sha256_of(picture.file), picture.span) != then["sha256"]
        # A record need not hold a URL's login.
        return isinstance(picture, Link) and "@" not in picture.url and picture.url != then["url"]

    return row.key != key or any(map(differs, row.pictures, recorded))
