"""The `rules:` section of a stage."""

from typing import Any

from pydantic import Field

from caption_assets.settings.base import Section


class RuleSettings(Section):
    """What counts as a caption, and how a reply that is none is asked for again."""

    attempts: int = Field(default=3, ge=1, le=20)
    retry_prompt: str | None = None
    retry_sampling: dict[str, Any] = {}
