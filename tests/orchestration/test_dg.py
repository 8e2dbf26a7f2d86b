"""A new `dg` project, as its owner would make and run it."""

import os
import tomllib
from pathlib import Path

import pytest
import yaml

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

@dg.asset(
    deps=[dg.AssetKey(["pets", "dataset", "captions"])],
    automation_condition=dg.AutomationCondition.eager(),
)
def listing():
    Path("listing.txt").write_text(str(ca.load("pets").status()["captioned"]))

automation = dg.AutomationConditionSensorDefinition(
    "automation",
    target="*",
    default_status=dg.DefaultSensorStatus.RUNNING,
    minimum_interval_seconds=3,
)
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


def test_a_scaffolded_dataset_runs_between_its_neighbours_and_then_follows_its_source(
    endpoint, monkeypatch, tmp_path
):
    Path("src/zoo/defs").mkdir(parents=True)
    Path("home").mkdir()
    for name, text in {
        "pyproject.toml": PROJECT,
        "home/dagster.yaml": (CHECKOUT / "dagster_home/dagster.yaml").read_text(),
        "src/zoo/__init__.py": "",
        "src/zoo/definitions.py": DEFINITIONS,
        "src/zoo/defs/__init__.py": "",
        "src/zoo/defs/assets.py": ASSETS,
    }.items():
        Path(name).write_text(text)
    register_entry_points(tmp_path / "src")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "src"), str(CHECKOUT)]))
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ADDRESS", endpoint.url)

    kind = "caption_assets.CaptionDatasetComponent"
    dg("scaffold", "defs", kind, "pets", "--endpoint", "{{ env.ADDRESS }}")
    file = Path("src/zoo/defs/pets/defs.yaml")
    declared = yaml.safe_load(file.read_text())
    declared["attributes"] |= {"deps": ["raw"], "watch": {"seconds": 2}}
    file.write_text(yaml.safe_dump(declared))
    dg("check", "defs")
    assert not Path("captions").exists()

    write_parquet(Path("incoming/a.parquet"), range(3))
    dg("launch", "--assets", SELECTION)
    assert (asked(endpoint), Path("listing.txt").read_text()) == ([0, 1, 2], "3")

    with running_ui("dev", program=DG):
        eventually(Path("exports/pets.parquet").exists, seconds=300, every=1)
        write_parquet(Path("data/pets/b.parquet"), [3, 4])
        eventually(lambda: Path("listing.txt").read_text() == "5", seconds=300, every=1)
    assert asked(endpoint) == [3, 4]
