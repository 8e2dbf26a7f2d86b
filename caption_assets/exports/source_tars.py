"""Reading a source's tar through, for the exports that copy or index its members."""

import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

from caption_assets.sources.base import Shard
from caption_assets.sources.shards import file_of
from caption_assets.sources.tars import samples
from caption_assets.sources.tars.stream import TarStream, reporting_damage
from caption_assets.sources.trees.base import FileTree
from caption_assets.store.snapshot import Snapshot

_BUFFER_BYTES = 8 << 20


def members_of(tree: FileTree, shard: Shard) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Each member in order, with its content if it is a regular file."""
    with reporting_damage(shard.path):
        stream: Any = TarStream(lambda: tree.open(file_of(shard)), _BUFFER_BYTES)
        with closing(stream), tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as tar:
            while member := tar.next():
                # tarfile keeps every header that it has read or written.
                tar.members.clear()  # type: ignore[attr-defined]
                yield member, tar.extractfile(member) if member.isreg() else None


def samples_of(snapshot: Snapshot, shard: Shard) -> list[samples.Sample]:
    """A remote tar that no run has read has no index, and no captions either."""
    return samples.unpack(snapshot.dataset.blobs.get(shard.index)) if shard.index else []


def key_of(sample: samples.Sample) -> str:
    return sample.key.decode(errors="surrogateescape")


def name_of(sample: samples.Sample, member: samples.Member) -> str:
    return f"{key_of(sample)}.{member.suffix}" if member.suffix else key_of(sample)


def normal_name(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")
