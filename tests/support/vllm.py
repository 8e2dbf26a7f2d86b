"""vLLM for tests: the real CPU build, a quick stand-in, and GPUs that are not there."""

import json
import os
import shlex
import sys
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from tests.support.needs import CHECKOUT, need, program

REAL_ENGINE = {
    "kind": "vllm",
    # Most CPUs emulate bfloat16, slowly.
    "vllm": {"enforce_eager": True, "dtype": "float32", "max_model_len": 1024},
}
"""The `engine:` section that suits the CPU build."""


def real_environment():
    """What makes the product start the CPU build. It is ready after about two minutes."""
    return {
        "CAPTION_ASSETS_VLLM": program("vllm"),
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_CPU_KVCACHE_SPACE": "1",
        # Threads that are pinned, or that spin, crawl when other tests share the cores.
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_WAIT_POLICY": "PASSIVE",
    }


def write_program(path, script):
    need(sys.platform != "win32", "stand-in programs are shell scripts")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
    path.chmod(0o755)


def fake_gpus(folder, mebibytes, slices=None):
    """An nvidia-smi in `folder`, with a card of each size. `slices` is card → MIG profiles."""
    table, listing = [], []
    for card, size in enumerate(mebibytes):
        table.append(f"{card}, GPU-{card}abc-def, {size}")
        listing.append(f"GPU {card}: NVIDIA A100-SXM4-80GB (UUID: GPU-{card}abc-def)")
        for index, profile in enumerate((slices or {}).get(card, [])):
            listing.append(f"  MIG {profile}     Device  {index}: (UUID: MIG-{card}{index}ab-cd)")
    listing, table = (shlex.quote("\n".join(lines)) for lines in (listing, table))
    script = f'if [ "$1" = -L ]; then echo {listing}; else echo {table}; fi'
    write_program(folder / "nvidia-smi", script)


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class FakeVllm:
    """Processes that have `environment` see `gpus` cards, and start a stand-in for `vllm serve`.

    It answers "A picture of number N." with the number painted into the picture.
    """

    def __init__(self, folder, gpus=1):
        self.folder = folder
        start = f"import sys; sys.path.append({str(CHECKOUT)!r}); "
        start += "from tests.support.fake_vllm import main; main()"
        write_program(folder / "vllm", f'exec {shlex.join([sys.executable, "-c", start])} "$@"')
        self.set_gpus(gpus)
        self.behave()
        self.environment = {
            "FAKE_VLLM": str(folder),
            "CAPTION_ASSETS_VLLM": str(folder / "vllm"),
            "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        }

    def set_gpus(self, count):
        """Before the product first looks: a process asks nvidia-smi once."""
        fake_gpus(self.folder, [81920] * count)

    def behave(self, *, loading=False, failure=None, poison=(), seconds=0):
        """Stay `loading`; end at start with the text `failure`; die of the pictures numbered
        `poison`; take `seconds` over each request."""
        told = {"loading": loading, "failure": failure, "poison": poison, "seconds": seconds}
        draft = self.folder / "behaviour.new"
        draft.write_text(json.dumps(told), encoding="utf-8")
        draft.replace(self.folder / "behaviour.json")

    @property
    def starts(self):
        """Each has `pid`, `child`, `supervisor`, `model`, `gpus`, `arguments` and `environment`."""
        return self._read("starts.jsonl")

    @property
    def requests(self):
        """Each has `numbers`, `gpus` and `model`."""
        return self._read("requests.jsonl")

    def processes(self):
        """The servers, their children and their supervisors that still run."""
        pids = {pid for start in self.starts for pid in (start.pid, start.child, start.supervisor)}
        return sorted(filter(running, pids))

    def close(self):
        for pid in self.processes():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                # A pid can have passed to another process by now.
                if process.environ().get("FAKE_VLLM") == str(self.folder):
                    process.terminate()

    def _read(self, name):
        path = self.folder / name
        lines = path.read_text("utf-8").split("\n")[:-1] if path.exists() else []
        return [SimpleNamespace(**json.loads(line)) for line in lines]


@pytest.fixture
def fake_vllm(tmp_path, monkeypatch):
    """A `FakeVllm` with one GPU, in this process's environment. Import it to use it."""
    fake = FakeVllm(tmp_path / ".fake-vllm")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in fake.environment.items():
        monkeypatch.setenv(name, value)
    yield fake
    fake.close()
