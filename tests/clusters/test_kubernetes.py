"""deploy/kubernetes on a real API server. Each accepted Job's command is run as a process."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.clusters.chart import instance_settings
from tests.clusters.deployed import (
    at,
    complete_passes,
    deployed,
    finished_runs,
    make_home,
)
from tests.clusters.outcomes import assert_each_row_has_its_own_caption
from tests.support.cli import cli
from tests.support.daemon import open_home, running_ui
from tests.support.needs import free_port
from tests.support.pictures import write_parquet
from tests.support.postgres import PASSWORD
from tests.support.servers import Servers

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1500)]

KEY, ROWS = "the-endpoint-key", 60
LOCAL_ENGINE = ["--engine", "vllm", "--model", "org/model"]


@pytest.fixture
def servers():
    with Servers(Path("servers")) as started:
        yield started


@pytest.fixture
def install(cluster, postgres, monkeypatch):
    """Do as docs/kubernetes.md says, with these values and these flags of `add`."""

    def install(values, *flags):
        store = Path("store").absolute()
        monkeypatch.setenv("CAPTION_ASSETS_STORE", str(store))
        addresses = {
            "s3://my-bucket/captions": store,
            "http://dagster-dagster-webserver": f"http://127.0.0.1:{free_port()}",
        }
        cluster.create_all(deployed("kubernetes/common.yaml", addresses))
        cluster.create_named("Secret", "caption-assets", stringData={"CAPTION_ASSETS_API_KEY": KEY})
        password = {"postgresql-password": PASSWORD}
        cluster.create_named("Secret", "dagster-postgresql-secret", stringData=password)

        texts = [deployed("kubernetes/values.yaml", at(postgres))]
        settings = instance_settings(texts + [deployed(f"kubernetes/{v}") for v in values], cluster)
        make_home(settings)
        write_parquet(Path("photos.parquet"), range(ROWS))
        cli("add", "photos.parquet", "--name", "photos", "--chunk-size", 20, *flags)

    return install


def backfill(cluster, servers, **node):
    """Returns the one Job's pod, once its command has captioned the dataset."""
    with running_ui(), open_home() as dagster:
        cli("backfill", "photos")
        servers.wait_for(lambda: cluster.jobs() or finished_runs(dagster, 1))
        [job] = cluster.jobs()
        assert KEY not in json.dumps(job) and PASSWORD not in json.dumps(job)
        pod = job["spec"]["template"]["spec"]
        assert cluster.run_pod(servers, "pod", pod, **node).wait() == 0, servers.log("pod")
        [run] = finished_runs(dagster, 1)
        assert job["metadata"]["labels"]["dagster/run-id"] == run.run_id
        assert complete_passes("photos")
    assert_each_row_has_its_own_caption("photos", ROWS)
    return pod


def assert_suits_a_gpu(pod):
    [container] = pod["containers"]
    assert container["image"].endswith("-gpu")
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert [toleration["key"] for toleration in pod["tolerations"]] == ["nvidia.com/gpu"]
    assert pod["enableServiceLinks"] is False
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert mounted["/dev/shm"]["emptyDir"]["medium"] == "Memory"
    [models] = [entry["value"] for entry in container["env"] if entry["name"] == "HF_HOME"]
    assert mounted[models]["persistentVolumeClaim"]["claimName"] == "caption-assets-models"


def test_run_pods_with_no_gpu_use_the_vllm_deployment(cluster, install, servers, endpoint):
    endpoint.key = KEY
    install([], "--endpoint", endpoint.url, "--model", endpoint.model)
    deployment, service = cluster.create_all(deployed("kubernetes/vllm.yaml"))
    template = deployment["spec"]["template"]
    assert_suits_a_gpu(template["spec"])
    assert service["spec"]["selector"] == template["metadata"]["labels"]

    [container] = backfill(cluster, servers)["containers"]
    assert container["image"] == "registry.example/caption-assets:0.2.0"
    assert "nvidia.com/gpu" not in container["resources"]["limits"]


def test_a_backfill_gets_its_gpu_from_the_launcher(cluster, install, servers, fake_vllm):
    install(["values-gpu.yaml"], *LOCAL_ENGINE)
    assert_suits_a_gpu(backfill(cluster, servers, **node_with(fake_vllm)))
    assert len(fake_vllm.starts) == 1
    assert fake_vllm.processes() == []


def test_the_workers_job_captions_the_dataset(cluster, install, servers, fake_vllm):
    install([], *LOCAL_ENGINE)
    [job] = cluster.create_all(deployed("kubernetes/workers.yaml"))
    pod = job["spec"]["template"]["spec"]
    assert_suits_a_gpu(pod)
    count = str(job["spec"]["completions"])
    assert {"name": "WORKERS", "value": count} in pod["containers"][0]["env"]

    # The other pods are never scheduled, as on a busy cluster.
    indexes = ["0", str(job["spec"]["completions"] - 1)]
    node = node_with(fake_vllm)
    pods = {i: cluster.run_pod(servers, i, pod, JOB_COMPLETION_INDEX=i, **node) for i in indexes}
    for name, process in pods.items():
        assert process.wait() == 0, servers.log(name)
    assert_each_row_has_its_own_caption("photos", ROWS)
    assert len(fake_vllm.requests) == ROWS
    assert fake_vllm.processes() == []
    with open_home() as dagster:
        assert dagster.get_runs() == [], "the daemon would find no Job for them, and fail them"


def node_with(fake_vllm):
    """What a GPU node and the GPU image would add."""
    path = os.pathsep.join([str(Path(sys.executable).parent), fake_vllm.environment["PATH"]])
    return fake_vllm.environment | {"PATH": path}
