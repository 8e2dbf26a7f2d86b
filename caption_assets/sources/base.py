"""What every kind of source gives: shards when it is listed, and rows when a shard is read."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol

import msgspec

from caption_assets.errors import RowError, SourceError
from caption_assets.media.video import Span
from caption_assets.settings.source import Media
from caption_assets.sources.locations import is_url


class NoPictures(SourceError):
    """The source lacks the media that were looked for, and may hold the other kind."""


class Shard(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One file of rows, or one batch of loose pictures. It is stored in the manifest as it is."""

    id: str
    """Hashes the relative path, the version, and which columns hold the pictures."""
    kind: str
    """Names the reader."""
    path: str
    """Relative to the listing's root. A batch of loose pictures has a made-up one."""
    rows: int | None
    """Rows are numbered from 0 up to this. None until a remote archive has been read through."""
    removed: tuple[int, ...] = ()
    """Tombstones: loose pictures that have since been removed or changed, and a tar's clutter."""
    index: str | None = None
    """The blob that says where each row is, for kinds that need one."""
    details: dict[str, Any] = {}
    """The reader's own small facts, as JSON values."""

    @property
    def media(self) -> Media:
        """Which files it was listed for."""
        media: Media = self.details.get("media", "images")
        return media


class Listing(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One revision of a source. Listing an unchanged source gives an equal value."""

    root: str
    """The folder or URL that shards' paths start from. For the Hub, it is pinned to a commit."""
    revision: str | None = None
    shards: tuple[Shard, ...]
    columns: tuple[str, ...] = ()
    """The keys that rows' metadata can have."""
    batches: int = 0
    """How many shards of loose pictures there have ever been, so that no name is used twice."""
    rules: int = 0
    """Which files count as data. It is 0 for a dataset that version 0.1.0 added, which must not
    gain rows or columns from the kinds of file that it left out."""
    has_csv_metadata: bool = False
    """Whether pictures are described by a CSV or TSV, which holds even its numbers as text."""

    @property
    def is_remote(self) -> bool:
        return is_url(self.root)

    @property
    def media(self) -> Media:
        return self.shards[0].media if self.shards else "images"

    @property
    def has_spans(self) -> bool:
        """Whether any row may be a part of a video."""
        return any(shard.details.get("spans") for shard in self.shards)


class Blobs(Protocol):
    """Immutable bytes that the store keeps for a source, named by their content."""

    def put(self, data: bytes) -> str: ...

    def get(self, name: str) -> bytes: ...


@dataclass(frozen=True, slots=True)
class FileRef:
    """A picture in a file of its own. `load` blocks, and may be called from any thread.

    It raises RowError for that file's own fault, and SourceError when the source is out of reach.
    """

    load: Callable[[], bytes]
    size: int
    """In bytes, or an estimate."""
    reference: str = ""
    """The path as it is written in a table's cell, for a file that a table names."""


@dataclass(frozen=True, slots=True)
class Link:
    """A picture on the web."""

    url: str
    sha256: str | None = None
    """What the list says that its bytes hash to."""


@dataclass(frozen=True, slots=True, eq=False)
class ClipFile:
    """A video's bytes, wherever they are. Both functions block, and raise as `FileRef.load` does,
    once `clips.files.as_row_errors` is around them."""

    pieces: Callable[[], Iterator[bytes]]
    """One pass over it."""
    open: Callable[[], BinaryIO] | None = None
    """Gives a seekable file. None unless it lies on this machine, and is not compressed."""
    name: Hashable = None
    """Equal for all the rows that are spans of it, so that it is fetched once."""
    reference: str = ""
    """As in `FileRef`."""


@dataclass(frozen=True, slots=True)
class Clip:
    """A video, or a span of one. It is the only picture of its row."""

    file: ClipFile | Link
    span: Span | None = None


Picture = bytes | FileRef | Link | Clip


@dataclass(slots=True)
class Row:
    """One item of a source: its pictures, and the other columns that come with them."""

    index: int
    key: str
    """What a person calls the row: its path inside a folder, or its tar key. Always valid text."""
    pictures: list[Picture] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    """The source's other columns, as JSON values."""
    raw_key: bytes | None = None
    """The name's own bytes, where they are not UTF-8 and `key` had to escape them."""
    flags: list[str] = field(default_factory=list)
    problem: RowError | None = None
    """Set when the row cannot be captioned, such as when its picture cell is empty."""
    zip_name: str = ""
    """The zip that holds it, without `.zip`. That is the folder of a picture at the zip's top."""

    def set_pictures(self, pictures: list[Picture]) -> None:
        if len(pictures) > 1 and any(isinstance(picture, Clip) for picture in pictures):
            self.problem = RowError("several_clips", "a video must be its row's only picture")
        else:
            self.pictures = pictures


class ShardReader(Protocol):
    """A cursor over one shard. It raises SourceError if the file is no longer the listed one."""

    def read(self, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        """Exactly one Row for each of the ascending `rows`, in order, in bounded memory.

        A call for later rows carries on from where the last one stopped, so reading a shard chunk
        by chunk costs one pass. Without `pictures`, only keys and metadata are read.
        """

    def close(self) -> None: ...
