"""The `pictures:` section."""

from pydantic import Field

from caption_assets.settings.base import Section


class PictureSettings(Section):
    """How a picture is prepared for the model. All of it is part of the recipe."""

    max_pixels: int = Field(default=1024 * 1024, ge=64 * 64)
    """A larger picture is shrunk to this area before it is sent."""
    min_side: int = Field(default=32, ge=1, le=1024)
    """A smaller picture is enlarged or padded: models refuse sides shorter than a patch."""
    jpeg_quality: int = Field(default=90, ge=1, le=100)
