"""Ordinary mistakes. `cli` raises whatever would reach the user as a traceback."""

import shlex
import socket
import sys
from pathlib import Path

import pytest

from tests.release.interface import all_commands
from tests.support.cli import cli, finish, start
from tests.support.datasets import captioned
from tests.support.hub import hub  # noqa: F401
from tests.support.pictures import write_folder

pytestmark = pytest.mark.usefixtures("hub")

MISTAKES = {
    "runn photos": "run",
    "run photos --promt x": "--prompt",
    "run photos more": "extra argument",
    "run ./fotos": "fotos",
    "run ''": "blank",
    "run notes.txt": "notes.txt",
    "run notes.docx": "notes.docx",
    "run empty.csv": "empty.csv",
    "run 'photos/*.png'": "*.png",
    "run org/absent": "org/absent",
    "run hf://datasets/org": "org",
    "run foo://bucket/x": "foo",
    "run set --limit many": "--limit",
    "run set --limit -1": "--limit",
    "run set --worker 1": "I/N",
    "run set --prompt ''": "prompt",
    "run set --prompt 'Say {column:title}'": "title",
    "run set --model ''": "model",
    "run set --engine endpoint --endpoint ''": "endpoint",
    "run set --config photos": "photos",
    "run set --config photos/00001.jpg": "00001.jpg",
    "run set --config notes.txt": "notes.txt",
    "run set --config tabs.yaml": "tabs.yaml",
    "run set --where 'key = \"x'": "unterminated",
    "run set --split test": "no split 'test'",
    "run set --url-column link": "not URLs",
    "run set --image-column a --url-column b": "not both",
    "run set --chunk-size 99999999999": "chunk_size",
    "run photos --store notes.txt": "notes.txt",
    "run photos --store foo://bucket": "foo",
    "run photos --name 'my photos'": "name",
    "add set --watch 1h": "--watch",
    "add set --cron daily": "cron",
    "try photos --count 0": "--count",
    "try set --to photos": "photos",
    "try set --to notes.txt": "notes.txt",
    "try set --to notes.txt/page.html": "notes.txt",
    "status sett": "Did you mean 'set'",
    "status set --json --missing": "only one",
    "status --store notes.txt": "notes.txt",
    "status set --store captions/set": "--store",
    "export": "NAME",
    "export set": "--to",
    "export set --format txt": "--to",
    "export set --to ''": "--to",
    "export set --to out": "--format",
    "export set --to out.xlsx": "--format",
    "export set --format text --to out": "txt",
    "export set --format jsonl --to photos": "photos",
    "export set --format txt --to notes.txt": "notes.txt",
    "export set --to notes.txt/out.jsonl": "notes.txt",
    "export set --to out.jsonl --stage long": "caption",
    "export set --to out.jsonl --prompt-index 1": "--prompt-index",
    "export set --to out.jsonl --where 'wrds > 3'": "wrds",
    "export set --to out.jsonl --rows good": "captioned",
    "export set --format txt --to out --extension a/b": "extension",
    "export set --format txt --to out --max-words 1 --prefix 'a b c'": "--max-words",
    "export set --to hf://datasets/org": "hf://datasets/",
    "export set --to hf://datasets/org/name": "hf auth login",
    "export set --to foo://bucket/out.jsonl": "local path",
    "edit set": "Give a row",
    "edit set 00001.jpg": "Give a row",
    "edit set cat.jpg 'A cat.'": "cat.jpg",
    "edit set 00001.jpg ''": "empty",
    "edit set 00001.jpg A cat": "extra argument",
    "edit set 00001.jpg --withdraw": "no edit",
    "edit set --from-sidecars notes.txt": "not a folder",
    "redo set": "--key",
    "redo set --key '['": "No row",
    "redo set --reason loops": "No row",
    "report set --to photos": "photos",
    "report set --to notes.txt/report.html": "notes.txt",
    "view set --port 99999": "--port",
    "view set --port {busy}": "--port",
    "ui --port {busy}": "--port",
    "diff set --since 9": "no manifest 9",
    "diff notes.txt": "no dataset",
    "import set absent.lance": "absent.lance",
    "import set notes.txt": "notes.txt",
    "slurm submit set gpu": "sbatch",
    "slurm logs set": "set",
    "doctor sett": "Did you mean 'set'",
    "doctor --endpoint localhost:8000": "http://",
}


@pytest.fixture
def _a_users_folder(endpoint):
    captioned(write_folder(Path("photos"), [1]), endpoint)
    Path("notes.txt").write_text("Buy milk.\n")
    Path("notes.docx").write_bytes(b"PK\x03\x04")
    Path("empty.csv").touch()
    Path("tabs.yaml").write_text("sampling:\n\tmax_tokens: 9\n")


def _saved():
    return {path: path.read_bytes() for path in Path("captions/set").rglob("*") if path.is_file()}


@pytest.mark.usefixtures("_a_users_folder")
def test_a_mistake_names_its_cause_and_changes_no_dataset():
    before, wrong = _saved(), {}
    with socket.create_server(("127.0.0.1", 0)) as busy:
        for line, cause in MISTAKES.items():
            words = shlex.split(line.replace("{busy}", str(busy.getsockname()[1])))
            outcome = cli(*words, code=None)
            if not (outcome.code in (1, 2) and cause in outcome.text and _saved() == before):
                wrong[line] = outcome
                before = _saved()
    assert wrong == {}


def test_every_command_on_a_dataset_says_so_in_an_empty_folder():
    for path, command in all_commands().items():
        needed = [each.name for each in command.params if each.required]
        if needed and path not in (("edit",), ("redo",), ("slurm", "logs")):
            assert "no dataset 'x'" in cli(*path, *["x"] * len(needed), code=2).text
    assert not Path("captions").exists()


def test_a_real_process_prints_one_line_for_a_mistake():
    assert finish(start("run", "./absent"), code=2).count("\n") == 1


def test_dagsters_own_commands_are_told_where_the_home_is():
    words = ["-m", "dagster", "asset", "list", "-m", "caption_assets.definitions"]
    said = finish(start(*words, program=[sys.executable]))
    assert f"Set DAGSTER_HOME={Path('dagster_home').absolute()}" in said
