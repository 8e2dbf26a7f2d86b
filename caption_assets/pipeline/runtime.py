"""How Python is set up for the pipeline, whose cost for each row is mostly the interpreter's.

The garbage collector and the allocator belong to the whole process, so only the command line and
Dagster's run processes tune them. The Python API leaves them alone.
"""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_YOUNG_OBJECTS = 50_000
"""More than the rows under way hold, so that most of their objects are gone before a collection."""
_SOCKETS = 1000
"""Just under the usual limit on open files."""


def run_loop(work: Coroutine[Any, Any, None]) -> None:
    """Run it on a new event loop of this thread's own."""
    if sys.platform == "win32":
        import asyncio

        asyncio.run(work)
    else:
        import uvloop

        _make_room_for_sockets()
        uvloop.run(work)


def _make_room_for_sockets() -> None:
    """Linux doubles a process's table of files when it is full, and each time waits for every core.

    While the cores are busy with a run's first rows, each wait holds the loop for 0.1 s or more.
    """
    import fcntl

    with suppress(OSError), open(os.devnull, "rb") as file:
        os.close(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _SOCKETS))


def import_for_rows() -> None:
    """Import what the first rows would. Beside them, it would hold the GIL and slow them all."""
    import pyarrow as pa

    importlib.import_module("caption_assets.media.image.rendering")
    pa.array([])  # The first array that it makes imports pandas, if that is installed.


def collect_rarely_until_exit() -> None:
    """Stop the collector from walking Dagster's objects many times as they load, and at exit."""
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)


@contextmanager
def loading_libraries() -> Iterator[None]:
    """What imports make lives until the exit, so the collector is never shown it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def share_one_heap() -> None:
    """Call it before pyarrow is imported. Arrow's own allocator keeps about 25 MB to itself."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


@contextmanager
def rare_collections() -> Iterator[None]:
    """Stop full collections from walking all that imports made, with the engine waiting."""
    before = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
        gc.unfreeze()
