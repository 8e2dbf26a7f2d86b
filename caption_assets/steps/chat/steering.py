"""Plainer prompts, and the first words of a reply, for presets that a small model cannot follow."""

from collections.abc import Mapping
from typing import Any

from caption_assets.engines.base import Steering
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.templates import as_text

STEERED_PRESETS = ("tags", "character", "style")


def steering_for(
    preset: str, stage: StageSettings, values: Mapping[str, Any], *, is_clip: bool
) -> Steering | None:
    """For the row with these `values`. None if the recipe has its own way to reply or to retry."""
    if stage.system or stage.json_schema is not None or stage.rules.retry_prompt:
        return None
    media = "video" if is_clip else "image"
    if preset == "tags":
        prompt = f"Keywords for this {media}, separated by commas."
        # A small model repeats its tags without the penalty, and writes prose in the other order.
        sampling = {"frequency_penalty": 0.5}
        return Steering(prompt, "Keywords:", sampling, order="picture_first", is_list=True)
    if not (name := as_text(values.get("subject")).strip()):
        return None
    # When SmolVLM does use the name unaided, it invents a person to go with it.
    after = 0 if "smolvlm" in (stage.model or "").lower() else 1
    if preset == "style":
        prompt = f"Describe what is in this {media} in one sentence."
        return Steering(prompt, f"In the style of {name},", after=after)
    prompt = (
        f"The main subject of this {media} is called {name}. In one sentence, say what {name} is "
        "doing, and where."
    )
    return Steering(prompt, f"{name} is", after=after)
