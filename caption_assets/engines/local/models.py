"""The default models, what particular models need, and which files a model's name means."""

from pathlib import Path
from typing import Any

from caption_assets.engines.base import ModelChanged
from caption_assets.engines.local.adapters import adapter_digest
from caption_assets.engines.local.requirements import vllm_gpus
from caption_assets.engines.local.weights import weights_digest
from caption_assets.errors import JobError
from caption_assets.settings.stages import StageSettings

CPU_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
"""Chosen by benchmarks/faithfulness.py."""
SMALL_CPU_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
"""The default in datasets that release 0.1.0 began."""
GPU_MODEL = "Qwen/Qwen3-VL-4B-Instruct"
SMALL_GPU_MODEL = "Qwen/Qwen3-VL-2B-Instruct"
SMALL_GPU_MEBIBYTES = 20 * 1024
WEIGHT_MEBIBYTES = {GPU_MODEL: 8 * 1024, SMALL_GPU_MODEL: 4 * 1024}
"""Two bytes for each parameter, rounded down."""


def default_model(kind: str, in_use: str | None = None) -> str:
    """For a user who named none. `in_use` is the dataset's model so far, if it has one."""
    if kind != "vllm":
        return SMALL_CPU_MODEL if in_use == SMALL_CPU_MODEL else CPU_MODEL
    # With no card in sight, as on a login node, the model is for the cards of another host.
    small = any(card.mebibytes and card.mebibytes < SMALL_GPU_MEBIBYTES for card in vllm_gpus())
    return SMALL_GPU_MODEL if small else GPU_MODEL


def processor_options(model: str) -> dict[str, Any]:
    # SmolVLM otherwise cuts each picture into as many as 17 tiles, at 17 times the cost.
    return {"do_image_splitting": False} if "smolvlm" in model.lower() else {}


def location(model: str) -> str:
    """A Hub name as it is; a folder by a path that means the same to every run."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model


def contents(stage: StageSettings) -> list[str | None]:
    """The digests of the stage's own files. A server that has loaded others cannot be shared."""
    folder, adapter = stage.model_folder, stage.adapter
    return [folder.weights if folder else None, adapter.sha256 if adapter else None]


def check_contents(stage: StageSettings) -> None:
    """Raise unless the model's folder and the adapter hold what the recipe was made with."""
    if folder := stage.model_folder:
        if not Path(folder.path).is_dir():
            raise JobError(
                f"The model's folder, {folder.path}, is not on this machine. If it has moved, "
                "pass its new path as --model: the same weights keep their captions."
            )
        if weights_digest(Path(folder.path)) != folder.weights:
            raise ModelChanged(f"The model in {folder.path} has changed.")
    adapter = stage.adapter
    if adapter and adapter.sha256 and adapter_digest(adapter.path) != adapter.sha256:
        raise ModelChanged(f"The adapter {adapter.path} has changed.")


def cached_commit(model: str, revision: str | None) -> str | None:
    """The commit that the Hugging Face cache holds for this revision. None for a folder."""
    if Path(location(model)).is_dir():
        return None
    config = cached_file(model, revision, "config.json")
    return config.parent.name if config else None


def cached_file(model: str, revision: str | None, name: str) -> Path | None:
    """One file of a Hub model, if the Hugging Face cache holds it."""
    from huggingface_hub import try_to_load_from_cache

    try:
        path = try_to_load_from_cache(model, name, revision=revision)
    except ValueError:  # Not a name that the Hub could have.
        return None
    return Path(path) if isinstance(path, str) else None
