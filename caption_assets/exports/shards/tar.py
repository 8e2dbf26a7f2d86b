"""Copies a tar member by member, with each caption as a new member at the end of its sample."""

import bz2
import gzip
import hashlib
import io
import lzma
import posixpath
import re
import tarfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from caption_assets.errors import UsageError
from caption_assets.exports.rows import ExportRows
from caption_assets.exports.shards.captions import ShardCaptions
from caption_assets.exports.source_tars import key_of, members_of, name_of, normal_name, samples_of
from caption_assets.sources.base import Shard
from caption_assets.sources.tars import samples
from caption_assets.sources.tars.stream import reporting_damage
from caption_assets.sources.trees import open_tree


class TarCopier:
    """Writes the copies of one dataset's tars."""

    noun = "member"
    usual = "txt"

    def __init__(self, rows: ExportRows) -> None:
        self._tree = open_tree(rows.snapshot.manifest.listing.root)
        self._snapshot = rows.snapshot

    def spelt(self, name: str) -> str:
        """Readers decode a member by its last extension, so a bare name gets `.txt`."""
        suffix = name.strip(".")
        if not re.fullmatch(r"[\w.-]+", suffix):
            raise UsageError(f"'{name}' cannot end a member's name. Try --caption-column long.")
        return suffix if "." in suffix or suffix in ("txt", "text") else f"{suffix}.txt"

    def names_in(self, shard: Shard) -> set[str]:
        listed = samples_of(self._snapshot, shard)
        return {member.suffix for sample in listed for member in sample.texts}

    def copy(self, shard: Shard, suffix: str, captions: ShardCaptions, path: Path) -> None:
        pairing = _SamplePairing(samples_of(self._snapshot, shard), captions)
        due: list[tuple[tarfile.TarInfo, IO[bytes]]] = []
        with (
            path.open("wb") as file,
            _compressing(file, shard.path) as packed,
            tarfile.open(fileobj=packed, mode="w|", encoding="utf-8") as tar,
        ):
            for member, data in members_of(self._tree, shard):
                content = _Content(data, member.offset_data, shard.path) if data else None
                if member.issparse():  # tarfile can write its bytes only in full.
                    member.type, member.pax_headers = tarfile.REGTYPE, {}
                name = normal_name(member.name)
                stem, clash = name[: -len(suffix) - 1], name.lower().endswith(f".{suffix.lower()}")
                if clash and stem in pairing.keys:
                    raise UsageError(
                        f"{shard.path} has a member {name} already, and nothing of the source's "
                        "is replaced. Give the captions another name with --caption-column."
                    )
                # WebDataset's readers take a sample's members from one unbroken run.
                if due and samples.split_name(name)[0] != _reader_key(due[0][0]):
                    _add_all(tar, due)
                tar.addfile(member, content)
                if found := pairing.after(name, content):
                    due.append(_caption_member(member, suffix, *found))
                tar.members.clear()  # type: ignore[attr-defined]
            _add_all(tar, due)


class _Content:
    """A member's bytes, which are hashed as they are copied."""

    def __init__(self, file: IO[bytes], offset: int, tar_name: str) -> None:
        self.offset = offset
        self.sha256 = hashlib.sha256()
        self._file, self._tar_name = file, tar_name

    def read(self, size: int = -1, /) -> bytes:
        with reporting_damage(self._tar_name):
            data = self._file.read(size)
        self.sha256.update(data)
        return data


class _SamplePairing:
    """Follows a tar's members, and gives a caption once its row's own pictures have gone by."""

    def __init__(self, listed: list[samples.Sample], captions: ShardCaptions) -> None:
        self._listed, self._captions = listed, captions
        self.keys = {key_of(sample) for sample in listed}
        self._rows_by_name: dict[str, list[int]] = {}
        for row, sample in reversed(list(enumerate(listed))):
            for member in sample.pictures:
                self._rows_by_name.setdefault(name_of(sample, member), []).append(row)
        self._seen: Counter[int] = Counter()
        self._hashes: dict[int, bytes] = {}
        """By offset, which is also how a link finds the hash of the picture that it leads to."""

    def after(self, name: str, content: _Content | None) -> tuple[str, str] | None:
        """The key and the caption of the row that this member completes, if there is one."""
        if content:
            self._hashes[content.offset] = content.sha256.digest()
        if not (rows := self._rows_by_name.get(name)):
            return None
        row = rows.pop()
        sample = self._listed[row]
        self._seen[row] += 1
        if self._seen[row] < len(sample.pictures) or not (caption := self._captions.get(row)):
            return None
        found = [self._hashes.get(member.offset, b"").hex() for member in sample.pictures]
        if found != [picture.sha256 for picture in caption.pictures]:
            return None
        self._captions.place(row)
        return key_of(sample), caption.text


def _caption_member(
    picture: tarfile.TarInfo, suffix: str, key: str, text: str
) -> tuple[tarfile.TarInfo, IO[bytes]]:
    """Its folder is spelt as the picture's, since readers take `./a` and `a` for two samples."""
    name = posixpath.join(posixpath.dirname(picture.name), f"{posixpath.basename(key)}.{suffix}")
    member, data = tarfile.TarInfo(name), text.encode()
    member.size, member.mtime = len(data), int(picture.mtime)
    return member, io.BytesIO(data)


def _add_all(tar: tarfile.TarFile, members: list[tuple[tarfile.TarInfo, IO[bytes]]]) -> None:
    while members:
        tar.addfile(*members.pop(0))


def _reader_key(member: tarfile.TarInfo) -> str:
    return samples.split_name(normal_name(member.name))[0]


def _compressing(file: IO[bytes], name: str) -> Any:
    """The compression that the name promises. It holds no time, so equal tars give equal files."""
    ending = name.lower()
    if ending.endswith("gz"):
        return gzip.GzipFile("", "wb", 6, file, mtime=0)
    if ending.endswith("bz2"):
        return bz2.BZ2File(file, "wb")
    if ending.endswith("xz"):
        return lzma.LZMAFile(file, "wb")
    return pa.CompressedOutputStream(file, "zstd") if ending.endswith("zst") else nullcontext(file)
