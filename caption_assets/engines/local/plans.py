"""From settings to the command line of each server."""

import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Literal

import msgspec

from caption_assets.digests import digest
from caption_assets.engines.local import models
from caption_assets.engines.local.adapters import adapter_rank
from caption_assets.engines.local.causes import missing_extra
from caption_assets.engines.local.devices import Gpu, gpus
from caption_assets.errors import JobError
from caption_assets.host import cache_folder
from caption_assets.settings.engine import EngineSettings
from caption_assets.settings.stages import StageSettings

Kind = Literal["vllm", "cpu"]

GPU_CAPACITY = 256
CPU_CAPACITY = 8
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # What --max-lora-rank accepts.

_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_NO_USAGE_STATS": "1"}
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


class Plan(msgspec.Struct, frozen=True):
    """One server. It is written to disk, so it holds nothing from the user's environment."""

    id: str
    """Runs whose plans have the same id share the server."""
    kind: Kind
    label: str
    model: str
    """The name to put in requests."""
    command: list[str]
    environment: dict[str, str]
    gpus: list[str]
    """UUIDs. No other server may run on them meanwhile."""
    capacity: int
    startup_seconds: float


def plan_servers(
    kind: Kind, stage: StageSettings, settings: EngineSettings, pictures_per_row: int
) -> list[Plan]:
    model = stage.model or models.default_model(kind)
    if model.startswith("-"):
        raise JobError(f"'{model}' is not a model. Give --model a Hugging Face name or a folder.")
    if kind == "cpu":
        return [_cpu_plan(model, stage, settings)]
    command = _vllm_command(model, stage, settings, max(pictures_per_row, 1))
    groups = _groups(gpus(), settings.vllm.tensor_parallel_size)
    return [_vllm_plan(model, stage, settings, command, group) for group in groups]


def _model_arguments(model: str, stage: StageSettings, settings: EngineSettings) -> list[str]:
    """What both kinds of server take."""
    arguments = [models.location(model), "--served-model-name", model]
    if stage.model_revision:
        arguments.append(f"--revision={stage.model_revision}")
    if settings.trust_remote_code:
        arguments.append("--trust-remote-code")
    if options := models.processor_options(model):
        arguments += ["--mm-processor-kwargs", json.dumps(options)]
    return arguments


def _cpu_plan(model: str, stage: StageSettings, settings: EngineSettings) -> Plan:
    if stage.adapter:
        raise JobError(
            f"The cpu engine cannot apply the adapter {stage.adapter.path}. Use the vllm engine, "
            "or merge the adapter into the model and give that folder as --model."
        )
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise JobError(missing_extra("cpu"))
    command = [sys.executable, "-P", "-m", "caption_assets.engines.local.cpu_server"]
    command += _model_arguments(model, stage, settings)
    return Plan(
        id=digest(command),
        kind="cpu",
        label="cpu",
        model=model,
        command=command,
        # Threads that spin while they wait crawl once other programs want the same cores.
        environment=_NO_TELEMETRY | {"OMP_WAIT_POLICY": "PASSIVE"},
        gpus=[],
        capacity=CPU_CAPACITY,
        startup_seconds=settings.vllm.startup_seconds,
    )


def _groups(cards: list[Gpu], size: int) -> list[list[Gpu]]:
    if not cards:
        return [[]]  # A build of vLLM for other hardware finds its own devices.
    if size > len(cards):
        raise JobError(
            f"engine.vllm.tensor_parallel_size is {size}, but {len(cards)} GPU(s) are visible. "
            "Lower it, or widen CUDA_VISIBLE_DEVICES."
        )
    return [cards[start : start + size] for start in range(0, len(cards) - size + 1, size)]


def vllm_program() -> str:
    if chosen := os.environ.get("CAPTION_ASSETS_VLLM"):
        if found := shutil.which(chosen):
            return os.path.abspath(found)
        raise JobError(f"CAPTION_ASSETS_VLLM is {chosen}, which is not a program. Fix or unset it.")
    found = shutil.which("vllm", path=Path(sys.executable).parent) or shutil.which("vllm")
    if found is None:
        raise JobError(missing_extra("vllm"))
    return os.path.abspath(found)


def _vllm_command(
    model: str, stage: StageSettings, settings: EngineSettings, pictures: int
) -> list[str]:
    vllm = settings.vllm
    options = {
        # Without this flag, vLLM refuses to start unless the model's whole context fits the card.
        "--max-model-len": vllm.max_model_len or "auto",
        "--tensor-parallel-size": vllm.tensor_parallel_size,
        "--limit-mm-per-prompt": json.dumps({"image": pictures, "video": 0}),
        # Pictures seldom come twice, so this cache would only cost hashing and memory.
        "--mm-processor-cache-gb": 0,
        # Left to itself, a model may pad JSON with whitespace until max_tokens. The `auto` backend
        # does not take this option.
        "--structured-outputs-config": json.dumps(
            {"backend": "xgrammar", "disable_any_whitespace": True}
        ),
        "--dtype": vllm.dtype,
        "--gpu-memory-utilization": vllm.gpu_memory_utilization,
    }
    command = [vllm_program(), "serve", *_model_arguments(model, stage, settings)]
    for flag, value in options.items():
        if value is not None:
            command += [flag, str(value)]
    command.append("--disable-uvicorn-access-log")
    if vllm.enforce_eager:
        command.append("--enforce-eager")
    if stage.adapter:
        needed = adapter_rank(stage.adapter.path)
        rank = next((rank for rank in LORA_RANKS if rank >= needed), needed)
        module = {"name": _served_name(model, stage), "path": models.location(stage.adapter.path)}
        command += ["--enable-lora", "--max-lora-rank", str(rank)]
        command += ["--lora-modules", json.dumps(module)]
    return command


def _served_name(model: str, stage: StageSettings) -> str:
    return f"{model}+{Path(stage.adapter.path).name}" if stage.adapter else model


def _vllm_plan(
    model: str, stage: StageSettings, settings: EngineSettings, command: list[str], group: list[Gpu]
) -> Plan:
    uuids = [gpu.uuid for gpu in group]
    devices = digest(uuids or os.environ.get("CUDA_VISIBLE_DEVICES"))
    extra = settings.vllm.extra_args
    tuning = ["--performance-mode", "throughput"] if group else []
    return Plan(
        id=digest(command, extra, devices, stage.adapter and stage.adapter.sha256),
        kind="vllm",
        label="vllm:gpu" + "+".join(gpu.number for gpu in group) if group else "vllm",
        model=_served_name(model, stage),
        command=[*command, *tuning, *extra],
        environment=_vllm_environment(group, devices),
        gpus=uuids,
        capacity=GPU_CAPACITY if group else CPU_CAPACITY,
        startup_seconds=settings.vllm.startup_seconds,
    )


def _vllm_environment(group: list[Gpu], devices: str) -> dict[str, str]:
    # Servers that start together corrupt a compile cache that they share.
    cache = Path(os.environ.get("VLLM_CACHE_ROOT") or cache_folder("vllm"), devices)
    environment = _NO_TELEMETRY | {
        "VLLM_CACHE_ROOT": str(cache),
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"),
        "TRITON_CACHE_DIR": str(cache / "triton"),
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": _LOOPBACK,
        "NCCL_SOCKET_IFNAME": _LOOPBACK,
    }
    if group:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.selector for gpu in group)
        environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # The order in which nvidia-smi counts.
    return environment
