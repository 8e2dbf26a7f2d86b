"""the peak memory of `run` on a Parquet shard with one 1 GB row group

It is written with pyarrow's defaults, which put 1,024 values in a page whatever their size. Its
pictures weigh 1 MB, so the whole gigabyte is one page: the worst case.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.scale.measuring import command, working_in
from benchmarks.scale.stores import made_once, opened
from tests.support.datasets import captioned_numbers
from tests.support.endpoint import StandIn
from tests.support.pictures import painted

GROUP_BYTES, PICTURE_BYTES = 1_000_000_000, 1_000_000
_SIZE = (1152, 896)
_NUMBERS = 61


def measure(bench):
    folder = made_once(bench.data / "row-group", _write)
    _, peaks = bench.medians(lambda: [("run", _run(folder))])
    bench.at_most("peak memory", peaks["run"], 1000, "MB")


def _write(folder):
    """Grainy JPEGs of a few numbers, each made distinct and brought to weight by its last bytes."""
    rng = np.random.default_rng(0)
    grain = rng.integers(0, 40, (*_SIZE[::-1], 3), np.uint8)
    jpegs = []
    for number in range(_NUMBERS):
        cells = np.asarray(Image.open(io.BytesIO(painted(number, _SIZE))))
        Image.fromarray(cells // 4 * 3 + grain).save(buffer := io.BytesIO(), "JPEG", quality=85)
        jpegs.append(buffer.getvalue())
    numbers = [row % _NUMBERS for row in range(GROUP_BYTES // PICTURE_BYTES)]
    pictures = [jpegs[n] + rng.bytes(PICTURE_BYTES - len(jpegs[n])) for n in numbers]
    pq.write_table(pa.table({"image": pictures, "number": numbers}), folder / "shard.parquet")


def _run(folder):
    footer = pq.read_metadata(folder / "shard.parquet")
    assert footer.num_row_groups == 1
    assert footer.row_group(0).column(0).total_compressed_size > 0.99 * GROUP_BYTES
    with (
        tempfile.TemporaryDirectory() as scratch,
        working_in(Path(scratch)),
        StandIn(keep=False) as endpoint,
    ):
        _, cost = command(
            "run", folder / "shard.parquet", "--name", "set", "--endpoint", endpoint.url
        )
        numbers = captioned_numbers(opened(Path(scratch)))
    assert numbers == [row % _NUMBERS for row in range(footer.num_rows)]
    return cost
