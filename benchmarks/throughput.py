"""How full `run` keeps an engine, as a share of what a bare client gets from the same one.

The bare client sends the same JPEGs with no checks and no storage. Rates run from the engine's
first request to its last reply. Rounds are interleaved, and the medians are reported.

    python -m benchmarks.throughput [engine-bound] [client-bound] [--rounds 3]
"""

import argparse
import asyncio
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pybase64
from PIL import Image

from tests.support.pictures import painted


@dataclass(frozen=True)
class Workload:
    slots: int
    seconds: float
    shards: int
    rows: int
    """In each shard."""


WORKLOADS = {
    "engine-bound": Workload(slots=128, seconds=1, shards=8, rows=500),
    "client-bound": Workload(slots=256, seconds=0.05, shards=10, rows=1000),
}


def write_shards(folder, workload):
    """Distinct 512x384 JPEGs, with enough grain to weigh what a photograph does."""
    grain = np.random.default_rng(0).integers(0, 24, (384, 512, 3), np.uint8)
    folder.mkdir()
    for shard in range(workload.shards):
        pictures = []
        for number in range(shard * workload.rows, (shard + 1) * workload.rows):
            cells = np.asarray(Image.open(io.BytesIO(painted(number, (512, 384)))))
            buffer = io.BytesIO()
            Image.fromarray(cells // 4 * 3 + grain).save(buffer, "JPEG", quality=80)
            pictures.append(buffer.getvalue())
        table = pa.table({"image": pictures})
        pq.write_table(table, folder / f"{shard:02}.parquet", row_group_size=100)


@contextmanager
def engine(workload):
    line = [sys.executable, "-m", "tests.support.endpoint"]
    line += ["--slots", str(workload.slots), "--seconds", str(workload.seconds)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def rate_at(url, rows):
    with urllib.request.urlopen(url.replace("/v1", "/stats")) as reply:
        stats = json.load(reply)
    assert stats["requests"] == rows, stats
    return rows / (stats["last_reply"] - stats["first_request"])


async def bare_client(url, data, slots):
    files = sorted(data.iterdir())
    pictures = iter([p for file in files for p in pq.read_table(file)["image"].to_pylist()])

    async def send(session):
        for picture in pictures:
            link = "data:image/jpeg;base64," + pybase64.b64encode_as_string(picture)
            content = [
                {"type": "text", "text": "Describe this image."},
                {"type": "image_url", "image_url": {"url": link}},
            ]
            body = {"model": "stand-in", "messages": [{"role": "user", "content": content}]}
            async with session.post(f"{url}/chat/completions", json=body) as reply:
                await reply.json()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(send(session) for _ in range(slots)))


def our_run(url, data, slots):
    """Returns its peak memory, in MB."""
    line = [sys.executable, "-m", "caption_assets", "run", data, "--endpoint", url]
    line += ["--model", "stand-in", "--concurrency", str(slots)]
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {
            "CAPTION_ASSETS_CACHE": f"{folder}/cache",
            "CAPTION_ASSETS_STORE": f"{folder}/captions",
            "DAGSTER_HOME": f"{folder}/dagster_home",
        }
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        _, status, usage = os.wait4(subprocess.Popen(line, env=env, **quiet).pid, 0)
    assert status == 0
    return usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def measure(name, rounds):
    workload = WORKLOADS[name]
    rows = workload.shards * workload.rows
    bare, ours, peaks = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        # In processes of their own: a child's peak memory starts from its parent's.
        apart(write_shards, data, workload)
        for _ in range(rounds):
            with engine(workload) as url:
                apart(run_bare_client, url, data, workload.slots)
                bare.append(rate_at(url, rows))
            with engine(workload) as url:
                peaks.append(our_run(url, data, workload.slots))
                ours.append(rate_at(url, rows))
    bare, ours, peak = map(statistics.median, (bare, ours, peaks))
    print(
        f"{name}: bare client {bare:.1f}/s, run {ours:.1f}/s, "
        f"ratio {ours / bare:.2f}, peak memory {peak:.0f} MB"
    )


def run_bare_client(*arguments):
    asyncio.run(bare_client(*arguments))


def apart(function, *arguments):
    with ProcessPoolExecutor(1) as pool:
        pool.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for workload in options.workloads:
        measure(workload, options.rounds)
