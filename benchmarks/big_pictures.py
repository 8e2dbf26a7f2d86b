"""`run` on 12 MP JPEGs, against a full decode and resize with Pillow on every core.

    python -m benchmarks.big_pictures [--rows 240] [--rounds 3]

The engine answers at once, so preparing the pictures is the limit. Pillow only decodes, resizes and
encodes, in a process for each core. `run` also sends and stores, and shares them with the engine.
"""

import argparse
import io
import math
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks import bench
from caption_assets.host import usable_cores
from caption_assets.settings.pictures import PictureSettings
from tests.support.needs import eventually

SIZE = 4000, 3000
SETTINGS = PictureSettings()


@cache
def scene():
    """Detail at several scales, weighing about what a phone's photograph does."""
    random = np.random.default_rng(0)
    layers = (
        np.asarray(Image.fromarray(random.integers(0, top, shape, np.uint8)).resize(SIZE))
        for top, shape in [(170, (30, 40, 3)), (50, (600, 800, 3)), (14, (3000, 4000, 3))]
    )
    buffer = io.BytesIO()
    Image.fromarray(sum(layers)).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def write_pictures(folder, rows):
    for number in range(rows):
        (folder / f"{number:05}.jpg").write_bytes(bench.marked(scene(), number))


def shrink(file):
    scale = math.sqrt(SETTINGS.max_pixels / math.prod(SIZE))
    size = [int(side * scale) for side in SIZE]
    picture = Image.open(file).convert("RGB").resize(size, Image.Resampling.BICUBIC)
    picture.save(io.BytesIO(), "JPEG", quality=SETTINGS.jpeg_quality)


def with_pillow(folder):
    files = sorted(folder.iterdir())
    with ProcessPoolExecutor(usable_cores()) as pool:
        began = time.monotonic()
        list(pool.map(shrink, files))
        return {"per s": len(files) / (time.monotonic() - began)}


def with_run(folder, rows):
    with bench.engine(64, 0) as url, bench.workplace() as place:
        line = bench.client_line("run", folder, url, 64)
        with subprocess.Popen(line, **bench.QUIET, **place) as process:

            def clocks_at(requests):
                eventually(lambda: bench.stats(url)["requests"] >= requests, 600)
                return np.array(
                    [time.monotonic(), sum(psutil.Process(process.pid).cpu_times()[:2])]
                )

            first = clocks_at(1)
            wall, cpu = clocks_at(0.9 * rows) - first
        return {"per s": bench.rate_at(url, rows), "cores used": cpu / wall}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=240)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        write_pictures(data, options.rows)
        trials = {
            "pillow": partial(with_pillow, data),
            "run": partial(with_run, data, options.rows),
        }
        title = f"12 MP JPEGs of {len(scene()) / 1e6:.1f} MB, on {usable_cores()} cores"
        bench.report(title, bench.interleaved(trials, options.rounds), "pillow")
