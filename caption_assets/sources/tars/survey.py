"""One pass over a tar's headers."""

import io
import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

from msgspec.structs import replace

from caption_assets.errors import SourceError
from caption_assets.media.image import MAX_PICTURE_BYTES, looks_like_picture
from caption_assets.settings.source import Media
from caption_assets.sources import clutter, names, unread
from caption_assets.sources.base import NoPictures
from caption_assets.sources.clips.gifs import is_animated_gif
from caption_assets.sources.formats import Context, SourceFile, Survey
from caption_assets.sources.tars import samples
from caption_assets.sources.tars.samples import Group, Member, Sample
from caption_assets.sources.tars.stream import TarStream, reporting_damage

_TEXT = frozenset({"txt", "text", "caption", "json", "cls", "cls2", "id", "index", "tags", "url"})
_MEMBERS_PEEKED = 16
_MAX_PADDING = 4 << 20
_MAX_HELD_TEXT = 256 << 20


def survey(context: Context, file: SourceFile, count: bool) -> Survey:
    whole = count or context.tree.local
    columns = context.settings.image_columns
    buffer_size = 8 << 10 if context.tree.local else 8 << 20 if whole else 1 << 20
    with (
        reporting_damage(file.path),
        closing(TarStream(lambda: context.tree.open(file), buffer_size)) as stream,
    ):
        if whole:
            stream.expect_the_rest(file.size, file.size)
        scan = _Scan(stream, context.settings.media)
        members = list(islice(scan.members(), None if whole else _MEMBERS_PEEKED))
    groups = samples.group(members, columns)
    has_videos = any(names.is_video(f".{member.suffix}") for _, member in members)
    is_undecided = has_videos and context.settings.media is None
    if whole or len(members) < _MEMBERS_PEEKED:
        _check(file.path, groups, columns)
    elif is_undecided or any(samples.pictures_in(own) for _, own in groups[:-1]):
        _check(file.path, groups[:-1], columns)
    rows = samples.make_samples(groups, columns)
    suffixes = (m.suffix.lower() for row in rows for m in row.texts if m.suffix.lower() != "json")
    keys = tuple(dict.fromkeys([*scan.fields, *(names.as_text(s)[0] for s in suffixes)]))
    if not whole:
        return Survey(None, tuple(columns), keys)
    _keep_only_stray_text(rows)
    index = context.blobs.put(samples.pack(rows))
    # Clutter keeps its row numbers, so that one shard id never numbers a tar in two ways.
    removed = tuple(number for number, row in enumerate(rows) if _is_clutter(row, columns))
    kept = (row for row in rows if not _is_clutter(row, columns))
    read = {member.offset for row in kept for member in (*row.pictures, *row.texts)}
    left = [f"{key}.{m.suffix}".rstrip(".") for key, m in members if m.offset not in read]
    details: dict[str, Any] = {"compressed": stream.compressed}
    if not all(map(unread.is_paperwork, left := left + scan.masks)):
        details["unread"] = unread.count(left)
    return Survey(len(rows), tuple(columns), keys, index, details, removed)


def _is_clutter(row: Sample, columns: Sequence[str]) -> bool:
    key = row.key.decode(errors="replace")
    return clutter.is_in_bin(key) or clutter.is_in_trainer_folder(key, columns)


