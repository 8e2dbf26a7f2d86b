"""A network with nothing in it but loopback, for servers that cannot be told to stay there."""

import ctypes
import os
import subprocess
import sys

import psutil
import pytest

from tests.support.needs import need, program

_CLONE_NEWNET = 0x40000000


def is_loopback_only():
    return [name for name, stats in psutil.net_if_stats().items() if stats.isup] == ["lo"]


@pytest.fixture
def private_network():
    """Move the test's thread, and the threads and processes that it then starts, into a new one."""
    need(sys.platform == "linux", "network namespaces are Linux's")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net", "rb") as outside:
        need(libc.unshare(_CLONE_NEWNET) == 0, "making a network namespace needs root")
        try:
            subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
            # getaddrinfo finds nothing for AI_ADDRCONFIG while 127.0.0.1 is the only address.
            subprocess.run(
                [program("ip"), "address", "add", "127.0.0.2/8", "dev", "lo"], check=True
            )
            assert is_loopback_only()
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
