"""What a test needs from the machine. A user may lack it; CI may not."""

import os
import shutil
import socket
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
SHARED = CHECKOUT.parent / "shared" / "data"
TOOLS = Path(os.environ.get("CAPTION_ASSETS_TEST_TOOLS", Path.home() / ".cache/caption-assets-ci"))
"""The scripts `.ci/install-*` each make a folder here, with its programs in `bin`."""


def need(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    folders = [*map(str, sorted(TOOLS.glob("*/bin"))), os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(folders))
    need(found, f"{name} is not installed; .ci/run shows how to install it")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(look, seconds=120, every=0.1):
    """The first true value of `look()`. The limit only ends a hang: it asserts no speed."""
    deadline = time.monotonic() + seconds
    while not (value := look()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {look}"
        time.sleep(every)
    return value
