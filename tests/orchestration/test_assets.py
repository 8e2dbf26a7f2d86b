"""Materializing: `dagster asset materialize` as users type it, and the same in this process."""

from pathlib import Path

import dagster as dg
import pytest

from caption_assets import build_defs
from caption_assets.orchestration.local import publish
from tests.support.cli import cli, dagster, status
from tests.support.daemon import colours, last_check, open_home, runs
from tests.support.datasets import added, asked, caption_missing, delete_caches, result_files
from tests.support.endpoint import error
from tests.support.needs import CHECKOUT
from tests.support.pictures import write_folder, write_parquet

MATERIALIZE = ["asset", "materialize", "-m", "caption_assets.definitions", "--select"]


@pytest.fixture
def snapshot(endpoint, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(Path("dagster_home").absolute()))
    snapshot = added(write_parquet(Path("train.parquet"), range(40)), endpoint, chunk_size=10)
    publish(snapshot)
    return snapshot


def keys():
    return [partition["partition"] for partition in status("set", "--partitions")["partitions"]]


def materialize(first, last=None, selection=None):
    tags = {
        "dagster/asset_partition_range_start": first,
        "dagster/asset_partition_range_end": last or first,
    }
    defs = build_defs()
    with open_home() as instance:
        return dg.materialize(
            list(defs.assets),
            instance=instance,
            resources=defs.resources,
            selection=selection or ["set/train"],
            tags=tags if first else None,
            raise_on_error=False,
        )


def failure(result):
    return result.get_step_failure_events()[0].event_specific_data.error.to_string()


@pytest.mark.heavy
def test_dagsters_command_line_captions_a_chunk_or_a_range_and_run_does_the_rest(endpoint):
    """CASES dagster#15105: a file name with a comma and spaces."""
    write_parquet(Path("data/cats, dogs... & 1.5 more.parquet"), range(50))
    cli("add", "data", "--name", "my-set.v2", "--endpoint", endpoint.url, "--chunk-size", 10)
    listed = status("my-set.v2", "--partitions")["partitions"]
    asset, names = listed[0]["asset"], [partition["partition"] for partition in listed]
    assert endpoint.count == 0

    dagster(*MATERIALIZE, asset, "--partition", names[1])
    assert asked(endpoint) == list(range(10, 20))
    dagster(*MATERIALIZE, asset, "--partition-range", f"{names[1]}...{names[3]}")
    assert asked(endpoint) == list(range(20, 40))
    assert colours("my-set.v2") == [None, "green", "green", "green", None]

    cli("run", "my-set.v2", "--model", endpoint.model)
    assert asked(endpoint) == [*range(10), *range(40, 50)]
    assert colours("my-set.v2") == ["green"] * 5
    assert [run.status.value for run in runs()] == ["SUCCESS"] * 3


def test_the_check_covers_the_whole_asset_without_failing_one_chunks_run(snapshot):
    result = materialize(keys()[1])
    assert result.success
    (event,) = result.get_asset_materialization_events()
    metadata = event.materialization.metadata
    assert metadata["captioned"].value == 10
    shown = metadata["captions"].records[-1].data
    assert shown["caption"] == f"A picture of number {int(shown['key'].split('/')[1])}."

    complete = last_check("train", "complete")
    assert (complete.passed, complete.severity.value) == (False, "ERROR")
    assert complete.metadata["missing job_ids"].value == {
        keys()[n]: [f"train:chunk:{n}:idx:{n * 10}-{n * 10 + 9}"] for n in (0, 2, 3)
    }


def test_checks_run_alone_and_call_no_model(snapshot, endpoint):
    endpoint.script = lambda r: "I can't help with that." if r.numbers == [7] else None
    caption_missing(snapshot)
    endpoint.stop()

    result = materialize(None, selection=dg.AssetSelection.all_asset_checks())
    assert result.success
    assert not result.get_asset_materialization_events()
    assert last_check("train", "complete").passed
    warning = last_check("train", "no_failed_rows")
    assert (warning.passed, warning.severity.value) == (False, "WARN")
    assert warning.metadata["reasons"].value == {"refusal": 1}


