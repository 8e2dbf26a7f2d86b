"""Lists and reads a source as the pipeline does."""

import hashlib
import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from caption_assets.errors import RowError
from caption_assets.settings.source import SourceSettings
from caption_assets.sources.base import FileRef
from caption_assets.sources.listing import list_source
from caption_assets.sources.locations import normalise_location
from caption_assets.sources.shards import count_shard, open_shard
from tests.support.pictures import number_in, painted


class MemoryBlobs(dict):
    def put(self, data):
        name = hashlib.sha256(data).hexdigest()
        self[name] = data
        return name

    def get(self, name):
        return self[name]


class Source:
    def __init__(self, location, **settings):
        location = normalise_location(str(location))
        self.settings = SourceSettings(location=location, **settings)
        self.blobs, self.listing, self.notes = MemoryBlobs(), None, []

    def list(self, **options):
        self.notes.clear()
        self.listing = list_source(
            self.settings, self.blobs, self.listing, notify=self.notes.append, **options
        )
        return self.listing

    def open(self, shard):
        return open_shard(self.settings, self.listing, shard, self.blobs)

    def count(self, shard):
        return count_shard(self.settings, self.listing, shard, self.blobs)

    def live(self, **options):
        """Each live row by (shard id, index), after listing again."""
        rows = {}
        for shard in map(self.count, self.list(**options).shards):
            reader = self.open(shard)
            wanted = [index for index in range(shard.rows) if index not in shard.removed]
            read = list(reader.read(wanted))
            reader.close()
            assert [row.index for row in read] == wanted
            rows |= {(shard.id, row.index): row for row in read}
        return rows

    def rows(self, **options):
        return list(self.live(**options).values())

    def numbers(self, **options):
        return [number for row in self.rows(**options) for number in numbers_of(row)]

    def by_key(self, **options):
        return {row.key: numbers_of(row) for row in self.rows(**options)}

    def outcomes(self):
        """Each row's first number, or the reason why it fails."""
        return [outcome(row) for row in self.rows()]


def outcome(row):
    try:
        return row.problem.reason if row.problem else numbers_of(row)[0]
    except RowError as error:
        return error.reason


def numbers_of(row):
    return [number_in(p.load() if isinstance(p, FileRef) else p) for p in row.pictures]


def content(value):
    """A number stands for the picture that it is painted into."""
    if isinstance(value, int):
        return painted(value)
    return value.encode() if isinstance(value, str) else value


def write(folder, files):
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content(value))
    return folder


def tar_bytes(members, compression=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, value in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data := content(value))
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zip_bytes(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, value in members.items():
            archive.writestr(name, content(value))
    return buffer.getvalue()


def zip_of(numbers):
    return zip_bytes({f"{number:05}.jpg": number for number in numbers})


def tar_of(numbers, compression=""):
    return tar_bytes({f"{number:05}.jpg": number for number in numbers}, compression)


def table_bytes(columns, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, **options)
    return buffer.getvalue()


def parquet_of(numbers):
    return table_bytes({"image": pa.array(map(painted, numbers), pa.binary())})
