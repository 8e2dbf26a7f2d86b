"""This machine: its name, cache folder and processes, and what differs between systems."""

import functools
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs
import psutil

from caption_assets.container import cpu_limit

SYSTEM: str = sys.platform
_HELD_FILE_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2)


def is_windows() -> bool:
    return SYSTEM == "win32"


def host_name() -> str:
    """A name for this machine that stays the same on every network."""
    return (SYSTEM == "darwin" and _mac_name()) or socket.gethostname()


@functools.cache
def _mac_name() -> str:
    """The name in a Mac's own settings. Its `gethostname` gives whatever the network calls it."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["/usr/sbin/scutil", "--get", "LocalHostName"]
        return (
            subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=10).decode().strip()
        )
    return ""


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` over `target`. Windows refuses while another program, such as a virus
    scanner, has either one open, so there it is tried for a few seconds."""
    for pause in _HELD_FILE_PAUSES if is_windows() else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def shell_line(words: Iterable[str]) -> str:
    """A command, quoted for the user to paste into this system's shell."""
    return " ".join(map(_quoted_for_windows, words)) if is_windows() else shlex.join(words)


def _quoted_for_windows(word: str) -> str:
    """cmd.exe passes single quotes on as part of the word, so only double quotes will do."""
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    # Backslashes are escapes only where a quote follows them.
    doubled = re.sub(r'\\+(?="|\Z)', r"\g<0>\g<0>", word)
    return '"' + doubled.replace('"', '""') + '"'


def cache_folder(*parts: str) -> Path:
    """A folder of this host's cache. Anything in it can be deleted between runs."""
    root = os.environ.get("CAPTION_ASSETS_CACHE") or platformdirs.user_cache_dir("caption-assets")
    # Home folders are often shared between hosts, and SQLite's locks do not cross hosts.
    folder = Path(root, host_name(), *parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def background_threads(count: int, name: str) -> ThreadPoolExecutor:
    """Threads that work ahead of an event loop. On Linux, waking one does not take the core from
    the loop, which has requests to send. Their share of the cores is the same as ever."""

    def wait_for_turns() -> None:
        if sys.platform == "linux":
            with suppress(OSError):  # A sandbox may refuse.
                if os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

    return ThreadPoolExecutor(count, name, wait_for_turns)


def usable_cores() -> int:
    """The cores that this process may use, which a scheduler or a container can have narrowed."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, (cores, cpu_limit())), default=1)


@functools.cache
def _boot() -> tuple[str, str]:
    """This boot's id and this process's pid namespace, on systems that have them."""
    if not psutil.LINUX:
        return "", ""
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return boot_id, str(os.stat("/proc/self/ns/pid").st_ino)


def _start_time(process: psutil.Process) -> float:
    # Linux counts from boot, and shifts the boot time whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


class Process(msgspec.Struct, frozen=True):
    """One process, on any host."""

    host: str
    boot: str
    namespace: str
    pid: int
    started: float

    @classmethod
    def here(cls, pid: int | None = None) -> "Process":
        """A process of this host: by default, the calling one."""
        process = psutil.Process(pid)
        return cls(host_name(), *_boot(), process.pid, _start_time(process))

    def alive(self) -> bool | None:
        """Whether it still runs, or None where that cannot be seen from here."""
        boot, namespace = _boot()
        if self.host != host_name():
            return None
        if self.boot != boot:
            return False
        if self.namespace != namespace:
            return None
        try:
            process = psutil.Process(self.pid)
            same = abs(_start_time(process) - self.started) < 2
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            return None
