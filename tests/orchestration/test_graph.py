"""The assets of a whole dataset, and what the UI shows of them and of its partitions."""

from pathlib import Path

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from caption_assets import build_defs
from caption_assets.engines import limits
from caption_assets.orchestration import internals, progress, runs
from caption_assets.orchestration.local import publish
from caption_assets.orchestration.names import PROCESS_TAG
from tests.exports.helpers import edit
from tests.support.cli import cli, status
from tests.support.daemon import colours, plan_run, upkeep_tick
from tests.support.dagster_runs import (
    Sensor,
    check,
    failure,
    key,
    materializations,
    materialize,
    observations,
    shown,
    warnings,
)
from tests.support.datasets import added, asked, caption_missing, captioned, result_files
from tests.support.endpoint import error
from tests.support.needs import eventually
from tests.support.pictures import write_folder, write_parquet

SOURCE, CAPTIONS = "set/dataset/source", "set/dataset/captions"


@pytest.fixture
def snapshot(instance, endpoint):
    """The shards a and b, of two chunks each."""
    write_parquet(Path("data/a.parquet"), range(10))
    write_parquet(Path("data/b.parquet"), range(10, 20))
    snapshot = added("data", endpoint, chunk_size=5)
    publish(snapshot)
    return snapshot


def whole_range(snapshot, asset):
    first, *_, last = snapshot.chunks(snapshot.assets()[asset])
    return {
        "dagster/asset_partition_range_start": first.partition,
        "dagster/asset_partition_range_end": last.partition,
    }


def partitions(instance, snapshot):
    return [
        shown(materializations(instance, f"set/{chunk.place.asset}", chunk.partition)[0])
        for chunk in snapshot.chunks()
    ]


def version(instance, asset):
    return materializations(instance, asset)[0].tags["dagster/data_version"]


def test_source_and_captions_need_no_key_and_a_new_shard_costs_only_itself(
    instance, snapshot, endpoint
):
    graph = build_defs().resolve_asset_graph()
    assert graph.get(key(CAPTIONS)).parent_keys == {key(SOURCE), key("set/a"), key("set/b")}
    assert graph.get(key("set/a")).parent_keys == {key(SOURCE)}

    assert materialize(instance, SOURCE, CAPTIONS).success
    assert (asked(endpoint), colours()) == (list(range(20)), ["green"] * 4)
    statuses = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
    assert statuses.get_status(key(CAPTIONS)).value == "FRESH"
    before = version(instance, SOURCE), version(instance, CAPTIONS)
    assert materialize(instance, SOURCE, CAPTIONS).success
    assert (version(instance, SOURCE), version(instance, CAPTIONS)) == before

    write_parquet(Path("data/captions.parquet"), range(20, 23))
    assert materialize(instance, SOURCE, CAPTIONS).success
    assert (asked(endpoint), colours()) == ([20, 21, 22], ["green"] * 5)
    assert not {version(instance, SOURCE), version(instance, CAPTIONS)} & set(before)
    # Upkeep has nothing to add, so it starts nothing that depends on the captions.
    count = len(materializations(instance, CAPTIONS))
    upkeep_tick()
    assert len(materializations(instance, CAPTIONS)) == count


def test_one_run_of_a_shard_and_the_captions_skips_neither(instance, snapshot, endpoint):
    tags = whole_range(snapshot, "a")
    assert materialize(instance, SOURCE, "set/a", CAPTIONS, tags=tags).success
    assert asked(endpoint) == list(range(20))
    assert [one["captioned"] for one in partitions(instance, snapshot)] == [5] * 4


def test_a_backfill_that_ends_with_the_captions_outlives_its_keys(
    instance, snapshot, endpoint, monkeypatch
):
    tags = whole_range(snapshot, "a") | {"dagster/backfill": "all"}
    write_parquet(Path("data/a.parquet"), range(30, 40))
    monkeypatch.setattr(internals, "live_backfill", lambda *_: True)
    assert materialize(instance, SOURCE).success
    assert "out of date" in failure(materialize(instance, "set/a", tags=tags))

    monkeypatch.setattr(internals, "backfill_selects", lambda *_: True)
    assert materialize(instance, "set/a", tags=tags).success
    assert materialize(instance, CAPTIONS).success
    assert asked(endpoint) == [*range(10, 20), *range(30, 40)]


