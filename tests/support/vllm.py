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


def fake_gpus(folder, cards, slices=None, driver="580.95.05", programs=()):
    """An nvidia-smi in `folder`. Each card is its MiB, or a dict of nvidia-smi's own fields.

    `slices` is card → MIG profiles, and `programs` has a (card, pid, name) for each user of one.
    """
    state = {"gpu": [], "listing": [], "compute-apps": []}
    for number, card in enumerate(cards):
        given = card if isinstance(card, dict) else {"memory.total": card}
        total, used = given.get("memory.total", 81920), given.get("memory.used", 0)
        usual = {"index": number, "uuid": f"GPU-{number}abc-def", "name": "NVIDIA A100"}
        usual |= {"driver_version": driver, "display_active": "Disabled", "memory.total": total}
        usual |= {"memory.used": used, "memory.free": total - used if used else total}
        if int(driver.partition(".")[0]) >= 510:
            usual["compute_cap"] = "8.0"
        state["gpu"].append(usual | given)
        state["listing"].append(f"GPU {number}: NVIDIA A100 (UUID: GPU-{number}abc-def)")
        for index, profile in enumerate((slices or {}).get(number, [])):
            line = f"  MIG {profile}     Device  {index}: (UUID: MIG-{number}{index}ab-cd)"
            state["listing"].append(line)
    for card, pid, name in programs:
        row = {"gpu_uuid": f"GPU-{card}abc-def", "pid": pid, "process_name": name}
        state["compute-apps"].append(row)
    script = CHECKOUT / "tests" / "support" / "fake_nvidia_smi.py"
    command = shlex.join([sys.executable, "-I", "-S", str(script), json.dumps(state)])
    write_program(folder / "nvidia-smi", f'exec {command} "$@"')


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

    def behave(
        self, *, loading=False, failure=None, poison=(), seconds=0, refuse_length=None, replies=()
    ):
        """Stay `loading`; end at start with the text `failure`; die of the pictures numbered
        `poison`; take `seconds` over each request; end with the text `refuse_length` unless
        --max-model-len is `auto`; give `replies`, which are by prefill ("" for none), and refuse
        any other prefill."""
        told = {"loading": loading, "failure": failure, "poison": poison, "seconds": seconds}
        told |= {"refuse_length": refuse_length, "replies": dict(replies)}
        draft = self.folder / "behaviour.new"
        draft.write_text(json.dumps(told), encoding="utf-8")
        draft.replace(self.folder / "behaviour.json")

    @property
    def starts(self):
        """Each has `pid`, `child`, `supervisor`, `model`, `gpus`, `arguments` and `environment`."""
        return self._read("starts.jsonl")

    @property
    def requests(self):
        """Each has `numbers`, `gpus`, `prefill`, and the body's fields other than `messages`."""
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
