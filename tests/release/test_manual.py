"""The README, the examples and every `--help` say only what works."""

import json
import re
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer.main

from caption_assets.cli import app
from tests.release.interface import all_commands
from tests.release.pages import PAGES, blocks, commands, follow, section, viewing
from tests.support.cli import cli, exported, finish, start
from tests.support.datasets import added
from tests.support.hub import hub  # noqa: F401
from tests.support.needs import CHECKOUT
from tests.support.pictures import painted, write_folder

EXAMPLES = sorted(CHECKOUT.glob("examples/*.yaml"))


def parse(words):
    """Raises for an unknown command or flag, or a bad value. Nothing is run."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    return command.make_context("caption-assets", list(words))


@pytest.mark.usefixtures("hub")
def test_the_readmes_commands_work_in_their_order(endpoint, monkeypatch):
    text = (CHECKOUT / "README.md").read_text(encoding="utf-8")
    lines = [line for block in blocks(text, "sh") for line in commands(block)]
    # .ci/run runs the `make` lines.
    makefile = (CHECKOUT / "Makefile").read_text(encoding="utf-8")
    assert all(f"\n{line[1]}:" in makefile for line in lines if line[0] == "make")
    write_folder(Path("photos"), range(3))

    for line in (line for line in lines if line[0] not in ("make", "source")):
        if line[1] == "view":
            with viewing(*line[1:]) as get:
                assert json.loads(get("overview"))["tally"]["captioned"] == 3
        elif line[1] == "ui":
            # Dagster is slow to start, so this very line is left to the walk-through that runs it.
            walk = section("docs/walkthroughs.md", "A URL list to a Hub dataset")
            assert line == commands(blocks(walk, "sh")[0])[-1]
        else:
            follow([line], monkeypatch, "--endpoint", endpoint.url)

    assert Path("photos/00002.txt").read_text(encoding="utf-8") == "ohwx, A picture of number 2."


def _source_for(example):
    if example == "edit-pairs":
        write_folder(Path("photos/before"), [7])
        Path("photos/after").mkdir()
        Path("photos/after/00007.jpg").write_bytes(painted(8))
    elif example == "recaption-web-data":
        Path("photos").mkdir()
        sizes = {"width": [512, 64], "height": [512, 64]}
        table = pa.table({"image": [painted(7), painted(8)], "caption": ["a", "b"], **sizes})
        pq.write_table(table, "photos/crawl.parquet")
    else:
        write_folder(Path("photos"), [7])


def _fitting_reply(request):
    if "response_format" in request.body:
        described = f"Number {request.numbers[0]}."
        return json.dumps({"category": "other", "colours": ["black"], "description": described})
    if "short tags" in request.prompt:
        return f"sign, number {request.numbers[0]}"
    return None


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_captions_its_kind_of_source(example, endpoint, monkeypatch):
    _source_for(example.stem)
    Path("examples").mkdir()
    Path("examples", example.name).write_bytes(example.read_bytes())
    endpoint.script = _fitting_reply
    shown = re.findall(r"^# +(caption-assets .*)", example.read_text("utf-8"), re.MULTILINE)
    lines = shown or [f"caption-assets run ./photos --config examples/{example.name}"]

    follow(map(shlex.split, lines), monkeypatch, "--endpoint", endpoint.url)

    (row,) = exported("photos")
    assert "7" in row["captions"][0]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_pages_commands_parse_and_its_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for block in blocks(text, "sh"):
        for line in re.findall(r"^caption-assets ([^|>&$\n]*)$", block.replace("\\\n", ""), re.M):
            parse(shlex.split(line, comments=True))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    text = (CHECKOUT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text] == []


@pytest.mark.parametrize("path", list(all_commands()), ids=lambda path: " ".join(path) or "root")
def test_each_help_has_an_example_that_parses(path):
    example = " ".join(cli(*path, "--help").out.split()).partition("Example: caption-assets ")[2]
    words = shlex.split(example)
    assert words[: len(path)] == list(path)
    assert parse(words)


def test_help_starts_with_what_a_newcomer_needs():
    listed = re.findall(r"^\W ([a-z][a-z-]*)  ", cli("--help").out, re.MULTILINE)
    assert listed[:4] == ["try", "run", "add", "status"]
    assert sorted(listed) == sorted(path[0] for path in all_commands() if len(path) == 1)


def test_the_shell_completes_a_datasets_name(endpoint, monkeypatch):
    added(write_folder(Path("photos"), [1]), endpoint, "pets")
    monkeypatch.setenv("_CAPTION_ASSETS_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "caption-assets view p")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert finish(start()).split() == ["pets"]


def test_a_new_entry_under_exports_needs_no_run(endpoint):
    cli("run", write_folder(Path("photos"), [1]), "--endpoint", endpoint.url)
    assert "exports:" in cli("export", "photos", code=2).text
    with Path("captions/photos/dataset.yaml").open("a", encoding="utf-8") as file:
        file.write("exports:\n  all: {to: all.jsonl}\n")
    assert "caption-assets add photos" in cli("export", "photos").err
    assert "number 1" in Path("all.jsonl").read_text(encoding="utf-8")
