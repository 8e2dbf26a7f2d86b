"""A new `dg` project, as its owner would make and run it."""

import os
import tomllib
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from tests.release.pages import blocks, commands, follow, section, write_files
from tests.support.cli import DG, finish, start
from tests.support.daemon import running_ui
from tests.support.datasets import asked
from tests.support.needs import CHECKOUT, eventually
from tests.support.pictures import write_parquet

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]

PROJECT = """
[project]
name = "zoo"
version = "1"

[tool.dg]
directory_type = "project"

[tool.dg.project]
root_module = "zoo"
"""
DEFINITIONS = """
from pathlib import Path

import dagster as dg

@dg.definitions
def defs():
    return dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
"""
ASSETS = """
import shutil
from pathlib import Path

import dagster as dg

import caption_assets as ca

@dg.asset
def raw():
    shutil.copytree("incoming", "data/pets", dirs_exist_ok=True)

@dg.asset(deps=[dg.AssetKey(["pets", "dataset", "captions"])])
def listing():
    Path("listing.txt").write_text(str(ca.load("pets").status()["captioned"]))
"""
SELECTION = "raw,pets/dataset/source,pets/dataset/captions,listing"


def dg(*words):
    return finish(start(*words, program=DG))


def register_entry_points(folder):
    """As installing the package would, also where the tests run from a bare checkout."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    info = folder / "entry_points-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: entry-points\nVersion: 1\n")
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))


@pytest.fixture(autouse=True)
def _project(monkeypatch, tmp_path):
    Path("src/zoo/defs").mkdir(parents=True)
    for name, text in {
        "pyproject.toml": PROJECT,
        "src/zoo/__init__.py": "",
        "src/zoo/definitions.py": DEFINITIONS,
        "src/zoo/defs/__init__.py": "",
    }.items():
        Path(name).write_text(text)
    register_entry_points(tmp_path / "src")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "src"), str(CHECKOUT)]))


def test_a_scaffolded_dataset_runs_between_its_neighbours(endpoint, monkeypatch, tmp_path):
    Path("home").mkdir()
    Path("home/dagster.yaml").write_text((CHECKOUT / "dagster_home/dagster.yaml").read_text())
    Path("src/zoo/defs/assets.py").write_text(ASSETS)
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ADDRESS", endpoint.url)

    kind = "caption_assets.CaptionDatasetComponent"
    dg("scaffold", "defs", kind, "pets", "--endpoint", "{{ env.ADDRESS }}")
    file = Path("src/zoo/defs/pets/defs.yaml")
    declared = yaml.safe_load(file.read_text())
    declared["attributes"]["deps"] = ["raw"]
    file.write_text(yaml.safe_dump(declared))
    dg("check", "defs")
    assert not Path("captions").exists()

    write_parquet(Path("incoming/a.parquet"), range(3))
    dg("launch", "--assets", SELECTION)
    assert (asked(endpoint), Path("listing.txt").read_text()) == ([0, 1, 2], "3")


def test_the_walk_through_follows_its_source_into_an_asset_and_an_export(endpoint, monkeypatch):
    text = section("docs/walkthroughs.md", "A dataset in a `dg` project that follows its source")
    text = text.replace("http://localhost:8000/v1", endpoint.url)
    text = text.replace("{seconds: 30}", "{seconds: 2}")
    scaffold, (*launch, dev) = map(commands, blocks(text, "sh"))
    write_parquet(Path("data/pets/a.parquet"), range(3))

    def captions(numbers):
        return [f"A picture of number {number}." for number in numbers]

    def listed():
        return [line.split("\t")[1] for line in Path("training.tsv").read_text().splitlines()]

    def exported():
        file = Path("exports/pets.parquet")
        return file.exists() and pq.read_table(file)["caption"].to_pylist()

    follow(scaffold, monkeypatch)
    write_files(text)
    follow(launch, monkeypatch)
    assert (asked(endpoint), listed()) == ([0, 1, 2], captions(range(3)))

    with running_ui(*dev[1:], program=DG):
        eventually(lambda: exported() == captions(range(3)), seconds=300, every=1)
        write_parquet(Path("revised.parquet"), range(1, 5)).replace("data/pets/a.parquet")
        eventually(lambda: listed() == exported() == captions(range(1, 5)), seconds=400, every=1)
    assert asked(endpoint) == [3, 4]
