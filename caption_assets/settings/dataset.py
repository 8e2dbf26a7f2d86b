"""dataset.yaml as a whole."""

from typing import Annotated

from pydantic import Field

from caption_assets.settings.base import OneOrMore, Section
from caption_assets.settings.download import DownloadSettings
from caption_assets.settings.engine import EngineSettings
from caption_assets.settings.exports import ExportSettings
from caption_assets.settings.pictures import PictureSettings
from caption_assets.settings.skipping import SkipReason, SkipThresholds
from caption_assets.settings.source import SourceSettings
from caption_assets.settings.stages import Identifier, StageOptions, StageSettings
from caption_assets.settings.video import VideoSettings


class WatchSettings(Section):
    """The `watch:` section: when Dagster looks at the source without being asked."""

    seconds: int | None = Field(default=None, ge=1)
    """Turns on the revision and healing sensors, at this interval."""
    cron: str | None = None
    """Turns on a schedule that follows the source and captions what is missing."""


class Settings(StageOptions):
    """All of one dataset's settings."""

    source: SourceSettings
    where: str | None = None
    """A DuckDB expression over the source's columns. Rows that it leaves out are skipped."""
    skip: OneOrMore[SkipReason] = []
    """The kinds of picture to skip, at no model call."""
    skip_thresholds: SkipThresholds = SkipThresholds()
    measure: bool = False
    """Take the measures that `skip` judges by, even if it skips nothing."""
    chunk_size: int | None = Field(default=None, ge=1, le=10_000_000)
    stages: list[StageSettings] = []
    caption: str | None = None
    """The stage that gives the captions. By default, the last chat stage."""
    check: bool = False
    """Adds the stages `match` and `checked`, which score the caption against its picture."""
    subject: str | None = Field(default=None, pattern=r"\S")
    """What `{column:subject}` stands for. By default, the name of each picture's folder."""
    pictures: PictureSettings = PictureSettings()
    video: VideoSettings = VideoSettings()
    placeholders: OneOrMore[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]] = []
    """SHA-256 hashes of pictures to fail rather than caption, such as "image unavailable"."""
    engine: EngineSettings = EngineSettings()
    download: DownloadSettings = DownloadSettings()
    watch: WatchSettings = WatchSettings()
    exports: dict[Identifier, ExportSettings] = {}
