"""A real kube-apiserver and etcd on loopback. There is no node, so `run_pod` plays the kubelet."""

import base64
import json
import os
import secrets
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from tests.support.needs import free_port, program
from tests.support.servers import Servers


class Cluster:
    """One new namespace of the server. Objects go in and come out as plain dicts."""

    def __init__(self, kubeconfig):
        from kubernetes import config, dynamic

        self.kubeconfig = kubeconfig
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        client = config.new_client_from_config(str(kubeconfig))
        self._client = dynamic.DynamicClient(client, str(kubeconfig.with_name("kinds.json")))
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})

    def create(self, manifest):
        """A field that the server does not know is an error."""
        kind = self._client.resources.get(api_version=manifest["apiVersion"], kind=manifest["kind"])
        strict = [("fieldValidation", "Strict")]
        return kind.create(manifest, namespace=self.namespace, query_params=strict).to_dict()

    def create_all(self, text):
        return [self.create(manifest) for manifest in yaml.safe_load_all(text)]

    def create_named(self, kind, name, **fields):
        self.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields})

    def jobs(self):
        kind = self._client.resources.get(api_version="batch/v1", kind="Job")
        return kind.get(namespace=self.namespace).to_dict()["items"]

    def run_pod(self, servers, name, pod, **more):
        """Start the pod's one container as a process, with only the environment that the pod
        gives it, and `more`. Its volumes are folders, to which that environment is pointed."""
        [container] = pod["containers"]
        root = (servers.folder / name).absolute()
        env = self._environment(container)
        for mount in container.get("volumeMounts", []):
            [volume] = [volume for volume in pod["volumes"] if volume["name"] == mount["name"]]
            self._mount(volume, mount, root)
        for variable, value in env.items():
            if value.startswith("/") and Path(f"{root}{value}").exists():
                env[variable] = f"{root}{value}"
        root.mkdir(exist_ok=True)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        image = {"PATH": path, "HOME": str(root), "DAGSTER_DISABLE_TELEMETRY": "1"}
        assert "command" not in container, "it would replace the image's entry point"
        return servers.start(name, *container["args"], base={}, env=image | env | more, cwd=root)

    def _environment(self, container):
        env = {}
        for source in container.get("envFrom", []):
            [(kind, reference)] = source.items()
            env |= self._data(kind, reference["name"])
        for entry in container.get("env", []):
            if "valueFrom" in entry:
                [(kind, reference)] = entry["valueFrom"].items()
                env[entry["name"]] = self._data(kind, reference["name"])[reference["key"]]
            else:
                env[entry["name"]] = entry.get("value", "")
        return env

    def _mount(self, volume, mount, root):
        if claim := volume.get("persistentVolumeClaim"):
            self._get("PersistentVolumeClaim", claim["claimName"])
        Path(f"{root}{mount['mountPath']}").mkdir(parents=True, exist_ok=True)

    def _data(self, reference_kind, name):
        if reference_kind.startswith("configMap"):
            return self._get("ConfigMap", name)["data"]
        encoded = self._get("Secret", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in encoded.items()}

    def _get(self, kind, name):
        resource = self._client.resources.get(api_version="v1", kind=kind)
        return resource.get(name, namespace=self.namespace).to_dict()


def _start_etcd(servers):
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    options = [f"--{kind}-client-urls={clients}" for kind in ("listen", "advertise")]
    options += [f"--{kind}-peer-urls={peers}" for kind in ("listen", "initial-advertise")]
    options += [f"--initial-cluster=default={peers}", "--data-dir=etcd", "--unsafe-no-fsync"]
    servers.start("etcd", program("etcd"), *options, cwd=servers.folder)
    servers.wait_for(lambda: "ready to serve client requests" in servers.log("etcd"))
    return clients


def _write_kubeconfig(folder, port, token):
    server = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority": str(folder / "apiserver.crt"),
    }
    settings = {
        "clusters": [{"name": "tests", "cluster": server}],
        "users": [{"name": "tests", "user": {"token": token}}],
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
        "current-context": "tests",
    }
    (folder / "kubeconfig").write_text(json.dumps(settings), encoding="utf-8")
    return folder / "kubeconfig"


def _is_ready(kubeconfig):
    from kubernetes import client, config
    from urllib3.exceptions import HTTPError

    with suppress(client.ApiException, config.ConfigException, HTTPError):
        api = client.CoreV1Api(config.new_client_from_config(str(kubeconfig)))
        return api.read_namespace("default")


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    """The path of its kubeconfig."""
    folder, port, token = tmp_path_factory.mktemp("kubernetes"), free_port(), secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},tests,1,system:masters\n", encoding="utf-8")
    key = folder / "accounts.key"
    subprocess.run([program("openssl"), "genrsa", "-out", key], check=True, capture_output=True)
    with Servers(folder) as servers:
        options = {
            "etcd-servers": _start_etcd(servers),
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://127.0.0.1",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        servers.start("kube-apiserver", program("kube-apiserver"), *flags)
        kubeconfig = _write_kubeconfig(folder, port, token)
        servers.wait_for(lambda: _is_ready(kubeconfig))
        yield kubeconfig


@pytest.fixture
def cluster(api_server):
    return Cluster(api_server)
