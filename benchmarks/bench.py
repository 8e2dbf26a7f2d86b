"""What the throughput benchmarks share: pictures, the stand-in engine, and the clients."""

import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.support.pictures import painted

CLIENTS = Path(__file__).resolve().with_name("clients")
PEERS = os.environ.get("PEERS_PYTHON", str(CLIENTS.parents[1] / ".venv-peers/bin/python"))
BASELINE = os.environ.get("BASELINE_CHECKOUT")
"""The absolute path of another commit's checkout, whose `run` is then one more client."""
OURS = [sys.executable, "-m", "caption_assets"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
NO_TELEMETRY = {
    "DAFT_ANALYTICS_ENABLED": "0",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# A child's peak memory starts from its parent's size, so a small process stands between.
_MEASURED = """
import os, resource, subprocess, sys, time
began = time.time()
code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = used.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
print(began, megabytes, used.ru_utime + used.ru_stime)
sys.exit(code)
"""
_GRAIN = np.random.default_rng(0).integers(0, 24, (384, 512, 3), np.uint8)


def photograph(number):
    """A distinct 512x384 JPEG, with enough grain to weigh what a photograph does."""
    cells = np.asarray(Image.open(io.BytesIO(painted(number, (512, 384)))))
    buffer = io.BytesIO()
    Image.fromarray(cells // 4 * 3 + _GRAIN).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def marked(jpeg, number):
    """The same pixels in another file, which `run` cannot reuse a caption for."""
    return jpeg[:2] + b"\xff\xfe\x00\x0a%08d" % number + jpeg[2:]


def write_shards(folder, shards, rows, picture=photograph):
    """`rows` in each. Shards that are there already are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        for shard in range(shards):
            if not (path := folder / f"{shard:03}.parquet").exists():
                numbers = range(shard * rows, (shard + 1) * rows)
                table = pa.table({"image": list(pool.map(picture, numbers, chunksize=50))})
                pq.write_table(table, path, row_group_size=100)
    return folder


@contextmanager
def engine(slots, seconds):
    line = [sys.executable, "-m", "tests.support.endpoint"]
    line += ["--slots", str(slots), "--seconds", str(seconds)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def stats(url):
    with urllib.request.urlopen(url.replace("/v1", "/stats")) as reply:
        return json.load(reply)


def rate_at(url, rows):
    seen = stats(url)
    assert seen["requests"] == rows, seen
    return rows / (seen["last_reply"] - seen["first_request"])


def client_line(name, data, url, slots):
    """The command with which the client `name` captions `data`."""
    if name in ("run", "baseline"):
        flags = ["--endpoint", url, "--model", "stand-in", "--concurrency", slots]
        elsewhere = ["env", f"PYTHONPATH={BASELINE}"] if name == "baseline" else []
        return list(map(str, [*elsewhere, *OURS, "run", data, *flags]))
    python, script = (sys.executable, name) if name == "bare" else (PEERS, f"with_{name}")
    return list(map(str, [python, CLIENTS / f"{script}.py", data, url, slots]))


@contextmanager
def workplace():
    """Popen's options for a process in an empty folder, with no cache and no Dagster home."""
    with tempfile.TemporaryDirectory() as folder:
        own = {
            "CAPTION_ASSETS_CACHE": f"{folder}/cache",
            "CAPTION_ASSETS_STORE": f"{folder}/captions",
            "DAGSTER_HOME": f"{folder}/dagster_home",
            "PYTHONDONTWRITEBYTECODE": "",
        }
        yield {"cwd": folder, "env": os.environ | NO_TELEMETRY | own}


def measured(line, place):
    """Run a command, and return when it was launched, its peak memory and its CPU time."""
    done = subprocess.run(
        [sys.executable, "-c", _MEASURED, *map(str, line)], capture_output=True, text=True, **place
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return dict(zip(("launched", "MB", "CPU s"), map(float, done.stdout.split()), strict=True))


def interleaved(trials, rounds):
    """Each trial gives a dict of figures. Returns their medians, by trial."""
    results = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            results[name].append(trial())
            print(f"  {time.strftime('%X')} {name}: {_shown(results[name][-1])}", file=sys.stderr)
    return {
        name: {key: statistics.median(one[key] for one in all_ if key in one) for key in all_[0]}
        for name, all_ in results.items()
    }


def report(title, medians, limit):
    """Print each trial's figures, with its rate as a share of the trial `limit`'s."""
    print(title)
    for name, figures in medians.items():
        share = {"ratio": figures["per s"] / medians[limit]["per s"]} if "per s" in figures else {}
        print(f"  {name:16}{_shown(share | figures)}", flush=True)


def _shown(figures):
    return ", ".join(f"{key} {value:,.{3 if value < 10 else 1}f}" for key, value in figures.items())
