"""Starting and ending detached processes.

As a program, this is a server's watchdog: it kills the server when its own input closes, which
happens however the supervisor dies. It imports only the standard library, to stay small.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def detach(
    command: list[str],
    log: Path,
    *,
    environment: Mapping[str, str] | None = None,
    stdin: int = subprocess.DEVNULL,
) -> subprocess.Popen[bytes]:
    """Start a process group that has none of our pipes, and does not hear the terminal's Ctrl-C."""
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            stdin=stdin,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
            creationflags=flags,
        )


def watchdog(server: int, log: Path) -> subprocess.Popen[bytes]:
    return detach([sys.executable, "-I", "-S", __file__, str(server)], log, stdin=subprocess.PIPE)


def kill_group(leader: int) -> None:
    with suppress(OSError):  # It has already gone.
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    kill_group(int(sys.argv[1]))
