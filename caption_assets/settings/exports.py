"""One entry of the `exports:` section."""

from caption_assets.settings.base import Section


class ExportSettings(Section):
    format: str
    to: str
