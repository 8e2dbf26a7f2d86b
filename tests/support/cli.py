"""The command line, as a user runs it: in a process of its own, or in this one for speed."""

import functools
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from typer import testing

from caption_assets.cli import app
from caption_assets.errors import CaptionAssetsError

PROGRAM = [sys.executable, "-m", "caption_assets"]
DG = [str(Path(sys.executable).with_name("dg"))]

# Otherwise the parser of every command is built anew for each call of `cli`.
testing._get_command = functools.cache(testing._get_command)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


def cli(*words, code=0):
    """Run a command in this process, and check its exit status unless `code` is None."""
    before = signal.getsignal(signal.SIGTERM)
    with mock.patch.dict(os.environ):
        result = testing.CliRunner().invoke(app, list(map(str, words)), prog_name="caption-assets")
    signal.signal(signal.SIGTERM, before)
    outcome = Outcome(result.exit_code, result.stdout, result.stderr)
    if isinstance(result.exception, CaptionAssetsError):
        outcome = Outcome(
            result.exception.exit_code, outcome.out, outcome.err + str(result.exception)
        )
    elif result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    assert code in (None, outcome.code), outcome.text
    return outcome


def start(*words, program=PROGRAM, **options):
    """Start a command as a process, with its output in one pipe."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    return subprocess.Popen([*program, *map(str, words)], **options)


def finish(process, code=0):
    text = process.communicate()[0]
    assert process.returncode == code, text
    return text


def dagster(*words, code=0):
    """Dagster's own command line, on the test's home."""
    env = {"DAGSTER_HOME": str(Path("dagster_home").absolute())} | os.environ
    return finish(start(*words, program=[sys.executable, "-m", "dagster"], env=env), code)


def status(name, *words):
    """`status --json`, once its counts are seen to match the rows that `status` can list."""

    def counts():
        return json.loads(cli("status", name, "--json", *words, code=None).out)

    found = counts()
    if not found["workers"]:
        store = words[words.index("--store") :][:2] if "--store" in words else ()
        listed = {
            kind: len(cli("status", name, f"--{kind}", *store, code=None).out.splitlines())
            for kind in ("missing", "failed")
            if found[kind]
        }
        # A run in another process may have changed the rows between the two looks.
        assert listed == {kind: found[kind] for kind in listed} or counts() != found, listed
    assert min(found[kind] for kind in ("captioned", "failed", "skipped", "missing")) >= 0
    return found


def exported(name, *words):
    """The dataset's JSONL export, as a list."""
    target = Path(f".{name}-export.jsonl")
    target.unlink(missing_ok=True)
    cli("export", name, "--format", "jsonl", "--to", target, *words)
    return [json.loads(line) for line in target.read_bytes().splitlines()]
