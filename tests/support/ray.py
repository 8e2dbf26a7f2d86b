"""A real Ray of one node with declared GPUs, as .ci/install-ray provides it."""

import json
import os
import secrets
import site
import subprocess
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

from tests.support.namespaces import is_loopback_only
from tests.support.needs import TOOLS, need
from tests.support.servers import Servers
from tests.support.vllm import write_program

_SITE = TOOLS / "ray/site"
_STATE = """
import json, ray
from ray.job_submission import JobSubmissionClient
ray.init("127.0.0.1:6379", logging_level="ERROR")
jobs = [job.status for job in JobSubmissionClient("{url}").list_jobs() if job.submission_id]
print(json.dumps([ray.available_resources().get("GPU", 0), jobs]))
"""


class Ray:
    """`python` has both the project and Ray."""

    url = "http://127.0.0.1:8265"

    def __init__(self, servers):
        self.servers = servers
        folder = servers.folder / "venv"
        venv.create(folder, symlinks=True)
        packages = sysconfig.get_path("purelib", "venv", {"base": folder})
        lines = [f"import site; site.addsitedir({path!r})" for path in site.getsitepackages()]
        Path(packages, "tests.pth").write_text("\n".join([*lines, str(_SITE)]), encoding="utf-8")
        self.python = folder / "bin/python"
        write_program(folder / "bin/dagster", f'exec {self.python} -m dagster "$@"')

    def start(self, gpus):
        """`gpus` are the numbers of the cards that it is told it has."""
        assert is_loopback_only()
        ray = [self.python, "-m", "ray.scripts.scripts"]
        options = ["--head", "--block", "--disable-usage-stats", "--node-ip-address=127.0.0.1"]
        options += ["--num-cpus=8", f"--num-gpus={len(gpus)}", "--object-store-memory=100000000"]
        options += [f"--temp-dir={self.servers.folder}", "--include-dashboard=true"]
        # The raylet dies if it has to wait over 15 s to learn a port that an agent chose.
        agents = ["dashboard-agent-grpc", "dashboard-agent-listen", "runtime-env-agent"]
        for port, agent in enumerate([*agents, "metrics-export"], 7000):
            options.append(f"--{agent}-port={port}")
        node = {
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus)),
            "PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}",
        }
        self.servers.start("ray", *ray, "start", *options, env=node)
        self.servers.wait_for(lambda: "Ray runtime started" in self.servers.log("ray"))

    def state(self):
        """How many GPUs are free, and each job's status."""
        script = _STATE.format(url=self.url)
        asked = subprocess.run([self.python, "-c", script], capture_output=True, text=True)
        assert asked.returncode == 0, asked.stderr
        return tuple(json.loads(asked.stdout.splitlines()[-1]))


def need_ray():
    need(list(_SITE.parent.glob("ready-*")), "Ray is not installed; .ci/run shows how")


@pytest.fixture
def ray(private_network, monkeypatch):
    """Not yet started, so that a test can first set what Ray's jobs will inherit."""
    need_ray()
    # A short path, since Ray keeps sockets there.
    with tempfile.TemporaryDirectory() as name, Servers(Path(name)) as servers:
        environment = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_raylet_start_wait_time_s": "300",
            "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
            "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
            "RAY_agent_register_timeout_ms": "300000",
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "HF_HUB_OFFLINE": "1",
        }
        for variable, value in environment.items():
            monkeypatch.setenv(variable, value)
        yield Ray(servers)
        for log in servers.folder.glob("session_latest/logs/job-driver-*"):
            print(log.read_text("utf-8", errors="replace")[-5000:])
