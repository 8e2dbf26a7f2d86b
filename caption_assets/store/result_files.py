"""One result file: its name, which holds its row range and checksum, and its bytes."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from caption_assets.store.storage import Entry

if TYPE_CHECKING:
    import pyarrow as pa

TIERS = ("parts", "sealed")
"""In the order to list them: sealing makes the sealed file before it deletes the parts."""
NAME = re.compile(r"(\d+)-(\d+)_([0-9a-f]{16})\.parquet")


class ResultFile(NamedTuple):
    path: str
    """From the dataset's folder."""
    start: int
    stop: int
    checksum: str
    size: int
    modified: float

    @classmethod
    def listed(cls, folder: str, entry: Entry) -> "ResultFile":
        match = NAME.fullmatch(entry.name)
        assert match
        first, last, checksum = match.groups()
        path = f"{folder}/{entry.name}"
        return cls(path, int(first), int(last) + 1, checksum, entry.size, entry.modified)

    def holds(self, data: bytes) -> bool:
        # DuckDB ignores Parquet's own page checksums, and they do not cover the footer.
        return xxhash.xxh3_64_hexdigest(data) == self.checksum


def encode(table: "pa.Table", start: int, stop: int) -> tuple[str, bytes]:
    """The name and bytes of a file that holds `table`: at most one record for each row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, compression="zstd", write_page_checksum=True, write_statistics=["row"]
    )
    data = sink.getvalue().to_pybytes()
    return f"{start:09}-{stop - 1:09}_{xxhash.xxh3_64_hexdigest(data)}.parquet", data


def decode(data: bytes, columns: Sequence[str] | None = None) -> "pa.Table":
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pq.ParquetFile(pa.BufferReader(data), pre_buffer=False).read(columns, use_threads=False)
