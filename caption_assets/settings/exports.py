"""One entry of the `exports:` section. The flags of `export` have the same names."""

import os
from typing import Literal, get_args

from pydantic import Field, PositiveInt

from caption_assets.errors import UsageError
from caption_assets.settings.base import Section

# Each is a module of exports/formats.
Annotating = Literal["txt", "kohya", "webshart", "diffusion_pipe"]
"""Formats that describe files which are there already."""
Standalone = Literal[
    "jsonl",
    "json",
    "csv",
    "parquet",
    "webdataset",
    "imagefolder",
    "llava",
    "sharegpt",
    "coco",
    "lance",
]
ForVideo = Literal["videofolder", "musubi", "ltx", "videox_fun", "diffsynth"]
FormatName = Literal[Annotating, Standalone, ForVideo, "shards"]


class ExportSettings(Section):
    """Where one export goes, and in what form."""

    to: str = Field(pattern=r"\S")
    format: FormatName | None = None
    """By default, what the ending of `to` says."""
    template: str | None = Field(default=None, pattern=r"\S")
    """The text to export, over columns, stages and `{column:caption}`."""
    prefix: str = ""
    suffix: str = ""
    stage: str | None = None
    """A stage's name or field. By default, the caption's stage."""
    prompt_index: int | None = Field(default=None, ge=0)
    max_words: PositiveInt | None = None
    max_clip_tokens: PositiveInt | None = None
    max_characters: PositiveInt | None = None
    where: str | None = None
    best_match: bool = False
    """Whether another text with a higher `match` score, such as alt text, replaces the caption."""
    use_earlier: bool = False
    """Whether a row with no caption gives the last one that it had."""
    use_sidecars: bool = False
    """Whether a person's sidecar beside a source picture is exported as that row's caption."""
    rows: Literal["captioned", "failed", "all"] = "captioned"
    pictures: bool | None = None
    """Whether to copy the pictures too. Each format has its own default."""
    extension: str | None = None
    lines: bool = False
    """Whether a sidecar holds all of a row's captions, one to a line."""
    columns: dict[str, str] = {}
    """A table's only columns. Each holds a column by its name, a template or a 'quoted' text."""
    match_names: bool = False
    """Whether a picture in the target that has a row's name counts as a copy of its picture."""
    exclusive: bool = False
    """Whether to remove the sidecars that exports with another `where` left in the target."""
    instruction: str | None = None
    """The user's turn, in formats that are conversations."""
    shard_rows: PositiveInt | None = None
    caption_column: str | None = Field(default=None, pattern=r"\S")
    """What `shards` calls the captions: a column in Parquet, or a member's suffix in a tar."""
    min_captioned: float | None = Field(default=None, ge=0, le=1)
    """The export fails unless this share of the rows is captioned. Skipped rows do not count."""
    overwrite: bool = False
    public: bool = False

    @property
    def goes_beside_source(self) -> bool:
        """Whether it only annotates files, so that its folder may well hold the source's own."""
        return self.format in get_args(Annotating) and not self.pictures

    def target(self, store_location: str) -> str:
        """`to` as a URL or an absolute path.

        A relative one starts from the folder that holds the store, which is the same for a shell,
        Dagster's daemon and a cluster's nodes.
        """
        path = os.path.expanduser(self.to)
        if "://" in path or os.path.isabs(path):
            return path
        if "://" in store_location:
            raise UsageError(
                f"The export to '{self.to}' needs an absolute path, as the store is not a folder."
            )
        return os.path.abspath(os.path.join(store_location, os.pardir, path))
