"""When an export's asset is written again, and when it refuses."""

import shutil
from pathlib import Path

import dagster as dg
import pytest

from caption_assets import build_defs
from tests.exports.helpers import edit
from tests.support.cli import cli
from tests.support.daemon import upkeep_tick
from tests.support.dagster_runs import Sensor, failure, key, materialize
from tests.support.datasets import captioned
from tests.support.pictures import write_folder
from tests.support.web import PictureHost

EXPORT = "set/exports/all"


def lines():
    return len(Path("all.jsonl").read_text().splitlines())


@pytest.fixture
def with_dead_urls(endpoint):
    """Captions a new revision of a list of 20 URLs, of which this many are dead."""

    def revise(dead, **export):
        urls = [host.not_found_url(n) if n < dead else host.url(n) for n in range(20)]
        Path("list.csv").write_text("\n".join(["url", *urls]))
        exports = {"all": {"to": "all.jsonl", **export}}
        captioned("list.csv", endpoint, exports=exports, download={"allow_private_hosts": True})

    with PictureHost() as host:
        yield revise


def test_a_fall_of_over_twenty_points_leaves_the_last_export(instance, with_dead_urls):
    with_dead_urls(0)
    cli("export", "set")
    with_dead_urls(4)
    assert Sensor(instance, "set_exports").run().success
    assert lines() == 16

    with_dead_urls(19)
    assert "Only 5.0% of the rows" in failure(Sensor(instance, "set_exports").run())
    assert lines() == 16
    config = {"ops": {"export_set__all": {"config": {"accept_fall": True}}}}
    assert materialize(instance, EXPORT, run_config=config).success
    assert lines() == 1


def test_min_captioned_holds_for_the_first_export_and_the_command(instance, with_dead_urls):
    with_dead_urls(3, min_captioned=0.9)
    assert "min_captioned" in failure(materialize(instance, EXPORT))
    assert "85.0%" in cli("export", "set", code=1).text
    assert not Path("all.jsonl").exists()
    with_dead_urls(2, min_captioned=0.9)
    assert materialize(instance, EXPORT).success


def test_a_deleted_file_is_written_again_and_an_added_one_changes_nothing(instance, endpoint):
    exports = {"all": {"to": "all.jsonl"}, "lora": {"to": "lora", "format": "txt"}}
    captioned(write_folder(Path("photos"), [1, 2]), endpoint, exports=exports)
    sensor = Sensor(instance, "set_exports")
    sensor.run()
    for file in (Path("all.jsonl"), Path("lora/00001.txt")):
        shutil.copy("all.jsonl", f"lora/{file.stem}.npz")
        assert not sensor.tick()
        file.unlink()
        assert len(sensor.run().get_asset_materialization_events()) == 1
        assert file.exists()


def test_the_sensors_run_gives_way_to_one_that_exported_first(instance, endpoint):
    captioned(write_folder(Path("photos"), [1]), endpoint, exports={"all": {"to": "all.jsonl"}})
    (request,) = Sensor(instance, "set_exports").tick()
    materialize(instance, EXPORT)
    late = materialize(instance, EXPORT, tags=request.tags)
    assert late.success
    assert not late.get_asset_materialization_events()


def test_a_projects_automation_exports_when_the_captions_change(instance, endpoint):
    photos = write_folder(Path("photos"), [1])
    snapshot = captioned(photos, endpoint, exports={"all": {"to": "all.jsonl"}})
    everything = dg.AutomationConditionSensorDefinition("mine", target="*")
    defs = dg.Definitions.merge(build_defs(), dg.Definitions(sensors=[everything]))
    dg.Definitions.validate_loadable(defs)
    cursor = None

    def is_requested():
        nonlocal cursor
        result = dg.evaluate_automation_conditions(defs, instance, cursor=cursor)
        cursor = result.cursor
        return bool(result.get_num_requested(key(EXPORT)))

    assert not is_requested()
    upkeep_tick()
    assert is_requested()
    materialize(instance, EXPORT)
    materialize(instance, "set/dataset/captions")
    assert not is_requested()
    edit(snapshot, 0, "Corrected.")
    upkeep_tick()
    assert is_requested()
