"""What large datasets cost in time and memory, each figure beside its target.

    python -m benchmarks.scale [NAME]... [--rounds N] [--keep FOLDER] [--clock cpu] [--rows N]

Rounds are interleaved, and the medians are reported. It exits 1 if a target is missed.
"""

import argparse
import importlib
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.scale.measuring import Bench

NAMES = ["row-group", "cold-status", "cached-status", "one-chunk", "many-shards"]
NAMES += ["new-host", "new-host-100m", "resharded"]
SLOW = {"many-shards", "new-host-100m", "resharded"}

parser = argparse.ArgumentParser(prog="benchmarks.scale", description=__doc__.splitlines()[0])
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(NAMES)}")
parser.add_argument("--rounds", type=int, help="3, or 1 for those that take minutes")
parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep and reuse generated data")
parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="cpu, if not idle")
parser.add_argument("--rows", type=int, help="another size, for one-chunk and the last three")
options = parser.parse_args()
if unknown := set(options.names) - set(NAMES):
    parser.error(f"there is no {unknown.pop()}; choose from {', '.join(NAMES)}")

with tempfile.TemporaryDirectory() as temporary:
    data = (options.keep or Path(temporary)).absolute()
    bench = Bench(data, options.rounds, options.clock, options.rows)
    for name in options.names or NAMES:
        module = importlib.import_module(f"benchmarks.scale.{name.replace('-', '_')}")
        print(f"{name}: {module.__doc__.splitlines()[0]}", flush=True)
        bench.rounds = options.rounds or (1 if name in SLOW else 3)
        began = time.monotonic()
        module.measure(bench)
        print(f"  ({time.monotonic() - began:.0f} s with set-up)", flush=True)
sys.exit(int(bench.missed))