def test_every_partition_has_the_same_fields_whichever_run_captioned_it(instance, snapshot):
    caption_missing(snapshot, limit=5)
    materialize(instance, "set/a", tags=whole_range(snapshot, "a"))
    materialize(instance, CAPTIONS)
    first = partitions(instance, snapshot)
    assert len({tuple(one) for one in first}) == 1
    for number, one in enumerate(first):
        assert one["captions"][0]["caption"] == f"A picture of number {5 * number}."
        assert not [name for name in one if "second" in name or "token" in name]
        assert CAPTIONS in one["chunk"]

    materialize(instance, "set/a", tags=whole_range(snapshot, "a"))
    assert partitions(instance, snapshot) == first


def test_progress_is_shown_during_a_run_and_tokens_leave_out_reused_captions(
    instance, endpoint, monkeypatch
):
    monkeypatch.setattr(progress, "EVERY_SECONDS", 0)
    monkeypatch.setattr(progress, "_TIME_PER_COST", 0)
    source = write_parquet(Path("a.parquet"), [*range(6), *range(6)])
    added(source, endpoint, chunk_size=3, engine={"concurrency": 1})

    def hold_the_last_row_until_progress_is_shown(request):
        if request.numbers == [5]:
            eventually(
                lambda: [o for o in observations(instance, CAPTIONS) if shown(o)["captioned"]]
            )

    endpoint.script = hold_the_last_row_until_progress_is_shown
    assert materialize(instance, CAPTIONS).success
    during = list(map(shown, observations(instance, CAPTIONS)))
    assert any(0 < one["percent done"] < 100 and one["captions"] for one in during)
    assert any(one["rows per second"] > 0 and "seconds left" in one for one in during)
    after = shown(materializations(instance, CAPTIONS)[0])
    assert (after["captioned"], after["percent done"], after["seconds left"]) == (12, 100, 0)
    tokens = [after[f"{kind} tokens in this run"] for kind in ("prompt", "completion")]
    assert tokens == [600, 60]


def test_checks_name_the_failed_rows(instance, endpoint):
    endpoint.script = lambda r: "I can't help with that." if r.numbers == [2] else None
    added(write_folder(Path("photos"), range(4)), endpoint)
    assert materialize(instance, CAPTIONS).success
    row = {"key": "00002.jpg", "job_id": "files-00000:chunk:0:idx:2", "reason": "refusal"}
    for asset in (CAPTIONS, "set/files-00000"):
        assert shown(check(instance, asset, "no_failed_rows"))["failed rows"] == [row]
    assert shown(materializations(instance, CAPTIONS)[0])["failure reasons"] == {"refusal": 1}


def test_a_damaged_new_shard_fails_a_check_that_names_it(instance, endpoint):
    captioned(write_parquet(Path("data/a.parquet"), [1]).parent, endpoint, watch={"seconds": 1})
    Path("data/b.parquet").write_bytes(b"PAR1 and no more")
    result = Sensor(instance, "set_revisions").run()
    assert "b.parquet" in warnings(instance, result)[0]
    readable = check(instance, SOURCE, "readable")
    assert not readable.passed
    assert "b.parquet" in shown(readable)["files"][0]["problem"]

    write_parquet(Path("data/b.parquet"), [2])
    cli("run", "set")
    assert check(instance, SOURCE, "readable").passed


def test_an_edit_refreshes_its_partition_alone_and_renews_the_captions(instance, snapshot):
    materialize(instance, CAPTIONS)
    cursor, before = upkeep_tick(), version(instance, CAPTIONS)
    edit(snapshot, 7, "My own words.")
    upkeep_tick(upkeep_tick(cursor))

    now = partitions(instance, snapshot)
    assert [one["edited"] for one in now] == [0, 1, 0, 0]
    assert now[1]["captions"][0]["caption"] == "My own words."
    assert [len(materializations(instance, f"set/{name}")) for name in "ab"] == [3, 2]
    assert version(instance, CAPTIONS) != before


