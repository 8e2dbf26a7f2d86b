"""This machine: its cache folder, and process identities that survive pid reuse and reboots."""

import functools
import os
import socket
from pathlib import Path

import msgspec
import platformdirs
import psutil


def cache_folder(*parts: str) -> Path:
    """A folder of this host's cache. Anything in it can be deleted between runs."""
    root = os.environ.get("CAPTION_ASSETS_CACHE") or platformdirs.user_cache_dir("caption-assets")
    # Home folders are often shared between hosts, and SQLite's locks do not cross hosts.
    folder = Path(root, socket.gethostname(), *parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def usable_cores() -> int:
    """The cores that this process may run on, which a scheduler can have narrowed."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
        return cls(socket.gethostname(), *_boot(), process.pid, _start_time(process))

    def alive(self) -> bool | None:
        """Whether it still runs, or None where that cannot be seen from here."""
        boot, namespace = _boot()
        if self.host != socket.gethostname():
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
