"""How large a server's requests can be, and so how much vLLM must set aside for them."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from caption_assets.engines.local import models
from caption_assets.settings.pictures import PictureSettings
from caption_assets.settings.stages import StageSettings

COLUMN_TOKENS = 8192
"""Allowed for the text that a row's columns put into a prompt."""
_TEXT_STEP = 2048
"""Text is counted in steps of this size, so that similar recipes share a server."""
_LENGTH_STEP = 8192
_FRAME_TOKENS = 320
"""For a frame's time, and for models that spend 256 tokens on a picture however small it is."""
_USUAL_PIXELS = PictureSettings.model_fields["max_pixels"].default
_QWEN_NAME = re.compile(r"qwen/qwen(2-vl|2\.5-vl|3-vl|3\.5)-", re.IGNORECASE)
_QWEN_TYPE = re.compile(r"qwen(2_vl|2_5_vl|3_vl|3_5)(_moe)?")
_QWEN_OWN_PIXELS = 12_845_056
"""The lowest limit among the models that `_QWEN_NAME` matches."""


@dataclass(frozen=True, slots=True)
class RequestSize:
    """The most that one request of a recipe holds."""

    pictures: int = 1
    pixels: int = _USUAL_PIXELS
    """Of each picture."""
    text_tokens: int = 0
    """Of the recipe's own prompts, and of the replies."""
    frames: int = 0
    clip_pixels: int = 0
    """Of all of a clip's frames together. Both are 0 for a dataset with no video."""

    def rounded(self) -> "RequestSize":
        """The size that a server is started for, which is never below the usual one."""
        text = max(math.ceil(self.text_tokens / _TEXT_STEP), 1) * _TEXT_STEP
        pictures, pixels = max(self.pictures, 1), max(self.pixels, _USUAL_PIXELS)
        # A server for the usual number of pictures has room for as many frames of any size.
        clips = (self.frames, self.clip_pixels) if self.frames > pictures else ()
        return RequestSize(pictures, pixels, text, *clips)


def text_tokens(stage: StageSettings) -> int:
    """A high estimate of the stage's longest prompt and its reply, without the row's columns."""
    prompts = [*stage.prompts, stage.rules.retry_prompt or ""]
    written = max(len(prompt.encode()) for prompt in prompts) + len((stage.system or "").encode())
    request = stage.sampling.as_request()
    limits = [request.get(name) for name in ("max_tokens", "max_completion_tokens")]
    return written // 2 + max((limit for limit in limits if isinstance(limit, int)), default=0)


def context_length(model: str, stage: StageSettings, size: RequestSize) -> int | None:
    """Tokens enough for any request. None where the model's own limit is known to be no more."""
    # Qwen's models spend a token on a square of 28 or 32 pixels. Others go down to 16.
    side = 28 if _own_pixel_limit(model, stage) else 16
    of_pictures = size.pictures * math.ceil(size.pixels / side**2)
    frame_pixels = min(size.clip_pixels, size.frames * size.pixels)
    of_frames = math.ceil(frame_pixels / side**2) + size.frames * _FRAME_TOKENS
    needed = max(of_pictures, of_frames) + size.text_tokens + COLUMN_TOKENS
    length = math.ceil(needed / _LENGTH_STEP) * _LENGTH_STEP
    config = _local_json(model, stage, "config.json")
    text_config = config.get("text_config")
    own = (text_config if isinstance(text_config, dict) else config).get("max_position_embeddings")
    return None if isinstance(own, int) and own <= length else length


def pixel_limit(model: str, stage: StageSettings, size: RequestSize) -> int | None:
    """A `max_pixels` that keeps vLLM from preparing for 16 MP, and shrinks no picture."""
    # The processor rounds each side to whole patches first, which can add to the area.
    limit = size.pixels * 5 // 4
    own = _own_pixel_limit(model, stage)
    return limit if own and limit < own else None


def _own_pixel_limit(model: str, stage: StageSettings) -> int | None:
    """None unless the model is known to take `max_pixels`, as Qwen's and their fine-tunes do."""
    if _QWEN_TYPE.fullmatch(str(_local_json(model, stage, "config.json").get("model_type"))):
        processor = _local_json(model, stage, "preprocessor_config.json")
        size = processor.get("size")
        edge = size.get("longest_edge") if isinstance(size, dict) else None
        if isinstance(own := processor.get("max_pixels") or edge, int):
            return own
    return _QWEN_OWN_PIXELS if _QWEN_NAME.match(model) and not stage.model_folder else None


def _local_json(model: str, stage: StageSettings, name: str) -> dict[str, Any]:
    """One of the model's files, if this machine has it. The Hub is not contacted."""
    folder = Path(models.location(stage.model_folder.path if stage.model_folder else model))
    path = (
        folder / name if folder.is_dir() else models.cached_file(model, stage.model_revision, name)
    )
    with suppress(OSError, ValueError):  # vLLM says what is wrong with a damaged file.
        if path and isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}