def test_an_outage_is_a_warning_with_a_remedy_for_the_ui(instance, snapshot, endpoint, monkeypatch):
    monkeypatch.setattr(limits, "OUTAGE_SECONDS", 1)
    endpoint.script = lambda _: error(503) if endpoint.count > 2 else None
    result = materialize(instance, CAPTIONS)
    assert any("Waiting for it to recover" in text for text in warnings(instance, result))
    assert "re-execute this run" in failure(result)
    assert "same command" not in failure(result)
    assert not materializations(instance, CAPTIONS)
    assert not check(instance, CAPTIONS, "complete").passed


def test_lost_results_are_named_by_partition(instance, snapshot):
    materialize(instance, CAPTIONS)
    result_files()[0].unlink()
    upkeep_tick()
    (lost,) = [one for one in status("set", "--partitions")["partitions"] if one["missing"]]
    (run,) = instance.get_runs(dg.RunsFilter(job_name="results_lost"))
    assert lost["partition"] in instance.all_logs(run.run_id)[-1].message
    assert shown(observations(instance, CAPTIONS)[0])["missing"] == 5


def test_a_removed_shard_leaves_no_asset_behind(instance, snapshot):
    materialize(instance, CAPTIONS)
    instance.report_runless_asset_event(dg.AssetMaterialization(key("set/mine")))
    Path("data/b.parquet").unlink()
    cli("add", "set")
    assert set(instance.get_asset_keys()) == set(map(key, [SOURCE, CAPTIONS, "set/a", "set/mine"]))
    assert not instance.get_dynamic_partitions("set:b")


@pytest.mark.parametrize("config", [{"limit": -5}, {"settle_seconds": -1}, {"manifest": 99}])
def test_a_job_config_that_makes_no_sense_is_refused(instance, snapshot, endpoint, config):
    job = build_defs().resolve_job_def("set_caption_missing")
    run_config = {"ops": {"caption_missing": {"config": config}}}
    result = job.execute_in_process(run_config, instance, raise_on_error=False)
    assert next(iter(config)) in failure(result)
    assert endpoint.count == 0


def test_the_run_list_shows_no_tag_of_our_bookkeeping(instance, endpoint):
    added(write_parquet(Path("a.parquet"), [1]), endpoint, watch={"seconds": 1})
    run = instance.get_run_by_id(Sensor(instance, "set_revisions").run().run_id)
    visible = {name for name in run.tags if "caption_assets" in name and name[0] != "."}
    assert visible == {"caption_assets/dataset", "caption_assets/unattended"}


@pytest.mark.parametrize(
    ("own", "retried"), [({}, "true"), ({"dagster/max_retries": "0"}, "false")]
)
def test_a_dead_run_of_a_backfill_from_the_ui_is_retried(
    instance, snapshot, monkeypatch, own, retried
):
    monkeypatch.setattr(runs, "SILENT_SECONDS", -1)
    tags = {"dagster/backfill": "from-the-ui", PROCESS_TAG: ""} | own
    run = plan_run("a", dg.DagsterRunStatus.STARTED, tags)
    upkeep_tick()
    assert instance.get_run_by_id(run.run_id).tags["dagster/will_retry"] == retried


def test_add_takes_a_dataset_yaml_that_was_written_by_hand(endpoint):
    write_folder(Path("photos"), [1, 2])
    Path("captions/pets").mkdir(parents=True)
    text = f"# Mine.\nsource: {{location: photos}}\nengine: {{endpoints: [{endpoint.url}]}}\n"
    Path("captions/pets/dataset.yaml").write_text(text)
    cli("add", "pets")
    assert status("pets")["missing"] == 2
    assert "# Mine." in Path("captions/pets/dataset.yaml").read_text()
