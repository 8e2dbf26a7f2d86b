"""The `source:` section."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from caption_assets.settings.base import OneOrMore, Section

Media = Literal["images", "video", "all"]

_HEADER_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0, "none": 0}


def _one_character(text: str) -> str:
    text = "\t" if text.lower() in ("tab", r"\t") else text
    if len(text) != 1 or text in '"\r\n':
        raise ValueError("give one character in quotes, such as ';' or '|', or the word tab")
    return text


def _codec(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("give an encoding's name, such as utf-8, utf-16 or cp1252") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _line_number(value: Any) -> Any:
    return _HEADER_WORDS.get(str(value).lower(), value)


class SourceSettings(Section):
    """Where the pictures are. Whatever is left unset is found from the files."""

    location: str
    media: Media | None = None
    """Which files are rows. A new dataset reads pictures if there are any, and otherwise video."""
    image_columns: OneOrMore[str] = []
    """Columns, tar member suffixes or paired folders. Several go to the model in one request."""
    url_columns: OneOrMore[str] = []
    picture_root: str | None = None
    """The folder that a table's file paths may point into, besides the table's own."""
    delimiter: Annotated[str, AfterValidator(_one_character)] | None = None
    """What separates the cells of a text list."""
    header: Annotated[int, Field(ge=0, le=10**9), BeforeValidator(_line_number)] | None = None
    """The line of a text list that names its columns, counted from 1. `false` or 0 means none."""
    encoding: Annotated[str, AfterValidator(_codec)] | None = None
    """A text list's encoding, by any name that Python knows."""
    sheet: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """The title of the sheet to read in a workbook."""
    class_names: bool | None = None
    """Whether a prompt gets a ClassLabel's name, as it does by default, or else its number."""
    subset: str | None = None
    split: str | None = None
    revision: str | None = None
    spans: bool = True
    """Whether a table's `start` and `end` columns make a row a part of its video."""
    scenes: bool = False
    """Whether to split each video at its cuts, into rows that are spans."""
    shortest_scene: float = Field(default=1, ge=0.01)
    longest_scene: float = Field(default=30, ge=0.1)
    """Both are in seconds."""
    scene_threshold: float = Field(default=10, gt=0, le=100)
    """How much a frame must differ from the last to be a cut, in percent. Lower finds more."""

    @model_validator(mode="after")
    def _scenes_can_be_divided(self) -> Self:
        if self.longest_scene < 2 * self.shortest_scene:
            raise ValueError(
                "longest_scene must be at least twice shortest_scene, so that a scene which is "
                "too long can be divided"
            )
        return self