class _Scan:
    """Goes through a tar's members, and notes what it learns on the way."""

    def __init__(self, stream: TarStream, media: Media | None) -> None:
        self._stream, self._media = stream, media
        self._by_path: dict[str, Member] = {}
        self._held = 0
        self.masks: list[str] = []
        self.fields: dict[str, None] = {}
        """The keys of the samples' JSON."""

    def members(self) -> Iterator[tuple[str, Member]]:
        source: Any = self._stream
        with tarfile.open(fileobj=source, mode="r:", encoding="utf-8") as archive:
            for info in archive:
                path = posixpath.normpath(info.name).lstrip("/")
                shown = path.replace("../", "")
                if info.isdir() or names.is_hidden(shown):
                    continue
                if names.is_mask(path):
                    self.masks.append(path)
                    continue
                key, suffix = samples.split_name(path)
                self._by_path[path] = member = self._member(info, path, suffix)
                yield key, member
        self._check_end()

    def _member(self, info: tarfile.TarInfo, path: str, suffix: str) -> Member:
        if not info.isreg() or info.issparse():
            start = posixpath.dirname(path) if info.issym() else ""
            if target := self._by_path.get(
                posixpath.normpath(posixpath.join(start, info.linkname))
            ):
                return replace(target, suffix=suffix)
            is_row = names.is_row(path, self._media)
            return Member(suffix, info.offset, -1, "picture" if is_row else "other")
        member = Member(suffix, info.offset_data, info.size, "other")
        if suffix.rpartition(".")[2].lower() not in _TEXT:
            member.kind = "picture" if self._is_row(path, member) else "other"
        elif member.size <= samples.MAX_TEXT_BYTES:
            member.kind = "text"
            self._read_text(member)
        return member

    def _is_row(self, path: str, member: Member) -> bool:
        if self._media != "video":
            return names.is_row(path, self._media) or looks_like_picture(
                self._stream.read_at(member.offset, min(32, member.size))
            )
        if names.suffix(path) == ".gif" and member.size <= MAX_PICTURE_BYTES:
            return is_animated_gif(io.BytesIO(self._stream.read_at(member.offset, member.size)))
        return names.is_row(path, self._media)

    def _read_text(self, member: Member) -> None:
        data = self._stream.read_at(member.offset, member.size)
        if member.suffix.lower().rpartition(".")[2] == "json":
            fields, _ = samples.metadata([(replace(member, suffix="json"), data)])
            self.fields.update(dict.fromkeys(fields))
        if self._stream.compressed and self._held < _MAX_HELD_TEXT:
            member.data = data
            self._held += len(data)

    def _check_end(self) -> None:
        """tarfile takes a missing or damaged header for the end of the archive."""
        if self._stream.last_read != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end marker")
        # Reading to the end also verifies a compressed archive's checksum.
        rest = self._stream.read(_MAX_PADDING)
        if rest.strip(b"\0"):
            raise tarfile.ReadError("more data follows its end marker")
        if len(rest) == _MAX_PADDING:
            raise tarfile.ReadError("its later part is blank")


def _check(path: str, groups: list[Group], columns: Sequence[str]) -> None:
    """Refuses what is wrong with the archive as a whole. An odd sample only fails its own row."""
    pictured = [own for _, members in groups if (own := samples.candidates_in(members))]
    suffixes = dict.fromkeys(member.suffix for _, members in groups for member in members)
    listed = names.as_text(names.some(list(suffixes), 12))[0]
    if groups and not pictured:
        remedy = unread.remedy(inside=unread.count(f".{suffix}" for suffix in suffixes))
        if any(names.is_video(f".{suffix}") for suffix in suffixes):
            remedy += unread.VIDEOS_TOO
        raise NoPictures(f"{path} holds no pictures. Its members end in: {listed}.{remedy}")
    for column in columns:
        if groups and not any(samples.named(members, column) for _, members in groups):
            raise SourceError(
                f"{path} has no member '{column}'. Its members end in: {listed}. "
                "Name one with --image-column."
            )
    several = [own for own in pictured if len(own) > 1]
    if not columns and len(several) * 2 > len(pictured):
        flags = " ".join(f"--image-column {member.suffix}" for member in several[0][:8])
        raise SourceError(
            f"The samples of {path} have several pictures each. Name the one to caption, or "
            f"send them together: {names.as_text(flags)[0]}"
        )


def _keep_only_stray_text(rows: list[Sample]) -> None:
    """Leaves in the index only the text that a reader going forward would miss."""
    starts = [min((m.offset for m in row.pictures), default=None) for row in rows]
    ceilings, ceiling = [], float("inf")
    for start in reversed(starts):
        ceilings.append(ceiling)
        ceiling = ceiling if start is None else start
    reached = 0
    for row, ceiling in zip(rows, reversed(ceilings), strict=True):
        for member in row.texts:
            if reached <= member.offset < ceiling:
                member.data = None
        read = [*row.pictures, *(member for member in row.texts if member.data is None)]
        reached = max([reached, *(member.offset + member.size for member in read)])
