"""Printing. Results go to stdout, and everything about the work to stderr."""

import re
import sys
from typing import TextIO

from rich.console import Console

from caption_assets.host import shell_line

# A caption or a file name must not be able to move the cursor or retitle the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def one_line(text: str, most: int = 200) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= most else line[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def say(text: str = "", style: str | None = None) -> None:
    out.print(_encodable(text, sys.stdout), style=style)


def notify(text: str) -> None:
    err.print(_encodable(text, sys.stderr))


def complain(text: str) -> None:
    err.print(_encodable(f"Error: {text}", sys.stderr), style="red")


def command_line(*words: str, store: str | None) -> str:
    """A command for the user to type next, with the `--store` that they gave this one."""
    return shell_line(["caption-assets", *words, *(["--store", store] if store else [])])


def _encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return printable(text).encode(encoding, "replace").decode(encoding)
