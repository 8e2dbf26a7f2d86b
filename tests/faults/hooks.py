"""What a victim does to itself before its command starts. The package knows of none of it."""

import ctypes
import os
import re
import signal
import sys
import threading
import time
from collections import Counter
from pathlib import Path

_CLONE_NEWNS = 0x20000
_VERBS = {"open": "begin", "os.rename": "rename", "os.link": "link", "os.remove": "delete"}


def die_at_step(step):
    """SIGKILL at `[name, n]`, the nth time that the store is changed in the way that is so named.

    A `begin` dies just after the file is made, and the others just before they act.
    """
    seen = Counter()

    def look(name, path):
        seen[name] += 1
        if [name, seen[name]] == step:
            if name.startswith("begin"):
                os.mknod(path)
            _die()

    _watch_store(look)


def list_steps(file):
    def look(name, _):
        with open(file, "a", encoding="utf-8") as listing:
            print(name, file=listing)

    _watch_store(look)


def _watch_store(look):
    store, one_at_a_time = os.path.abspath("captions") + "/", threading.Lock()

    def audit(event, arguments):
        if event not in _VERBS or (event == "open" and not arguments[2] & os.O_CREAT):
            return
        path = str(arguments[1 if event in ("os.rename", "os.link") else 0])
        if path.startswith(store) and (event != "os.remove" or os.path.exists(path)):
            folders = Path(path.removeprefix(store)).parts[1:-1]
            named = [folder for folder in folders if re.fullmatch("[a-z]*[g-z][a-z]*", folder)]
            draft = " draft" if event == "os.remove" and path.endswith(".tmp") else ""
            with one_at_a_time:
                look(f"{_VERBS[event]} {'/'.join(named) or 'settings'}{draft}", path)

    sys.addaudithook(audit)


def die_at_statement(number):
    """SIGKILL just before Dagster's nth change to one of its databases."""
    from sqlalchemy import Engine, event

    changes = iter(range(1, number))

    @event.listens_for(Engine, "before_cursor_execute")
    def look(_connection, _cursor, statement, *_):
        changing = statement.split()[0] in ("CREATE", "INSERT", "UPDATE", "DELETE")
        if changing and next(changes, None) is None:
            _die()


def _die():
    os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(60)


def constants(values):
    """Shorten a wait: `{"package.module:Class.NAME": value}`."""
    from pkgutil import resolve_name

    for name, value in values.items():
        owner, attribute = re.fullmatch(r"(.*)[:.](\w+)", name).groups()
        getattr(resolve_name(owner), attribute)
        setattr(resolve_name(owner), attribute, value)


def mounts_of(pid):
    """See the disks of disks.py."""
    folder = os.getcwd()
    with open(f"/proc/{pid}/ns/mnt", "rb") as namespace:
        libc = ctypes.CDLL(None, use_errno=True)
        assert libc.setns(namespace.fileno(), _CLONE_NEWNS) == 0, os.strerror(ctypes.get_errno())
    os.chdir(folder)


def capped(caps):
    """At most `mebibytes` more of memory, and `seconds` of CPU time, which load does not use up."""
    import resource

    import psutil

    memory = psutil.Process().memory_info().data + (caps["mebibytes"] << 20)
    resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CPU, (caps["seconds"], caps["seconds"]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def on_host(host):
    """Be a process of the host `name`, whose clock is `ahead` by so many seconds."""
    import socket

    import time_machine

    socket.gethostname = lambda: host["name"]
    time_machine.travel(time.time() + host["ahead"]).start()


def without_dagster(_):
    """`run` captions as ever, but records no Dagster run, which is most of a short run's cost."""
    from caption_assets.orchestration import local
    from tests.support.datasets import caption_missing

    assert local.run_caption_missing

    def plainly(snapshot, *_, **__):
        caption_missing(snapshot)

    local.run_caption_missing = plainly
