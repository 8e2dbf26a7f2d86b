"""How full `run` keeps an engine from far away, as a share of a bare client on local files.

    python -m benchmarks.far [WORKLOAD]... [--rounds 3] [--only CLIENT]... [--shards 8] [--keep DIR]

A workload is a form and a route, such as `tars-hub`. Each request waits 80 ms, and a connection
carries 20 MB/s. Pictures weigh 170 KB, a shard has 500, and the engine has 128 slots x 0.5 s.
Rates run to the last reply from the first request, or from 5 s after launch if that is earlier.
"""

import argparse
import io
import os
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks import bench
from tests.support.far import FarHost
from tests.support.hub import Hub, Request
from tests.support.s3 import CLIENT_ENV

SECONDS, BYTES_A_SECOND = 0.08, 20e6
SLOTS, ENGINE_SECONDS = 128, 0.5
SHARD_ROWS, FREE_LAUNCH_SECONDS = 500, 5
MOST_SECONDS = 120
"""A client that takes longer is stopped. A peer that is stopped, or fails, gets a rate of 0."""
REPO = "bench/far"
WORKLOADS = {
    "parquet-http": ["daft"],
    "tars-http": [],
    "parquet-hub": ["datatrove"],
    "tars-hub": [],
    "loose-hub": [],
    "parquet-s3": ["daft", "datatrove"],
    "tars-s3": [],
    "loose-s3": ["daft"],
}
"""Each with the peers that can read it. datatrove reads neither tars nor loose pictures, and must
list its files, which a web server cannot do. Daft cannot be pointed at another Hub. It asks for
16 MiB at each member of a remote tar, and does not finish these."""


@cache
def _photograph(number):
    grain = np.random.default_rng(number).integers(0, 100, (480, 640, 3), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(grain).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()


def _write_parquet(folder, shard, pictures):
    table = pa.table({"image": list(pictures.values()), "number": list(pictures)})
    pq.write_table(table, folder / f"{shard:03}.parquet", row_group_size=100)


def _write_tar(folder, shard, pictures):
    with tarfile.open(folder / f"{shard:03}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, picture in pictures.items():
            member = tarfile.TarInfo(f"{number:06}.jpg")
            member.size = len(picture)
            tar.addfile(member, io.BytesIO(picture))


def _write_loose(folder, _shard, pictures):
    for number, picture in pictures.items():
        (folder / f"{number:06}.jpg").write_bytes(picture)


def written(parent, form, shards):
    """The folder of the pictures in this form. One that is there already is kept."""
    folder = parent / f"far-{form}-{shards}"
    if not folder.exists():
        write = {"parquet": _write_parquet, "tars": _write_tar, "loose": _write_loose}[form]
        (unfinished := folder.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
        for shard in range(shards):
            numbers = range(shard * SHARD_ROWS, (shard + 1) * SHARD_ROWS)
            write(unfinished, shard, {n: bench.marked(_photograph(n % 16), n) for n in numbers})
        unfinished.rename(folder)
    return folder


class FarHub(Hub):
    """Its listings are remembered, since making one hashes every file."""

    def __init__(self):
        super().__init__()
        self._listings = {}

    def answer(self, request):
        time.sleep(SECONDS)
        if "/tree/" not in request.path:
            return super().answer(request)
        key = (request.path, request.query.get("cursor", "0"))
        if key not in self._listings:
            self._listings[key] = super().answer(request)
        return self._listings[key]

    def hold(self, files):
        sha = self.commit(REPO, {file.name: file.read_bytes() for file in files})
        for start in range(0, len(files), self.page_size):
            query = {"recursive": "true", "cursor": str(start)}
            self.answer(Request("GET", f"/api/datasets/{REPO}/tree/{sha}", query, {}, b""))


def captions(client, data, rows, env=()):
    with bench.engine(SLOTS, ENGINE_SECONDS) as url, bench.workplace() as place:
        place["env"].update(env)
        line = ["timeout", "-s", "KILL", MOST_SECONDS, *bench.client_line(client, data, url, SLOTS)]
        try:
            used = bench.measured(line, place)
        except AssertionError as error:
            if client in ("bare", "run", "baseline"):
                raise
            print(f"  {client} did not finish: {error}", file=sys.stderr)
            return {"per s": 0.0}
        seen = bench.stats(url)
    assert seen["requests"] == rows, seen
    launch = seen["first_request"] - used.pop("launched")
    seconds = seen["last_reply"] - seen["first_request"] + max(0, launch - FREE_LAUNCH_SECONDS)
    return {"per s": rows / seconds, "launch s": launch} | used


def from_afar(client, folder, route, rows):
    files = sorted(folder.iterdir())
    names = ",".join(file.name for file in files)
    with ExitStack() as stack:
        host = stack.enter_context(FarHost(folder, SECONDS, BYTES_A_SECOND))
        hub = stack.enter_context(FarHub())
        if route == "hub":
            hub.cdn = host.url
            hub.hold(files)
        data = {
            "http": f"{host.url}/{{{names}}}" if len(files) > 1 else f"{host.url}/{names}",
            "hub": f"hf://datasets/{REPO}",
            "s3": f"s3://far/*{files[0].suffix}" if client == "daft" else "s3://far",
        }[route]
        env = hub.env | CLIENT_ENV | {"AWS_ENDPOINT_URL": host.url, "no_proxy": "127.0.0.1"}
        figures = captions(client, data, rows, env)
    figures["times the bytes"] = host.bytes_served() / sum(file.stat().st_size for file in files)
    figures["requests a file"] = len(host.requests) / len(files)
    if route == "hub":
        figures["/resolve a file"] = sum("/resolve/" in r.path for r in hub.requests) / len(files)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", help="Compare only this with the bare client.")
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--keep", type=Path, help="A folder in which to keep the pictures.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parent, rows = (options.keep or Path(scratch)).absolute(), options.shards * SHARD_ROWS
        local = written(parent, "parquet", options.shards)
        trials = {"bare": partial(captions, "bare", local, rows)}
        for workload in options.workloads:
            form, route = workload.split("-")
            folder = written(parent, form, options.shards)
            for client in ["run", *(["baseline"] if bench.BASELINE else []), *WORKLOADS[workload]]:
                if client in (options.only or [client]):
                    trials[f"{workload} {client} "] = partial(
                        from_afar, client, folder, route, rows
                    )
        os.sync()  # Or the first trials would share the cores with the writing of the pictures.
        bench.report(__doc__.splitlines()[0], bench.interleaved(trials, options.rounds), "bare")
