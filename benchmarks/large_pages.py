"""The peak memory of reading a Parquet row group with pyarrow and with our reader, by page size.

    python -m benchmarks.large_pages

The row group holds 250 MiB. Each reading is a process of its own, and captions nothing.
"""

import os
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import bench
from tests.support.pictures import painted

ROWS, PICTURE_BYTES = 1000, 256 << 10
PAGE_MIB = (15, 31, 250)
THRESHOLDS = {"pyarrow": 1 << 40, "ours": 1 << 20}
_READ = """
import sys
from caption_assets.pipeline.runtime import share_one_heap
share_one_heap()
from caption_assets.sources.tables import pages
from tests.sources.reading import Source
pages.LARGE_PAGE_BYTES = int(sys.argv[2])
source = Source(sys.argv[1])
[shard] = source.list().shards
assert all(row.pictures for row in source.open(shard).read(range(shard.rows)))
"""

if __name__ == "__main__":
    pictures = [(painted(n) + os.urandom(PICTURE_BYTES))[:PICTURE_BYTES] for n in range(ROWS)]
    print(__doc__.splitlines()[0])
    for mib in PAGE_MIB:
        with tempfile.TemporaryDirectory() as folder:
            path, rows_a_page = Path(folder, "shard.parquet"), (mib << 20) // PICTURE_BYTES
            table = pa.table({"image": pictures})
            pq.write_table(table, path, use_dictionary=False, write_batch_size=rows_a_page)
            place = {"env": os.environ | {"CAPTION_ASSETS_CACHE": f"{folder}/cache"}}
            for reader, threshold in THRESHOLDS.items():
                used = bench.measured([sys.executable, "-c", _READ, path, threshold], place)
                print(f"  pages of {mib} MiB, {reader}: {used['MB']:,.0f} MB", flush=True)
