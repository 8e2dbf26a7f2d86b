"""Splits a source's videos into rows that are their scenes, as the source is listed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace as changed
from itertools import islice

import msgspec
from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.errors import RowError
from caption_assets.media.video import Span
from caption_assets.settings.source import Media
from caption_assets.sources import names
from caption_assets.sources.base import Blobs, Clip, Row, Shard, ShardReader
from caption_assets.sources.clips.files import in_tree
from caption_assets.sources.clips.spans import as_scene
from caption_assets.sources.folders.batches import ListedRow
from caption_assets.sources.formats import Tree

KIND = "scenes"
_CLIPS_AT_ONCE = 64

FindScenes = Callable[[Sequence[Clip]], list[list[Span] | RowError]]
"""Gives each clip's scenes, or the reason why it cannot be read."""


def split_files(
    rows: list[ListedRow],
    earlier: list[ListedRow],
    tree: Tree,
    media: Media | None,
    find: FindScenes,
) -> list[ListedRow]:
    """The rows of loose files. A video that `earlier` has all the scenes of is not read again."""
    known: dict[object, list[ListedRow]] = defaultdict(list)
    for row in (row for row in earlier if row.scenes):
        known[row.pictures].append(row)

    def is_video(row: ListedRow) -> bool:
        alone = len(row.pictures) == 1 and not (row.span or row.problem)
        return alone and names.is_clip(row.pictures[0].path, media)

    def is_known(row: ListedRow) -> bool:
        return any(len(known[row.pictures]) == one.scenes for one in known[row.pictures][:1])

    new = [row for row in rows if is_video(row) and not is_known(row)]
    clips = [Clip(in_tree(tree, row.pictures[0].file)) for row in new]
    for row, found in zip(new, find(clips) if clips else (), strict=True):
        if isinstance(found, RowError):
            # With no scenes, a failure that may pass is tried again by the next listing.
            failed = replace(row, problem=(found.reason, found.detail), scenes=int(found.permanent))
            known[row.pictures] = [failed]
        else:
            known[row.pictures] = [replace(row, span=span, scenes=len(found)) for span in found]
    return [
        replace(row, span=scene.span, scenes=scene.scenes, problem=scene.problem)
        for row in rows
        for scene in (known[row.pictures] if is_video(row) else [row])
    ]


class _Scene(msgspec.Struct, array_like=True, frozen=True):
    """One row of a shard that was split. With no span, it is the file's own row as it is."""

    row: int
    span: Span | None = None
    is_whole: bool = False
    problem: tuple[str, str] | None = None


class _Index(msgspec.Struct, frozen=True):
    """The blob of a shard that was split. A shard has only one, so it holds the file's own too."""

    scenes: list[_Scene]
    kind: str
    rows: int | None
    removed: tuple[int, ...]
    own: bytes | None

    def get(self, name: str) -> bytes:
        assert self.own is not None
        return self.own

    def put(self, data: bytes) -> str:
        raise NotImplementedError("A reader stores nothing.")

    def unsplit(self, shard: Shard) -> Shard:
        index = None if self.own is None else "own"
        return replace(shard, kind=self.kind, rows=self.rows, removed=self.removed, index=index)


OpenUnsplit = Callable[[Shard, Blobs], ShardReader]


def is_split(shard: Shard) -> bool:
    """A shard gets another id when a file that it names changes, and must be split again."""
    return shard.kind == KIND and shard.details["split_as"] == shard.id


def split_shard(shard: Shard, blobs: Blobs, open_rows: OpenUnsplit, find: FindScenes) -> Shard:
    """An archive or table, as a shard whose rows are the scenes of its rows."""
    if shard.kind == KIND:
        index = _load(shard, blobs)
    else:
        own = blobs.get(shard.index) if shard.index else None
        index = _Index([], shard.kind, shard.rows, shard.removed, own)
    scenes: list[_Scene] = []
    with closing(open_rows(index.unsplit(shard), index)) as reader:
        rows = reader.read(sorted(set(range(index.rows or 0)).difference(index.removed)))
        while some := list(islice(rows, _CLIPS_AT_ONCE)):
            clips = {
                row.index: clip
                for row in some
                for clip in row.pictures
                if isinstance(clip, Clip) and not clip.span
            }
            found = dict(zip(clips, find(list(clips.values())), strict=True))
            scenes += (one for row in some for one in _scenes_of(row.index, found.get(row.index)))
    blob = blobs.put(msgspec.msgpack.encode(replace(index, scenes=scenes)))
    id = digest(shard.id, blob, shard.details.get("content"))
    details = shard.details | {"split_as": id, "spans": True}
    return Shard(id=id, kind=KIND, path=shard.path, rows=len(scenes), index=blob, details=details)


def _scenes_of(row: int, found: list[Span] | RowError | None) -> list[_Scene]:
    if isinstance(found, RowError):
        again = "" if found.permanent else "; `add --rescan` looks for its scenes again"
        return [_Scene(row, problem=(found.reason, found.detail + again))]
    return [_Scene(row, span, len(found) == 1) for span in found] if found else [_Scene(row)]


def _load(shard: Shard, blobs: Blobs) -> _Index:
    assert shard.index
    return msgspec.msgpack.decode(blobs.get(shard.index), type=_Index)


class SceneReader:
    """A ShardReader for a shard that was split. It reads each of the file's own rows once."""

    def __init__(self, shard: Shard, blobs: Blobs, open_rows: OpenUnsplit) -> None:
        index = _load(shard, blobs)
        self._scenes = index.scenes
        self._reader = open_rows(index.unsplit(shard), index)
        self._last: dict[bool, Row] = {}
        """With and without its pictures. A video's scenes can lie in two chunks."""

    def read(self, rows: Sequence[int], *, pictures: bool = True) -> Iterator[Row]:
        own = list(dict.fromkeys(self._scenes[row].row for row in rows))
        last = self._last.get(pictures)
        videos = self._reader.read(
            [n for n in own if not last or n != last.index], pictures=pictures
        )
        for number in rows:
            scene = self._scenes[number]
            if last is None or last.index != scene.row:
                last = self._last[pictures] = next(videos)
            row = changed(last, index=number, flags=list(last.flags))
            if scene.problem:
                row.pictures, row.problem = [], RowError(*scene.problem)
            yield as_scene(row, scene.span, scene.is_whole) if scene.span else row

    def close(self) -> None:
        self._last = {}
        self._reader.close()
