"""LoRA adapters, as PEFT saves them."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from caption_assets.digests import digest
from caption_assets.errors import UsageError

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_VISION = re.compile(r"visual|vision|connector|projector|merger")
_MAX_HEADER_BYTES = 100_000_000  # The safetensors format's own limit.


class _Config(msgspec.Struct):
    r: int = 8
    rank_pattern: dict[str, int] | None = None
    target_modules: list[str] | str | None = None


def adapter_digest(path: str, notify: Callable[[str], None]) -> str:
    """The hash of the files that vLLM loads, so not of a README or an optimizer's state."""
    folder = Path(path).expanduser()
    config = _config(folder)
    weights = next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)
    if weights is None:
        raise UsageError(
            f"The adapter {folder} has no {WEIGHTS[0]}. Name the folder that training saved."
        )
    try:
        if layers := [name for name in _layers(weights, config) if _VISION.search(name)]:
            notify(
                f"The adapter {folder} has vision layers, such as {layers[0]}, which vLLM skips. "
                "Merge the adapter into the model, or add --enable-tower-connector-lora to "
                "engine.vllm.extra_args if vLLM supports that for this model."
            )
        return digest(_sha256(folder / CONFIG), _sha256(weights), length=64)
    except (OSError, ValueError) as error:
        raise UsageError(f"{weights} cannot be read: {error}. Copy or save it again.") from error


def adapter_rank(path: str) -> int:
    config = _config(Path(path).expanduser())
    return max([config.r, *(config.rank_pattern or {}).values()])


def _config(folder: Path) -> _Config:
    try:
        return msgspec.json.decode((folder / CONFIG).read_text("utf-8-sig"), type=_Config)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{folder} is not a LoRA adapter: {error}. Set adapter.path to a folder on this "
            f"machine that holds a valid {CONFIG} and {WEIGHTS[0]}."
        ) from error


def _layers(weights: Path, config: _Config) -> list[str]:
    if weights.suffix != ".safetensors":
        # A pickle is not safe to open. A single pattern may name vision layers to exclude them.
        return config.target_modules if isinstance(config.target_modules, list) else []
    with weights.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _MAX_HEADER_BYTES:
            raise ValueError("it is not a safetensors file (a Git LFS pointer, perhaps)")
        return list(msgspec.json.decode(file.read(length), type=dict[str, msgspec.Raw]))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
