"""The `source:` and `download:` sections."""

from pydantic import PositiveFloat, PositiveInt

from caption_assets.settings.base import OneOrMore, Section


class SourceSettings(Section):
    """Where the pictures are. Whatever is left unset is found from the files."""

    location: str
    image_columns: OneOrMore[str] = []
    """Columns, tar member suffixes or paired folders. Several go to the model in one request."""
    url_columns: OneOrMore[str] = []
    picture_root: str | None = None
    """The folder that a table's file paths may point into, besides the table's own."""
    subset: str | None = None
    split: str | None = None
    revision: str | None = None


class DownloadSettings(Section):
    """How the pictures of a URL list are fetched."""

    allow_private_hosts: bool = False
    respect_opt_out: bool = True
    concurrency: PositiveInt = 256
    per_host: PositiveInt = 32
    timeout_seconds: PositiveFloat = 30
