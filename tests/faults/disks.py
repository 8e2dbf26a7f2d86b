"""A real, small disk: a tmpfs in a mount namespace that ends with the test."""

import errno
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import need, program


class Disk:
    """Only a victim that is given `mounts_of=disk.holder` sees it."""

    def __init__(self, folder):
        self._folder = Path(folder).absolute()
        self._folder.mkdir()
        script = 'mount -t tmpfs -o size=24m none "$0" && echo mounted && read _'
        command = [program("unshare"), "--mount", "sh", "-c", script, self._folder]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        need(self._process.stdout.readline(), "making a mount namespace needs root")
        self.holder = self._process.pid
        self.path = Path(f"/proc/{self.holder}/root{self._folder}")
        """The way to it from outside."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def fill(self):
        full = pytest.raises(OSError, match=f"Errno {errno.ENOSPC}")
        with (self.path / ".ballast").open("ab", buffering=0) as ballast, full:
            while True:
                ballast.write(bytes(1 << 20))

    def make_room(self):
        (self.path / ".ballast").unlink()

    def remount(self, how):
        """False if a file is open for writing, which keeps it from becoming `ro`."""
        inside = [program("nsenter"), "--target", str(self.holder), "--mount"]
        command = [*inside, "mount", "-o", f"remount,{how}", self._folder]
        return subprocess.run(command, capture_output=True).returncode == 0
