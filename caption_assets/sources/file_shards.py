"""Brings up to date the shards that are one file each: archives and tables."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.errors import SourceError
from caption_assets.sources import kinds, names, tars, zips
from caption_assets.sources.base import Listing, Shard
from caption_assets.sources.discovery import Found
from caption_assets.sources.formats import Context, SourceFile, Survey
from caption_assets.sources.settling import Settling
from caption_assets.sources.shards import file_of, make_shard
from caption_assets.sources.trees.base import THREADS

_REMOTE_TARS_SAMPLED = 4


class FileShards:
    """Surveys the files that are new or have changed, and keeps the shards of the others."""

    def __init__(
        self, context: Context, found: Found, previous: Listing, settling: Settling
    ) -> None:
        self._context, self._previous, self._settling = context, previous, settling
        self._earlier = {s.path: s for s in previous.shards if "file" in s.details}
        self._neighbours = zips.Neighbours(found, context.settings)
        self._neighbours_settled = not any(map(settling.is_fresh, self._neighbours.files))
        self.empty: list[Shard] = []
        """The files that turned out to have no rows."""

    def update(self, files: Sequence[SourceFile]) -> tuple[list[Shard], list[str]]:
        """The shards of `files`, and their columns."""
        settling, present = self._settling, {file.path for file in files}
        shards = {
            path: shard
            for path, shard in self._earlier.items()
            if path in present or settling.is_out_of_reach(path)
        }
        changed = [
            file for file in files if self._has_changed(file) and not settling.is_fresh(file)
        ]
        columns: list[str] = []
        pool = ThreadPoolExecutor(THREADS)
        try:
            looks = [pool.submit(self._look, file, n) for n, file in enumerate(changed)]
            for file, look in zip(changed, looks, strict=True):
                try:
                    shard, survey = look.result()
                except SourceError as error:
                    settling.defer(error)
                    continue
                for note in survey.notes:
                    settling.notify(note)
                if shard.rows != 0:
                    shards[file.path] = shard
                    columns += survey.columns
                elif not settling.seconds or file.size:
                    shards.pop(file.path, None)
                    self.empty.append(shard)
        finally:
            pool.shutdown(cancel_futures=True)
        if any(shard is self._earlier.get(path) for path, shard in shards.items()):
            columns = [*self._previous.columns, *columns]
        return [shards[path] for path in sorted(shards, key=names.natural)], columns

    def _has_changed(self, file: SourceFile) -> bool:
        shard = self._earlier.get(file.path)
        if shard is None or file_of(shard) != file:
            return True
        follows_neighbours = "neighbours" in shard.details and self._neighbours_settled
        return follows_neighbours and shard.details["neighbours"] != self._neighbours.version

    def _look(self, file: SourceFile, place: int) -> tuple[Shard, Survey]:
        context, format = self._context, kinds.format_of(file.path)
        assert format
        if format is zips.ZIP:
            return self._look_in_zip(file)
        count = context.settings.scenes and context.settings.media in ("video", "all")
        is_far = not (context.tree.local or count)
        if format is tars.TAR and is_far and place >= _REMOTE_TARS_SAMPLED:
            # Their rows cannot be counted cheaply, and the first few have shown the columns.
            survey = Survey(None, tuple(context.settings.image_columns), ())
        else:
            survey = format.survey(context, file, count)
        return make_shard(format, file, survey, context.settings), survey

    def _look_in_zip(self, file: SourceFile) -> tuple[Shard, Survey]:
        """A zip's id follows what the files beside it say about its own rows, and nothing else."""
        survey = zips.survey(self._context, file, False, self._neighbours)
        shard = make_shard(zips.ZIP, file, survey, self._context.settings)
        id, details = shard.id, shard.details | {"neighbours": self._neighbours.version}
        described, before = details.get("described"), self._earlier.get(file.path)
        if before and file_of(before) == file and before.details.get("described") == described:
            id = before.id
            details |= {key: value for key, value in before.details.items() if key == "content"}
        elif described:
            id = digest(id, described)
        return replace(shard, id=id, details=details), survey
