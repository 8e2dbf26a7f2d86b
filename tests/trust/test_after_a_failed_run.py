"""A failed asset run leaves its checks only planned. Every command must work in that home."""

import asyncio
import json
import socket
import tempfile
from pathlib import Path

import dagster as dg
import pytest
from dagster import DagsterRunStatus as Status

from caption_assets import build_defs
from tests.support.cli import cli, dagster, status
from tests.support.daemon import (
    checks_are_true,
    colours,
    last_check,
    open_home,
    plan_run,
    runs,
    upkeep_tick,
)
from tests.support.datasets import result_files
from tests.support.endpoint import error
from tests.support.needs import free_port
from tests.support.pictures import write_parquet


def add_shards(endpoint, name="set"):
    write_parquet(Path("data/a.parquet"), range(6))
    write_parquet(Path("data/b.parquet"), range(6, 9))
    cli("add", "data", "--name", name, "--endpoint", endpoint.url, "--concurrency", 1)


@pytest.mark.heavy
def test_add_and_run_work_after_an_asset_run_has_failed(endpoint):
    write_parquet(Path("train.parquet"), range(6))
    cli("add", "train.parquet", "--name", "set", "--endpoint", endpoint.url)
    (partition,) = status("set", "--partitions")["partitions"]
    endpoint.script = lambda _: error(401, "Incorrect API key.")
    selection = ("--select", partition["asset"], "--partition", partition["partition"])
    dagster("asset", "materialize", "-m", "caption_assets.definitions", *selection, code=1)

    cli("add", "set")
    assert last_check("train", "complete").metadata["missing"].value == 6
    endpoint.script = None
    cli("run", "set")
    assert last_check("train", "complete").passed


@pytest.mark.heavy
def test_a_failed_run_leaves_true_counts_in_its_checks(endpoint):
    add_shards(endpoint)

    async def refuse_once_a_row_is_saved(_):
        while endpoint.count > 2 and not result_files():
            await asyncio.sleep(0.05)
        return error(401, "Incorrect API key.") if endpoint.count > 2 else None

    endpoint.script = refuse_once_a_row_is_saved
    partition = status("set", "--partitions")["partitions"][0]
    selection = ("--select", partition["asset"], "--partition", partition["partition"])
    dagster("asset", "materialize", "-m", "caption_assets.definitions", *selection, code=1)

    assert 0 < status("set")["captioned"] < 6
    assert checks_are_true()


@pytest.mark.parametrize("ending", [Status.CANCELED, Status.FAILURE])
def test_upkeep_mends_checks_that_were_left_planned_even_while_another_run_waits(endpoint, ending):
    add_shards(endpoint)
    cursor = upkeep_tick()
    plan_run("a", ending)
    assert not checks_are_true()
    cursor = upkeep_tick(cursor)
    assert checks_are_true()

    plan_run("a", ending)
    plan_run("b", Status.NOT_STARTED)
    upkeep_tick(cursor)
    assert last_check("a", "complete").metadata["missing"].value == 6
    assert not isinstance(last_check("b", "complete"), dg.AssetCheckEvaluation)


def test_upkeep_restores_an_asset_that_was_wiped_in_the_ui(endpoint):
    add_shards(endpoint)
    cli("run", "set")
    cursor = upkeep_tick()
    with open_home() as instance:
        instance.wipe_assets([dg.AssetKey(["set", "a"])])
    assert colours() == [None, "green"]
    upkeep_tick(cursor)
    assert colours() == ["green", "green"]
    assert checks_are_true()


def test_runs_that_a_stopped_ui_left_behind_are_ended(endpoint, monkeypatch):
    add_shards(endpoint)
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/live")
        server.listen()
        for name, state in (
            ("gone", Status.STARTING),
            ("gone", Status.STARTED),
            ("gone", Status.CANCELING),
            ("live", Status.STARTING),
        ):
            plan_run("a", state, {".dagster/grpc_info": json.dumps({"socket": f"{folder}/{name}"})})
        cli("add", "set")
        assert not any(run.is_finished for run in runs())

        monkeypatch.setattr("caption_assets.orchestration.runs.ORPHAN_SECONDS", -1, raising=False)
        cli("add", "set")
    assert [run.status.value for run in runs()] == ["FAILURE", "FAILURE", "CANCELED", "STARTING"]


DAMAGE = {
    "when it is opened": lambda manifest: manifest["places"].clear(),
    "when it is defined": lambda manifest: manifest["settings"].update(watch="often"),
    "when it is counted": lambda manifest: manifest.update(chunk_size=0),
}


@pytest.mark.parametrize("when", DAMAGE)
def test_an_error_of_any_type_in_one_dataset_stops_no_other(endpoint, monkeypatch, caplog, when):
    add_shards(endpoint, "broken")
    add_shards(endpoint)
    file = max(Path("captions/broken/manifests").glob("*.json"))
    manifest = json.loads(file.read_bytes())
    DAMAGE[when](manifest)
    file.write_text(json.dumps(manifest))

    assets = build_defs().get_repository_def().asset_graph.get_all_asset_keys()
    assert dg.AssetKey(["set", "a"]) in assets
    plan_run("a", Status.CANCELED)
    upkeep_tick()
    assert checks_are_true()

    plan_run("a", Status.CANCELED)
    started = []
    monkeypatch.setattr("os.execv", lambda *line: started.append(line))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    said = cli("ui", "--port", free_port()).text
    assert started
    assert checks_are_true()
    assert "Leaving out the dataset 'broken'" in said + caplog.text


def test_a_dataset_named_like_the_shard_of_another_loads_beside_it(endpoint):
    add_shards(endpoint)
    add_shards(endpoint, "set__a")
    jobs = {job.name for job in build_defs().get_repository_def().get_all_jobs()}
    assert {"set_caption_missing", "set__a_caption_missing"} <= jobs
