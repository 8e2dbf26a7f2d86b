"""The program of an extra process."""

import os
import signal
import sys


def main() -> None:
    # A terminal or a scheduler signals the whole group, and the first process decides what follows.
    for name in ("SIGINT", "SIGUSR1"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    # What a user's rule prints must not get among the messages.
    messages = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    from caption_assets.pipeline.processes.extra import work

    work(os.fdopen(os.dup(sys.stdin.fileno()), "rb"), messages)


main()
