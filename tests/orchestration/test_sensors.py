"""The sensors' ticks, on a real instance. test_daemon.py has them under the real daemon."""

import queue
import shutil
import threading
import time
from pathlib import Path

import dagster as dg
import msgspec

from caption_assets import build_defs
from caption_assets.host import Process
from caption_assets.orchestration import runs, sensors
from caption_assets.orchestration.binding import Binding
from caption_assets.orchestration.names import DATASET_TAG, PROCESS_TAG
from caption_assets.sources import discovery
from tests.support.cli import cli, status
from tests.support.dagster_runs import Sensor
from tests.support.datasets import added, asked, captioned, delete_caches, result_files
from tests.support.pictures import write_parquet


def test_only_watched_datasets_have_their_sensors_on(endpoint):
    write_parquet(Path("a.parquet"), range(2))
    added("a.parquet", endpoint, "idle")
    added("a.parquet", endpoint, "live", watch={"seconds": 7, "cron": "0 3 * * *"})
    defs = build_defs()

    on = {s.name: s for s in defs.sensors if s.default_status.value == "RUNNING"}
    assert set(on) == {"caption_assets_upkeep", "live_revisions", "live_healing"}
    assert on["live_healing"].minimum_interval_seconds == 7
    assert not on["caption_assets_upkeep"].targets
    assert [schedule.cron_schedule for schedule in defs.schedules] == ["0 3 * * *"]


def test_the_schedule_asks_for_a_run_that_follows_the_source(instance, endpoint):
    added(write_parquet(Path("a.parquet"), range(2)), endpoint, watch={"cron": "@daily"})
    (schedule,) = build_defs().schedules
    (request,) = schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests
    assert request.run_config["ops"]["caption_missing"]["config"] == {"settle_seconds": 10}


def test_a_bad_cron_line_is_refused_before_it_can_break_the_code_location(endpoint):
    write_parquet(Path("a.parquet"), range(2))
    outcome = cli("add", "a.parquet", "--endpoint", endpoint.url, "--cron", "nightly", code=2)
    assert "cron" in outcome.text
    assert not Path("captions/a/dataset.yaml").exists()


def test_a_new_shard_is_followed_and_a_half_copied_or_absent_one_drops_nothing(instance, endpoint):
    first = write_parquet(Path("data/a.parquet"), range(5))
    captioned("data", endpoint, watch={"seconds": 1})
    endpoint.reset()
    follow = Sensor(instance, "set_revisions")
    assert follow.run().success
    assert not follow.tick()

    whole = write_parquet(Path("b.parquet"), range(5, 10)).read_bytes()
    Path("data/b.parquet").write_bytes(whole[:500])
    assert follow.run().success
    assert status("set")["total"] == 5
    Path("data/b.parquet").write_bytes(whole)
    assert follow.run().success
    assert asked(endpoint) == list(range(5, 10))

    shutil.move("data", "away")
    assert not follow.tick()
    first.parent.mkdir()
    if follow.tick():
        follow.cursor = None
        assert not follow.run().success
    assert status("set")["captioned"] == 10


def test_healing_restores_exactly_what_was_lost(instance, endpoint):
    captioned(write_parquet(Path("a.parquet"), range(30)), endpoint, chunk_size=10)
    heal = Sensor(instance, "set_healing")
    assert not heal.tick()
    result_files()[1].unlink()
    delete_caches()
    endpoint.reset()

    assert heal.run().success
    assert asked(endpoint) == list(range(10, 20))
    assert not heal.tick()


def test_healing_backs_off_and_then_gives_up(instance, endpoint, monkeypatch):
    binding = Binding(added(write_parquet(Path("a.parquet"), range(3)), endpoint).dataset)
    launches, cursor, begin = [], None, time.time()
    for second in range(0, 3000, 10):
        monkeypatch.setattr(sensors, "now", lambda second=second: begin + second)
        result = sensors.heal_tick(instance, binding, cursor, 10)
        cursor = result.cursor
        launches += [second] * len(result.run_requests or [])
    assert launches == [10, 40, 130, 400, 1210]


def test_healing_leaves_a_live_run_alone_and_fails_a_dead_one(instance, endpoint):
    added(write_parquet(Path("a.parquet"), range(3)), endpoint)
    heal, me = Sensor(instance, "set_healing"), Process.here()
    heal.tick()
    tags = {DATASET_TAG: "set", PROCESS_TAG: msgspec.json.encode(me).decode()}
    run = instance.add_run(dg.DagsterRun("job", status=dg.DagsterRunStatus.STARTED, tags=tags))
    assert not heal.tick()

    rebooted = msgspec.structs.replace(me, boot="an earlier boot")
    instance.add_run_tags(run.run_id, {PROCESS_TAG: msgspec.json.encode(rebooted).decode()})
    assert heal.tick()
    dead = instance.get_run_by_id(run.run_id)
    assert dead.is_failure

    family = {"parent_run_id": dead.run_id, "root_run_id": dead.run_id}
    starting = dg.DagsterRunStatus.STARTING
    retry = instance.add_run(dg.DagsterRun("job", status=starting, tags=dead.tags, **family))
    assert not heal.tick()
    assert not instance.get_run_by_id(retry.run_id).is_finished


def test_a_run_that_cannot_be_seen_is_failed_only_after_a_long_silence(
    instance, endpoint, monkeypatch
):
    dataset = added(write_parquet(Path("a.parquet"), range(3)), endpoint).dataset
    far = msgspec.json.encode(msgspec.structs.replace(Process.here(), host="far")).decode()
    ours, users = dg.AssetKey(["set", "a"]), dg.AssetKey("training")

    def started(keys, **tags):
        status = dg.DagsterRunStatus.STARTED
        run = dg.DagsterRun("job", status=status, asset_selection=set(keys), tags=tags)
        instance.report_engine_event("Hello.", instance.add_run(run))
        return run.run_id

    ids = [started([ours], **{PROCESS_TAG: far}), started([ours]), started([ours, users])]

    def failed():
        runs.fail_dead_runs(instance, dataset)
        return [instance.get_run_by_id(run_id).is_failure for run_id in ids]

    assert failed() == [False, False, False]
    monkeypatch.setattr(runs, "SILENT_SECONDS", -1)
    assert failed() == [True, True, False]


def test_a_source_too_slow_to_look_at_is_followed_by_runs_at_intervals(
    instance, endpoint, monkeypatch
):
    added(write_parquet(Path("data/a.parquet"), range(2)).parent, endpoint, watch={"seconds": 1})
    follow, hung, looks = Sensor(instance, "set_revisions"), threading.Event(), queue.Queue()
    monkeypatch.setattr(sensors, "LOOK_SECONDS", 0)
    monkeypatch.setattr(discovery, "source_version", lambda *_: looks.put(None) or hung.wait())
    try:
        assert follow.run().success
        assert asked(endpoint) == [0, 1]
        looks.get(timeout=120)
        assert not follow.tick()
        assert "slow to list" in follow.skipped
        assert looks.empty()

        monkeypatch.setattr(sensors, "now", lambda: time.time() + sensors.BLIND_SECONDS + 1)
        assert follow.tick()
    finally:
        hung.set()
