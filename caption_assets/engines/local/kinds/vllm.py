"""The plans of the vllm engine: a `vllm serve` for each GPU, or each tensor-parallel group."""

import json
import os
import sys
from pathlib import Path

from caption_assets.digests import digest
from caption_assets.engines.local import models, sizing
from caption_assets.engines.local.adapters import adapter_rank, vision_layers
from caption_assets.engines.local.devices import Gpu
from caption_assets.engines.local.plans import (
    CPU_CAPACITY,
    NO_TELEMETRY,
    ServerPlan,
    has_flag,
    model_arguments,
    vllm_program,
)
from caption_assets.engines.local.requirements import vllm_gpus, why_not_vllm
from caption_assets.engines.local.sizing import RequestSize
from caption_assets.errors import JobError
from caption_assets.host import cache_folder
from caption_assets.settings.engine import EngineSettings
from caption_assets.settings.stages import StageSettings

GPU_CAPACITY = 256
TIGHT_CAPACITY = 64
TIGHT_MEBIBYTES = 10 * 1024
"""A card with less has little room beside the weights, so it gets smaller batches."""
LEAST_MEBIBYTES = 1024
"""What any model needs, beyond its weights."""
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # What --max-lora-rank accepts.
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def plan(
    model: str, stage: StageSettings, settings: EngineSettings, size: RequestSize
) -> list[ServerPlan]:
    if reason := why_not_vllm():
        raise JobError(
            f"{reason}\nOr pass --engine cpu. To use a build of vLLM that does run here, set "
            "CAPTION_ASSETS_VLLM to its program."
        )
    command = _command(model, stage, settings, max(size.pictures, size.frames))
    groups = _groups(vllm_gpus(), settings.vllm.tensor_parallel_size)
    return [_server(model, stage, settings, size, command, group) for group in groups]


def _groups(cards: list[Gpu], size: int) -> list[list[Gpu]]:
    if not cards:
        return [[]]  # A build of vLLM for other hardware finds its own devices.
    if size > len(cards):
        raise JobError(
            f"engine.vllm.tensor_parallel_size is {size}, but {len(cards)} GPU(s) can be used. "
            "Lower it, or widen CUDA_VISIBLE_DEVICES."
        )
    return [cards[start : start + size] for start in range(0, len(cards) - size + 1, size)]


def _command(
    model: str, stage: StageSettings, settings: EngineSettings, pictures: int
) -> list[str]:
    vllm = settings.vllm
    options = {
        "--max-model-len": vllm.max_model_len,
        "--tensor-parallel-size": vllm.tensor_parallel_size,
        "--limit-mm-per-prompt": json.dumps({"image": pictures, "video": 0}),
        # Pictures seldom come twice, so this cache would only cost hashing and memory.
        "--mm-processor-cache-gb": 0,
        # Left to itself, a model may pad JSON with whitespace until max_tokens. The `auto` backend
        # does not take this option.
        "--structured-outputs-config": json.dumps(
            {"backend": "xgrammar", "disable_any_whitespace": True}
        ),
        # Qwen3.5 would spend max_tokens on thinking. A request's own value overrides this one.
        "--default-chat-template-kwargs": json.dumps({"enable_thinking": False}),
        "--dtype": vllm.dtype,
        "--gpu-memory-utilization": vllm.gpu_memory_utilization,
    }
    command = [vllm_program(), "serve", *model_arguments(model, stage, settings)]
    for flag, value in options.items():
        if value is not None:
            command += [flag, str(value)]
    command.append("--disable-uvicorn-access-log")
    if vllm.enforce_eager:
        command.append("--enforce-eager")
    if stage.adapter:
        _refuse_to_skip_layers(stage.adapter.path, vllm.extra_args)
        needed = adapter_rank(stage.adapter.path)
        rank = next((rank for rank in LORA_RANKS if rank >= needed), needed)
        module = {"name": _served_name(model, stage), "path": models.location(stage.adapter.path)}
        command += ["--enable-lora", "--max-lora-rank", str(rank)]
        command += ["--lora-modules", json.dumps(module)]
    return command


