"""What a file format provides, and what it is given, wherever the files are kept."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol

from caption_assets.settings.source import SourceSettings
from caption_assets.sources.base import Blobs, ClipFile, FileRef, Shard, ShardReader


@dataclass(frozen=True, slots=True)
class SourceFile:
    """One file of a source, as a listing found it."""

    path: str
    """Relative to the tree's root, with forward slashes."""
    size: int
    version: str
    """A Hub oid, an ETag, or the size and mtime."""
    raw: bytes | None = None
    """The path's own bytes, where they are not UTF-8 and `path` had to escape them."""
    modified: float = field(default=0, compare=False)
    """As a Unix time, where the tree knows it."""
    stamp: str = field(default="", compare=False)
    """A local file's inode and ctime, which change when anything is done to the file."""


class Tree(Protocol):
    """Files under one root: a local folder, a bucket's prefix, or a commit on the Hub."""

    @property
    def local(self) -> bool: ...

    def open(self, file: SourceFile) -> BinaryIO:
        """Seekable, and remote files fetch exactly what is read: ask for large pieces, or
        announce the reads with `trees.base.expect`.

        Raises SourceError, here or on a read, if the file has changed or is out of reach.
        """

    def picture(self, table: SourceFile, reference: str) -> FileRef:
        """The file that a table's cell names.

        Loading it raises RowError if it is absent, or lies outside both the table's own folder
        and the user's `picture_root`.
        """

    def clip(self, table: SourceFile, reference: str) -> ClipFile:
        """The same for a video."""


@dataclass(frozen=True)
class Context:
    """What a format needs, besides the file, to survey or read it."""

    tree: Tree
    settings: SourceSettings
    blobs: Blobs


@dataclass(frozen=True)
class Survey:
    """What a look at one file found."""

    rows: int | None
    pictures: tuple[str, ...]
    """The columns or members that were chosen to hold the pictures."""
    columns: tuple[str, ...]
    """The keys of the rows' metadata."""
    index: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    removed: tuple[int, ...] = ()
    """Rows that have numbers, but are not to be captioned."""
    notes: tuple[str, ...] = ()
    """Remarks on the file, for the user."""


@dataclass(frozen=True)
class ShardFormat:
    """One kind of file that holds rows, such as Parquet or tar."""

    kind: str
    suffixes: tuple[str, ...]
    """In lower case, such as ".csv" and ".csv.gz"."""
    survey: Callable[[Context, SourceFile, bool], Survey]
    """Unless the last argument is true, a remote file that would have to be read through to
    count its rows may leave `rows` None."""
    reader: Callable[[Context, SourceFile, Shard], ShardReader]
