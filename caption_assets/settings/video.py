"""The `video:` section."""

from typing import Self

from pydantic import Field, PositiveFloat, model_validator

from caption_assets.settings.base import Section

MOST_FRAMES = 256


class VideoSettings(Section):
    """Which frames of a clip the model sees. All of it is part of the recipe."""

    frames_per_second: PositiveFloat = 2
    min_frames: int = Field(default=4, ge=1, le=MOST_FRAMES)
    max_frames: int = Field(default=16, ge=1, le=MOST_FRAMES)
    max_pixels: int = Field(default=16 * 512 * 512, ge=64 * 64)
    """For all of a clip's frames together. Each is also within `pictures.max_pixels`."""
    first_seconds: PositiveFloat | None = None
    """Take frames from only this much of the clip's opening, as many trainers do."""

    @model_validator(mode="after")
    def _bounds_agree(self) -> Self:
        if "min_frames" in self.model_fields_set and self.min_frames > self.max_frames:
            raise ValueError(f"min_frames {self.min_frames} is over max_frames {self.max_frames}")
        return self

    def frame_count(self, seconds: float) -> int:
        wanted = round(min(seconds * self.frames_per_second, MOST_FRAMES))
        return min(max(wanted, self.min_frames), self.max_frames)
