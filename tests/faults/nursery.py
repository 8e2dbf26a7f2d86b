"""Real processes at a fraction of the cost: each is forked from one that has done the importing.

`Nursery` is the test's end. Run as a program, this module is the other.
"""

import atexit
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.faults import hooks
from tests.support.dagster_homes import read_migrations_once
from tests.support.needs import CHECKOUT, eventually

_PRELOADED = """
    caption_assets.cli caption_assets.orchestration.local caption_assets.pipeline.run
    caption_assets.engines.asking caption_assets.media.image.rendering caption_assets.intake.sync
    caption_assets.sources.listing caption_assets.sources.tables.parquet
    dagster._core.storage.runs dagster._core.storage.event_log dagster._core.storage.schedules
    dagster._core.execution.execute_in_process dagster._core.launcher dagster._core.run_coordinator
    dagster._core.storage.sqlite_storage dotenv upath
    caption_assets.settings.writing rich.progress typer.rich_utils uvloop numpy.ma
    duckdb pyarrow.compute pyarrow.parquet tests.support.datasets
"""


class Victim:
    """One process. `code` and `printed` are there once it has ended."""

    def __init__(self, nursery, pid, log):
        self._nursery, self.pid, self._log = nursery, pid, log
        self.code = None

    @property
    def printed(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    def ended(self):
        if self.code is None:
            self.code = self._nursery.ask(reap=self.pid)
        return self.code is not None

    def until(self, holds):
        """Wait for something that must come about while it runs."""
        eventually(lambda: holds() or self.ended(), seconds=300, every=0.005)
        assert not self.ended(), self.printed

    def send(self, number, *, to_group=False):
        """A terminal signals the whole group, and `kill` one process."""
        if not self.ended():
            (os.killpg if to_group else os.kill)(self.pid, number)

    def finish(self, *codes):
        """What it printed, once it has ended with one of `codes` and left no process behind."""
        eventually(self.ended, seconds=500, every=0.01)
        assert self.code in (codes or (0,)), f"exit status {self.code}: {self.printed}"
        eventually(lambda: not self.family(), every=0.01)
        assert "Traceback" not in self.printed, self.printed
        return self.printed

    def kill(self):
        self.send(signal.SIGKILL)
        return self.finish(-signal.SIGKILL)

    def family(self):
        found = []
        for pid in psutil.pids():
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                if os.getsid(pid) == self.pid and psutil.Process(pid).status() != "zombie":
                    found.append(pid)
        return found


class Nursery:
    def __init__(self, logs):
        self._logs, self._count, self._victims = logs, 0, []
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-m", __name__],
            cwd=CHECKOUT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def start(self, *words, **faults):
        """`caption-assets WORDS`, in this folder and environment. Each of `faults` names a
        function of hooks.py, and gives its argument."""
        self._count += 1
        log = self._logs / f"{self._count}.log"
        log.touch()
        order = {"words": list(map(str, words)), "faults": faults, "log": str(log)}
        pid = self.ask(**order, folder=os.getcwd(), environment=dict(os.environ))
        self._victims.append(Victim(self, pid, log))
        return self._victims[-1]

    def run(self, *words, code=0, **faults):
        return self.start(*words, **faults).finish(code)

    def ask(self, **order):
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def clear(self):
        """End whatever a failed test has left running."""
        for victim in self._victims:
            if not victim.ended():
                os.killpg(victim.pid, signal.SIGKILL)
                eventually(victim.ended)
        self._victims.clear()

    def close(self):
        self._process.communicate()


def _serve():
    """Returns only in a forked child, with that child's order."""
    for name in _PRELOADED.split():
        importlib.import_module(name)
    read_migrations_once()
    gc.freeze()
    for line in sys.stdin:
        order = json.loads(line)
        if "reap" in order:
            pid, status = os.waitpid(order["reap"], os.WNOHANG)
            print(json.dumps(os.waitstatus_to_exitcode(status) if pid else None))
        elif pid := os.fork():
            print(pid)
        else:
            return order
    sys.exit()


def _become(order):
    from caption_assets.cli import main

    os.setsid()
    atexit.register(gc.freeze)  # Or its last collections would cost more than its work.
    # A shell starts background jobs with Ctrl-C ignored, and Python then leaves it so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with open(os.devnull, "rb") as nothing, Path(order["log"]).open("ab") as log:
        for file, descriptor in ((nothing, 0), (log, 1), (log, 2)):
            os.dup2(file.fileno(), descriptor)
    os.chdir(order["folder"])
    os.environ.clear()
    os.environ.update(order["environment"])
    for name, argument in order["faults"].items():
        getattr(hooks, name)(argument)
    sys.argv[1:] = order["words"]
    main()


if __name__ == "__main__":
    _become(_serve())
