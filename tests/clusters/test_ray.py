"""Backfills through deploy/ray/dagster.yaml, on a real Ray."""

from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from caption_assets.engines.local.models import SMALL_CPU_MODEL
from tests.clusters.deployed import (
    at,
    complete_passes,
    deployed,
    finished_runs,
    make_home,
)
from tests.clusters.outcomes import captions
from tests.support.cli import cli, status
from tests.support.daemon import open_home, running_ui
from tests.support.vllm import REAL_ENGINE, real_environment, running

pytestmark = [pytest.mark.heavy, pytest.mark.real_model, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def cached_model():
    """Ray's network has no way to the Hub."""
    from huggingface_hub import snapshot_download

    snapshot_download(SMALL_CPU_MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])


def engines(servers):
    found = []
    for process in servers.processes():
        with suppress(psutil.NoSuchProcess):
            if {"serve", "--uds"} <= set(process.cmdline()):
                found.append(process)
    return found


def test_a_backfill_borrows_a_gpu_for_real_vllm(
    cached_model, ray, postgres, shared_data, monkeypatch
):
    for name, value in real_environment().items():
        monkeypatch.setenv(name, value)
    address = {"http://ray-head.example:8265": ray.url}
    make_home(deployed("ray/dagster.yaml", at(postgres) | address))
    # An engine that waited for another run would be seen to.
    recipe = {"model": SMALL_CPU_MODEL, "engine": REAL_ENGINE | {"idle_seconds": 3600}}
    recipe["sampling"] = {"temperature": 0, "max_tokens": 200}
    Path("recipe.yaml").write_text(yaml.safe_dump(recipe), encoding="utf-8")
    Path("photos").mkdir()
    for photo in sorted((shared_data / "photos").iterdir())[:3]:
        Path("photos", photo.name).write_bytes(photo.read_bytes())
    cli("add", "photos", "--config", "recipe.yaml", "--preset", "short")

    ray.start(gpus=[5, 6])
    servers = ray.servers
    with running_ui(program=[ray.python, "-m", "caption_assets"]), open_home() as dagster:
        cli("backfill", "photos")
        servers.wait_for(lambda: engines(servers) or finished_runs(dagster, 1))
        engine = engines(servers)[0]
        assert engine.environ()["CUDA_VISIBLE_DEVICES"] in ("5", "6")
        assert ray.state() == (1, ["RUNNING"])

        family = {engine}

        def has_finished():
            with suppress(psutil.NoSuchProcess):
                family.update(engine.children(recursive=True))
            return finished_runs(dagster, 1)

        [run] = servers.wait_for(has_finished, seconds=1200)
        assert "dagster/backfill" in run.tags
        assert complete_passes("photos")
        assert not any(map(running, (process.pid for process in family)))

    servers.wait_for(lambda: ray.state() == (2, ["SUCCEEDED"]))
    assert status("photos")["captioned"] == len(set(captions("photos"))) == 3
