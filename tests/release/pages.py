"""The commands and files that the manual shows, taken from its pages."""

import os
import re
import shlex
import signal
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.support.cli import DG, PROGRAM, cli, finish, start
from tests.support.needs import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def section(page, heading):
    text = (CHECKOUT / page).read_text(encoding="utf-8")
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def write_files(text):
    """Each YAML or Python block is a file, named by its first line."""
    for block in blocks(text, "(?:yaml|python)"):
        Path(block.splitlines()[0].removeprefix("# ")).write_text(block, encoding="utf-8")


def follow(lines, monkeypatch, *flags):
    """Do as the lines say. `flags` go to those that name a source, and outrank their own."""
    for program, *words in lines:
        if program == "export":
            name, value = words[0].split("=")
            monkeypatch.setenv(name, value.replace("$PWD", os.getcwd()))
        elif program == "mkdir":
            Path(os.path.expandvars(words[-1])).mkdir(exist_ok=True)
        elif program == "dg":
            finish(start(*words, program=DG))
        elif program == "dagster":
            finish(start(*words, program=[sys.executable, "-m", "dagster"]))
        else:
            assert program == "caption-assets"
            names_a_source = words[0] in ("try", "run", "add") and os.path.exists(words[1])
            cli(*words, *(flags if names_a_source else ()))


@contextmanager
def viewing(*words, program=PROGRAM):
    """Yields a function that gets a path of the gallery."""
    process = start(*words, "--no-open", program=program)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        address = process.stdout.readline().strip()
        assert address.startswith("http://127.0.0.1:"), address
        yield lambda path: opener.open(address + path, timeout=120).read().decode()
    finally:
        process.send_signal(signal.SIGTERM)
        finish(process)
