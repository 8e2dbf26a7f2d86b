"""Servers that a test starts, and all that they start in turn."""

import os
import subprocess
import uuid
from contextlib import suppress

import psutil

from tests.support.needs import eventually

_MARK = "CAPTION_ASSETS_TEST_SERVERS"


class Servers:
    """Each logs to a file of `folder`. On exit all are ended, with their descendants."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.mark = {_MARK: uuid.uuid4().hex}
        """In the environment of every process that these have started, orphans too."""
        self._started = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        found = self.processes()
        for process in found:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._started.values():
            process.kill()
            process.wait()
        if found:  # One may have started another meanwhile.
            self.__exit__()

    def start(self, name, *command, env=None, base=os.environ, **options):
        env = base | (env or {}) | self.mark
        with open(self.folder / f"{name}.log", "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(list(map(str, command)), env=env, **streams, **options)
        self._started[name] = process
        return process

    def wait_for(self, look, seconds=400):
        """As `eventually`, but a server that ends fails the test at once, with its log."""

        def look_while_all_run():
            for name, process in self._started.items():
                assert process.poll() is None, f"{name} ended: {self.log(name)[-3000:]}"
            return look()

        return eventually(look_while_all_run, seconds, every=0.5)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text("utf-8", errors="replace")

    def processes(self):
        found = set()
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get(_MARK) == self.mark[_MARK]:
                found.add(process)
        # A process that sets its title writes over its environment.
        roots = [process.pid for process in self._started.values() if process.poll() is None]
        for pid in {*roots, *(process.pid for process in found)}:
            with suppress(psutil.NoSuchProcess):
                found.update([psutil.Process(pid), *psutil.Process(pid).children(recursive=True)])
        return [process for process in found if _runs(process)]


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
