"""The real UI and daemon: backfills, sensors and a browser."""

import json
import os
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.browser import browser_page
from tests.support.cli import DG, cli, status
from tests.support.daemon import colours, last_check, running_ui, runs
from tests.support.datasets import asked, delete_caches, result_files
from tests.support.hub import hub  # noqa: F401
from tests.support.needs import CHECKOUT, eventually
from tests.support.pictures import write_parquet
from tests.support.vllm import fake_vllm  # noqa: F401

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]

GREEN = """{ assetNodes { assetKey { path } partitionStats { numMaterialized numPartitions } } }"""


def write_shards(count, rows):
    for shard in range(count):
        numbers = range(shard * rows, (shard + 1) * rows)
        write_parquet(Path(f"data/train-{shard:02}.parquet"), numbers)


def green_in(webserver):
    """What the UI shows for each asset: green partitions, and all."""
    return {
        "/".join(node["assetKey"]["path"]): tuple(node["partitionStats"].values())
        for node in webserver.ask(GREEN)["assetNodes"]
        if node["partitionStats"]
    }


def soon(look):
    return eventually(look, seconds=300, every=1)


def lose_two_files():
    """Rows 10 to 19 of the first shard, and the last ten of the second."""
    files = {
        json.loads(pq.read_table(file)["metadata"][0].as_py())["number"]: file
        for file in result_files()
    }
    delete_caches()
    files[10].unlink()
    files[50].write_bytes(files[50].read_bytes()[:300])
    return [*range(10, 20), *range(50, 60)]


def test_dagster_dev_in_a_checkout_shows_green_where_run_captioned(endpoint):
    for name in ("workspace.yaml", "dagster.yaml"):
        shutil.copy(CHECKOUT / name, name)
    write_shards(2, 30)
    cli("run", "data", "--endpoint", endpoint.url, "--chunk-size", 10, "--limit", 45)

    with running_ui("dev", program=[sys.executable, "-m", "dagster"]) as webserver:
        assert green_in(webserver) == {"data/train-00": (3, 3), "data/train-01": (1, 3)}
        shown = webserver.ask("{ runsOrError { ... on Runs { results { jobName status } } } }")
    assert shown["runsOrError"]["results"] == [
        {"jobName": "data_caption_missing", "status": "SUCCESS"}
    ]
    assert endpoint.count == 45


def test_a_backfill_restores_exactly_the_lost_rows_in_a_new_home(endpoint):
    write_shards(2, 30)
    cli("run", "data", "--name", "set", "--endpoint", endpoint.url, "--chunk-size", 10)
    shutil.rmtree("dagster_home")
    endpoint.reset()

    with running_ui() as webserver:
        assert green_in(webserver) == {"set/train-00": (3, 3), "set/train-01": (3, 3)}
        lost = lose_two_files()
        soon(lambda: colours() == ["green", "red", "green", "green", "green", "red"])
        assert endpoint.count == 0

        write_parquet(Path("data/train-02.parquet"), range(60, 70))
        cli("add", "set")
        cli("backfill", "set", "--wait")
        assert asked(endpoint) == [*lost, *range(60, 70)]
        assert colours() == ["green"] * 7
        assert sum("dagster/backfill" in run.tags for run in runs()) == 3
        assert all(last_check(f"train-0{n}", "complete").passed for n in range(3))


def test_watched_datasets_follow_a_folder_and_the_hub_and_heal(endpoint, hub):  # noqa: F811
    def hub_shard(number):
        data = write_parquet(Path("upload.parquet"), range(number, number + 5)).read_bytes()
        hub.commit("org/pets", {f"data/train-{number}.parquet": data})

    write_shards(2, 30)
    hub_shard(1000)
    flags = ["--endpoint", endpoint.url, "--chunk-size", 10, "--watch", 5]
    cli("add", "data", "--name", "set", *flags)
    cli("add", "org/pets", *flags)

    with running_ui() as webserver:
        soon(lambda: status("set")["captioned"] == 60 and status("pets")["captioned"] == 5)
        assert len(asked(endpoint)) == 65

        write_parquet(Path("data/train-02.parquet"), range(60, 70))
        hub_shard(2000)
        soon(lambda: green_in(webserver).get("set/train-02") == (1, 1))
        soon(lambda: green_in(webserver).get("pets/train-2000") == (1, 1))
        assert asked(endpoint) == [*range(60, 70), *range(2000, 2005)]
        assert all(green == total for green, total in green_in(webserver).values())

        soon(lambda: all(run.is_finished for run in runs()))
        lost = lose_two_files()
        soon(lambda: status("set")["missing"] == 0 and colours() == ["green"] * 7)
        assert asked(endpoint) == lost


def test_a_backfill_of_twenty_shards_starts_each_engine_once(fake_vllm):  # noqa: F811
    fake_vllm.set_gpus(2)
    write_shards(20, 6)
    Path("idle.yaml").write_text("engine: {idle_seconds: 45}")
    cli("add", "data", "--name", "set", "--engine", "vllm", "--model", "m", "--config", "idle.yaml")

    with running_ui():
        cli("backfill", "set", "--wait")
        assert sorted(n for request in fake_vllm.requests for n in request.numbers) == [*range(120)]
        assert len(fake_vllm.starts) == len({start.gpus for start in fake_vllm.starts}) == 2
        soon(lambda: not fake_vllm.processes())


def test_materialize_all_under_dg_dev_asks_once_for_each_row_of_one_model(fake_vllm):  # noqa: F811
    """Set CAPTION_ASSETS_SCREENSHOTS to a folder to keep what the browser shows."""
    folder = Path(os.environ.get("CAPTION_ASSETS_SCREENSHOTS", "."))
    for name in ("pyproject.toml", "dagster.yaml"):
        shutil.copy(CHECKOUT / name, name)
    Path("caption_assets").symlink_to(CHECKOUT / "caption_assets")
    write_shards(2, 150)
    Path("more.yaml").write_text("engine: {idle_seconds: 600}\nexports: {table: {to: a.parquet}}")
    flags = ["--engine", "vllm", "--model", "m", "--config", "more.yaml", "--chunk-size", 25]
    cli("add", "data", "--name", "pets", *flags)
    # The backfill starts with keys that its own listing of the source then replaces.
    write_parquet(Path("data/train-01.parquet"), range(1000, 1150))

    with running_ui("dev", program=DG) as webserver, browser_page(1700, 760) as page:
        page.goto(f"{webserver.url}/asset-groups/pets")
        page.get_by_text("Materialize all").first.click()
        page.get_by_text("Launch backfill").click()
        eventually(Path("a.parquet").exists, seconds=500, every=1)
        numbers = sorted(number for request in fake_vllm.requests for number in request.numbers)
        assert (numbers, len(fake_vllm.starts)) == ([*range(150), *range(1000, 1150)], 1)
        assert colours("pets") == ["green"] * 12

        page.set_viewport_size({"width": 1360, "height": 1300})
        page.goto(f"{webserver.url}/assets/pets/dataset/captions")
        page.get_by_text("percent done").first.wait_for()
        page.get_by_text("A picture of number 1125.").first.wait_for()
        page.screenshot(path=folder / "dagster-captions.png")