def _refuse_to_skip_layers(adapter: str, extra_args: list[str]) -> None:
    """Unless told otherwise, vLLM applies only the language model's part of an adapter."""
    flag = "enable-tower-connector-lora"
    chosen = any(flag in argument.replace("_", "-") for argument in extra_args)
    if not chosen and (layers := vision_layers(adapter)):
        raise JobError(
            f"The adapter {adapter} has vision layers, such as {layers[0]}, which vLLM would skip. "
            f"Merge the adapter into the model, or add --{flag} to engine.vllm.extra_args if vLLM "
            f"supports that for this model. To caption without those layers, add --no-{flag}."
        )


def _served_name(model: str, stage: StageSettings) -> str:
    return f"{model}+{Path(stage.adapter.path).name}" if stage.adapter else model


def _server(
    model: str,
    stage: StageSettings,
    settings: EngineSettings,
    size: RequestSize,
    command: list[str],
    group: list[Gpu],
) -> ServerPlan:
    uuids = [gpu.uuid for gpu in group]
    devices = digest(uuids or os.environ.get("CUDA_VISIBLE_DEVICES"))
    extra = settings.vllm.extra_args
    is_tight = any(gpu.mebibytes and gpu.mebibytes < TIGHT_MEBIBYTES for gpu in group)
    usual_batch = TIGHT_CAPACITY if is_tight else GPU_CAPACITY
    # vLLM's buffers grow with this number times the context length. It is never below the usual
    # one, because runs with a low concurrency share a server.
    command = [*command, "--max-num-seqs", str(max(usual_batch, settings.concurrency or 0))]
    if group and not is_tight:
        command += ["--performance-mode", "throughput"]
    # What follows depends on which of the model's files are cached, so the id leaves it out.
    sizes = (size.pixels, size.text_tokens, *filter(None, [size.clip_pixels]))
    plan_id = digest(command, extra, devices, models.contents(stage), *sizes)
    if pixels := sizing.pixel_limit(model, stage, size):
        command += ["--mm-processor-kwargs", json.dumps({"max_pixels": pixels})]
    length = None if is_tight else sizing.context_length(model, stage, size)
    command, fallback = _with_length(command, extra, length)
    return ServerPlan(
        id=plan_id,
        kind="vllm",
        label="vllm:gpu" + "+".join(gpu.number for gpu in group) if group else "vllm",
        model=_served_name(model, stage),
        command=command,
        environment=_environment(group, devices),
        gpus=uuids,
        capacity=usual_batch if group else CPU_CAPACITY,
        startup_seconds=settings.vllm.startup_seconds,
        mebibytes=_least_memory(model, settings),
        fallback_command=fallback,
    )


def _with_length(
    command: list[str], extra: list[str], length: int | None
) -> tuple[list[str], list[str]]:
    """The whole command, and the one to fall back on. A length that the user chose is kept."""
    if has_flag([*command, *extra], "--max-model-len"):
        return [*command, *extra], []
    # `auto` is the model's own limit, or as much of it as fits the card.
    longest = [*command, "--max-model-len", "auto", *extra]
    return (
        ([*command, "--max-model-len", str(length), *extra], longest) if length else (longest, [])
    )


def _least_memory(model: str, settings: EngineSettings) -> int:
    # Extra arguments can quantize the weights, or keep some of them off the card.
    weights = 0 if settings.vllm.extra_args else models.WEIGHT_MEBIBYTES.get(model, 0)
    return weights // settings.vllm.tensor_parallel_size + LEAST_MEBIBYTES


def _environment(group: list[Gpu], devices: str) -> dict[str, str]:
    # Servers that start together corrupt a compile cache that they share.
    cache = Path(os.environ.get("VLLM_CACHE_ROOT") or cache_folder("vllm"), devices)
    environment = NO_TELEMETRY | {
        "VLLM_CACHE_ROOT": str(cache),
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"),
        "TRITON_CACHE_DIR": str(cache / "triton"),
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": _LOOPBACK,
        "NCCL_SOCKET_IFNAME": _LOOPBACK,
    }
    if "VLLM_USE_FLASHINFER_SAMPLER" not in os.environ:
        # FlashInfer compiles its sampler with whatever nvcc it finds, and an old one fails.
        environment["VLLM_USE_FLASHINFER_SAMPLER"] = "0"
    if group:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.selector for gpu in group)
        environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # The order in which nvidia-smi counts.
    return environment
