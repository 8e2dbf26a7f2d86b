from pathlib import Path

import dagster as dg
import pytest

from caption_assets.orchestration.build import build_defs
from tests.exports.helpers import edit, folder_of, read_lines, says, texts_in
from tests.support.cli import cli
from tests.support.datasets import added, caption_missing, captioned

EXPORTS = {"lines": {"to": "out/all.jsonl"}, "für-lora": {"format": "txt", "to": "lora"}}
LINES = dg.AssetKey(["my-set", "exports", "lines"])


class Daemon:
    """Evaluates the sensor and executes its requests, on definitions loaded anew each time."""

    def __init__(self, instance, store):
        self.instance, self.store, self.cursor = instance, store, None

    def tick(self):
        defs = build_defs(self.store)
        context = dg.build_sensor_context(self.instance, self.cursor, definitions=defs)
        tick = defs.resolve_sensor_def("my_set_exports").evaluate_tick(context)
        self.cursor = tick.cursor or self.cursor
        if not tick.run_requests:
            return tick.skip_message
        (request,) = tick.run_requests
        return self.run(request.asset_selection)

    def run(self, keys):
        job = build_defs(self.store).resolve_job_def("my_set_export")
        return job.execute_in_process(
            instance=self.instance, asset_selection=keys, raise_on_error=False
        )


@pytest.fixture
def daemon(tmp_path):
    with dg.instance_for_test() as instance:
        yield Daemon(instance, tmp_path / "captions")


def materialized(result):
    keys = [event.asset_key for event in result.get_asset_materialization_events()]
    return [key for key in keys if key.path[1] == "exports"]


def test_exports_follow_the_dataset(daemon, endpoint, tmp_path, monkeypatch):
    snapshot = added(folder_of("a.jpg"), endpoint, "my-set", exports=EXPORTS)
    assert "1 of 1 rows are missing" in daemon.tick()
    refused = daemon.run([LINES])
    assert (
        "rows are missing" in refused.get_step_failure_events()[0].event_specific_data.error.message
    )
    assert not Path("out").exists()

    caption_missing(snapshot)
    endpoint.reset()
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("photos")
        assert len(materialized(daemon.tick())) == 2
    assert texts_in("lora") == {"a.txt": says(0)}
    assert not endpoint.requests
    assert daemon.tick() == "Every export is up to date."

    edit(snapshot, 0, "Corrected.")
    assert len(materialized(daemon.tick())) == 2
    (tmp_path / "photos/b.jpg").write_bytes((folder_of("x", "y", root="more") / "y").read_bytes())
    captioned("photos", endpoint, "my-set")
    daemon.tick()
    assert [row["captions"] for row in read_lines("out/all.jsonl")] == [["Corrected."], [says(1)]]

    added("photos", endpoint, "my-set", exports={"lines": {"prefix": "k"}})
    assert materialized(daemon.tick()) == [LINES]
    assert daemon.tick() == "Every export is up to date."


def test_an_export_that_gives_way_fails_and_is_not_retried_at_once(daemon, endpoint):
    captioned(folder_of("a.jpg"), endpoint, "my-set", exports={"lines": {"to": "all.jsonl"}})
    Path("all.jsonl").write_text("Mine.")
    assert not daemon.tick().success
    assert "Trying again in" in daemon.tick()
    assert Path("all.jsonl").read_text() == "Mine."


def test_only_datasets_that_name_exports_have_them(endpoint):
    captioned(folder_of("a.jpg"), endpoint, "my-set", exports=EXPORTS)
    added("photos", endpoint, "plain")
    defs = build_defs()
    dg.Definitions.validate_loadable(defs)
    sensors = {s.name: s.default_status for s in defs.sensors if s.name.endswith("_exports")}
    assert sensors == {"my_set_exports": dg.DefaultSensorStatus.RUNNING}
    node = defs.resolve_asset_graph().get(LINES)
    assert node.partitions_def is None
    assert node.parent_keys == {dg.AssetKey(["my-set", "dataset", "captions"])}

    cli("export", "my-set")
    assert texts_in("lora") == {"a.txt": says(0)}
