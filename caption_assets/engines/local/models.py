"""The default models, and what particular models need."""

from pathlib import Path
from typing import Any

from caption_assets.engines.local.devices import gpus

CPU_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPU_MODEL = "Qwen/Qwen3-VL-4B-Instruct"
SMALL_GPU_MODEL = "Qwen/Qwen3-VL-2B-Instruct"
SMALL_GPU_MEBIBYTES = 20 * 1024


def default_model(kind: str) -> str:
    """For a user who named none."""
    if kind != "vllm":
        return CPU_MODEL
    # With no card in sight, as on a login node, the model is for the cards of another host.
    small = any(card.mebibytes and card.mebibytes < SMALL_GPU_MEBIBYTES for card in gpus())
    return SMALL_GPU_MODEL if small else GPU_MODEL


def processor_options(model: str) -> dict[str, Any]:
    # SmolVLM otherwise cuts each picture into as many as 17 tiles, at 17 times the cost.
    return {"do_image_splitting": False} if "smolvlm" in model.lower() else {}


def location(model: str) -> str:
    """A Hub name as it is; a folder by a path that means the same to every run."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model


def cached_commit(model: str, revision: str | None) -> str | None:
    """The commit that the Hugging Face cache holds for this revision. None for a folder."""
    from huggingface_hub import try_to_load_from_cache

    if Path(location(model)).is_dir():
        return None
    try:
        config = try_to_load_from_cache(model, "config.json", revision=revision)
    except ValueError:  # Not a name that the Hub could have.
        return None
    return Path(config).parent.name if isinstance(config, str) else None