def test_a_failed_run_keeps_finished_chunks_green_and_shows_its_cause(snapshot, endpoint):
    materialize(keys()[2])
    endpoint.script = lambda _: error(401)
    result = materialize(keys()[0], keys()[3])

    assert "key" in failure(result)
    assert colours() == ["red", "red", "green", "red"]


def test_a_stale_key_or_a_reversed_range_fails_without_writing(snapshot, endpoint):
    old = keys()
    assert "first key before its last" in failure(materialize(old[2], old[0]))
    added("train.parquet", endpoint, prompts=["Something else."])
    assert "out of date" in failure(materialize(old[0]))
    assert (endpoint.count, result_files()) == (0, [])


def test_colours_follow_the_files_both_ways(snapshot, endpoint, monkeypatch):
    cli("run", "set")
    assert colours() == ["green"] * 4
    lost, cut = result_files()[1::2]
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:100])
    publish(snapshot)
    assert colours() == ["green", "red", "green", "red"]
    assert list(last_check("train", "complete").metadata["missing job_ids"].value.values()) == [
        ["train:chunk:1:idx:10-19"],
        ["train:chunk:3:idx:30-39"],
    ]

    monkeypatch.setenv("DAGSTER_HOME", str(Path("new-home").absolute()))
    publish(snapshot)
    assert colours() == ["green", None, "green", None]

    delete_caches()
    endpoint.reset()
    cli("run", "set")
    assert asked(endpoint) == [*range(10, 20), *range(30, 40)]
    assert colours() == ["green"] * 4
    assert last_check("train", "complete").passed


def test_changed_chunks_get_new_keys_in_row_order_and_the_rest_stay_green(endpoint, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(Path("dagster_home").absolute()))
    added(write_folder(Path("photos"), range(9)), endpoint, chunk_size=3)
    cli("run", "set")
    before = keys()
    Path("photos/00004.jpg").unlink()
    publish(added("photos", endpoint))

    assert [a == b for a, b in zip(before, keys(), strict=True)] == [True, False, True]
    assert colours() == ["green"] * 3
    with open_home() as instance:
        assert instance.get_dynamic_partitions("set:files-00000") == keys()


def test_packed_shards_can_be_selected_and_materialized(endpoint, monkeypatch):
    monkeypatch.setattr("caption_assets.intake.placing.MOST_OWN_ASSETS", 2)
    for shard in range(3):
        write_parquet(Path(f"data/{shard}.parquet"), [shard])
    cli("add", "data", "--name", "set", "--endpoint", endpoint.url)
    (asset,) = {partition["asset"] for partition in status("set", "--partitions")["partitions"]}

    assert materialize(*keys()[1:], selection=dg.AssetSelection.from_coercible([asset])).success
    assert asked(endpoint) == [1, 2]


def test_a_users_project_adds_an_asset_downstream_with_the_source_gone(snapshot):
    @dg.asset(deps=[dg.AssetKey(["set", "train"])])
    def training_set():
        pass

    Path("train.parquet").unlink()
    defs = dg.Definitions.merge(build_defs("captions"), dg.Definitions(assets=[training_set]))
    dg.Definitions.validate_loadable(defs)
    graph = defs.resolve_asset_graph()
    assert training_set.key in graph.get(dg.AssetKey(["set", "train"])).child_keys
    assert graph.get(dg.AssetKey(["set", "train"])).group_name == "set"


def test_datasets_whose_names_differ_only_in_punctuation_both_load(endpoint):
    write_folder(Path("photos"), [1])
    for name in ("a-b", "a_b", "a.b", "broken"):
        added("photos", endpoint, name)
    Path("captions/broken/manifests/000001.json").write_text("{")
    defs = build_defs()
    dg.Definitions.validate_loadable(defs)
    assert len(defs.jobs) == 3


def test_the_checkouts_dagster_settings_are_the_packages_defaults():
    defaults = (CHECKOUT / "caption_assets/orchestration/dagster.yaml").read_text()
    assert (CHECKOUT / "dagster_home/dagster.yaml").read_text() == defaults
    assert (CHECKOUT / "dagster.yaml").read_text().endswith(defaults)
