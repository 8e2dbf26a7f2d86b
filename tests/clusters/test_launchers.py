"""What each launcher asks of its cluster for a run. No cluster is started."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest
import yaml

from caption_assets import build_defs
from tests.clusters.chart import instance_settings
from tests.clusters.deployed import deployed
from tests.support.datasets import added
from tests.support.pictures import write_parquet
from tests.support.ray import Ray, need_ray

# Ray's client is replaced by one that records jobs, and knows of none.
LAUNCH = """
import importlib, json, sys
from unittest.mock import MagicMock
import dagster as dg
from dagster._core.origin import JobPythonOrigin, RepositoryPythonOrigin
from dagster._core.code_pointer import ModuleCodePointer

settings, tags = json.loads(sys.argv[1])
kind = getattr(importlib.import_module(settings["module"]), settings["class"])
launcher = kind.from_config_value(None, settings["config"])
launcher.client = client = MagicMock(**{"get_job_status.side_effect": RuntimeError})
origin = JobPythonOrigin("job", RepositoryPythonOrigin("python", ModuleCodePointer("a", "b")))
with dg.instance_for_test() as instance:
    launcher.register_instance(instance)
    for given in (tags, {}):
        run = instance.add_run(dg.DagsterRun("job", tags=given, job_code_origin=origin))
        launcher.launch_run(MagicMock(dagster_run=run))
    health = launcher.check_run_worker_health(run).status.name
gpus = [call.kwargs["entrypoint_num_gpus"] for call in client.submit_job.call_args_list]
print(json.dumps([gpus, health]))
"""


@pytest.fixture
def export_tags(endpoint):
    source = write_parquet(Path("set.parquet"), range(1))
    added(source, endpoint, exports={"all": {"to": "all.jsonl"}})
    return dict(build_defs().resolve_job_def("set_export").tags)


def test_an_export_pod_takes_no_gpu(export_tags):
    from dagster_k8s import K8sRunLauncher

    texts = [deployed(f"kubernetes/{name}.yaml") for name in ("values", "values-gpu")]
    cluster = SimpleNamespace(namespace="default", kubeconfig="kubeconfig")
    config = yaml.safe_load(instance_settings(texts, cluster))["run_launcher"]["config"]
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": "http://127.0.0.1"}}],
    }
    Path("kubeconfig").write_text(yaml.safe_dump(kubeconfig), encoding="utf-8")
    launcher = K8sRunLauncher(**config)

    def limits(tags):
        context = launcher.get_container_context_for_run(dg.DagsterRun("job", tags=tags))
        return context.run_k8s_config.container_config["resources"]["limits"]

    assert limits(export_tags) == {"memory": "48Gi", "nvidia.com/gpu": 0}
    assert limits({}) == {"memory": "48Gi", "nvidia.com/gpu": 1}


@pytest.mark.heavy
def test_ray_gives_an_export_no_gpu_and_leaves_a_run_that_it_did_not_launch(export_tags, tmp_path):
    need_ray()
    python = Ray(SimpleNamespace(folder=tmp_path)).python
    settings = yaml.safe_load(deployed("ray/dagster.yaml"))["run_launcher"]
    command = [python, "-c", LAUNCH, json.dumps([settings, export_tags])]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [[None, 1], "RUNNING"]


@pytest.mark.parametrize("cluster", ["postgres", "ray"])
def test_a_clusters_home_retries_a_backfills_dead_runs(cluster):
    assert yaml.safe_load(deployed(f"{cluster}/dagster.yaml"))["run_retries"] == {"enabled": True}
