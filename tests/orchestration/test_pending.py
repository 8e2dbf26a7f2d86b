"""A change that would caption every row again waits for a person."""

from pathlib import Path

import pytest

from caption_assets import api
from tests.support.cli import cli, status
from tests.support.daemon import upkeep_tick
from tests.support.dagster_runs import Sensor, check, materialize, shown, warnings
from tests.support.datasets import asked, captioned
from tests.support.pictures import write_parquet

SOURCE, FILE = "set/dataset/source", Path("captions/set/dataset.yaml")


def pending(instance):
    return shown(check(instance, SOURCE, "settings_applied"))["pending"]


@pytest.fixture
def watched(instance, endpoint):
    write_parquet(Path("data/a.parquet"), range(3))
    captioned("data", endpoint, prompt="Describe it.", watch={"seconds": 1})
    endpoint.reset()


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("Describe it.", "Decribe it.", "prompts"),
        ("model: stand-in", "model: stnad-in", "model"),
        ("model:", "modle:", "modle"),
    ],
)
def test_a_sensors_run_captions_new_rows_by_the_recipe_in_force(
    instance, watched, endpoint, old, new, named
):
    cursor = upkeep_tick()
    assert pending(instance) == []
    FILE.write_text(
        edited := FILE.read_text().replace(old, new).replace("seconds: 1", "seconds: 2")
    )
    upkeep_tick(cursor)
    assert named in pending(instance)[0]

    write_parquet(Path("data/b.parquet"), [3])
    result = Sensor(instance, "set_revisions").run()
    assert "Pending" in warnings(instance, result)[0]
    assert (asked(endpoint), status("set")["captioned"]) == ([3], 4)
    assert FILE.read_text() == edited
    assert named in pending(instance)[0]


def test_materializing_the_source_applies_it_unless_automation_did_that(instance, watched):
    FILE.write_text(FILE.read_text().replace("Describe it.", "Name it."))
    materialize(instance, SOURCE, tags={"dagster/auto_materialize": "true"})
    assert (pending(instance), status("set")["missing"]) == (["prompts"], 0)
    materialize(instance, SOURCE)
    assert (pending(instance), status("set")["missing"]) == ([], 3)


def test_a_change_that_costs_no_caption_is_applied_at_once(instance, watched):
    FILE.write_text(FILE.read_text() + "exports: {all: {to: all.jsonl}}\n")
    assert Sensor(instance, "set_revisions").run().success
    assert Sensor(instance, "set_exports").run().success
    assert len(Path("all.jsonl").read_text().splitlines()) == 3


def test_retrained_weights_are_pending_until_add_applies_them(instance):
    write_parquet(Path("a.parquet"), range(2))
    Path("tuned").mkdir()
    Path("tuned/config.json").write_text("{}")
    Path("tuned/model.safetensors").write_bytes(b"first")
    settings = {"model": "./tuned", "engine": {"kind": "cpu"}, "where": "false"}
    before = api.add("a.parquet", name="set", watch={"seconds": 1}, **settings).snapshot.manifest

    Path("tuned/model.safetensors").write_bytes(b"retrained")
    assert Sensor(instance, "set_revisions").run().success
    assert api.load("set").snapshot.manifest.recipe_id == before.recipe_id
    assert pending(instance) == ["the model's weights"]
    cli("add", "set")
    assert api.load("set").snapshot.manifest.recipe_id != before.recipe_id
    assert pending(instance) == []
