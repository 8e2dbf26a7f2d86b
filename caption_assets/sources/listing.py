"""Brings a listing up to date with its source."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from caption_assets.errors import SourceError
from caption_assets.settings.source import Media, SourceSettings
from caption_assets.sources import clutter, folders, kinds, named_files, names, unread, zips
from caption_assets.sources.base import Blobs, Listing, NoPictures, Shard
from caption_assets.sources.clips import scenes
from caption_assets.sources.clips.detection import has_only_animations
from caption_assets.sources.clips.spans import SCENE_COLUMNS
from caption_assets.sources.contents import ContentCheck, Evidence
from caption_assets.sources.discovery import Found, discover
from caption_assets.sources.file_shards import FileShards
from caption_assets.sources.folders import sidecars
from caption_assets.sources.formats import Context, SourceFile
from caption_assets.sources.locations import is_web
from caption_assets.sources.settling import Settling
from caption_assets.sources.shards import unsplit_opener
from caption_assets.sources.splits import choose_split

RULES = 1
"""See `Listing.rules`."""
_READ_UNDER_RULES_0 = (
    *(".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst"),
    *(".parquet", ".pq", ".arrow"),
    *(text + gz for text in (".csv", ".tsv", ".jsonl", ".ndjson", ".txt") for gz in ("", ".gz")),
)


def list_source(
    settings: SourceSettings,
    blobs: Blobs,
    previous: Listing | None = None,
    *,
    notify: Callable[[str], None],
    ignore: Sequence[str] = (),
    settle_seconds: float = 0,
    evidence: Evidence | None = None,
    rescan_command: str = "caption-assets add --rescan",
    find_scenes: scenes.FindScenes | None = None,
) -> Listing:
    """The source as it is now. Files that `previous` holds unchanged are not read again.

    `ignore` names folders never to enter. With `settle_seconds`, a file that was modified more
    recently than that, or that cannot be read, stays as `previous` had it. With `evidence`, local
    files are compared with `previous` by content, and not only by size and time. `find_scenes`
    is needed where the settings ask for scenes.
    """
    previous = previous or Listing(root="", shards=(), rules=RULES)
    known = {shard.path for shard in previous.shards if shard.kind != folders.KIND}
    known |= folders.Batches(previous, blobs).paths()
    enters_bins = not previous.rules and any(map(clutter.is_in_bin, known))
    found = discover(settings, ignore, enters_bins)
    found.files.sort(key=lambda file: names.natural(file.path))
    if found.broken_links:
        notify(f"These links lead nowhere: {names.some(found.broken_links)}.")
    # A source that has none of its old files is a new one.
    is_new = not any(file.path in known for file in found.files)
    rules = RULES if is_new else previous.rules

    def listed_as(media: Media | None, say: Callable[[str], None]) -> tuple[_Lister, Listing]:
        own = settings.model_copy(update={"media": media})
        settling = Settling(settle_seconds, say, frozenset(found.broken_links))
        find = find_scenes if own.scenes and media in ("video", "all") else None
        lister = _Lister(found, known, rules, own, blobs, settling, find)
        if evidence and found.tree.local:
            check = ContentCheck(found, own, blobs, settling, evidence)
            return lister, _checked_by_content(lister, previous, check)
        return lister, lister.with_scenes(lister.updated(previous))

    if settings.media or not is_new:
        lister, listing = listed_as(settings.media or previous.media, notify)
    else:
        lister, listing = _pictures_or_video(listed_as, notify)
    if settings.scenes and listing.media == "images":
        raise SourceError(
            f"{settings.location} is read as pictures, which have no scenes. Pass --media all or "
            "--media video, or leave out --scenes."
        )
    if evidence and found.nearby and not found.tree.local:
        evidence.remote_sidecars = [
            file for file in found.nearby if names.suffix(file.path) in names.SIDECAR_SUFFIXES
        ]
    if line := lister.unread_line(listing, rescan_command):
        notify(line)
    return listing


def _pictures_or_video(
    listed_as: Callable[[Media | None, Callable[[str], None]], tuple["_Lister", Listing]],
    notify: Callable[[str], None],
) -> tuple["_Lister", Listing]:
    """A new source is one of pictures, unless it has none but animated GIFs among videos."""
    remarks: list[str] = []
    try:
        try:
            lister, listing = listed_as(None, remarks.append)
            if not lister.has_only_clips(listing):
                return lister, listing
        except NoPictures as no_pictures:
            with suppress(NoPictures):
                found = listed_as("video", notify)
                remarks.clear()
                return found
            raise no_pictures from None
        remarks.clear()
        return listed_as("video", notify)
    finally:
        for remark in remarks:
            notify(remark)


def _checked_by_content(lister: "_Lister", previous: Listing, check: ContentCheck) -> Listing:
    previous = check.corrected(previous)
    listing = lister.updated(previous)
    if listing.batches and not previous.batches:
        # A first listing's ids come from names, sizes and times. After a rescan they may
        # therefore have results already, and of other pictures.
        corrected = check.corrected(listing)
        if corrected != listing:
            listing = lister.updated(corrected)
    listing = lister.with_scenes(check.with_hashes(listing, previous))
    listing = lister.with_scenes(check.with_named_files_checked(listing))
    check.confirm(listing)
    return listing


class _Lister:
    """Chooses which of the files that were found to read, and makes their listing.

    `known` are the paths that the dataset has read, which decide the kind of file to read.
    """

    def __init__(
        self,
        found: Found,
        known: Collection[str],
        rules: int,
        settings: SourceSettings,
        blobs: Blobs,
        settling: Settling,
        find_scenes: scenes.FindScenes | None,
    ) -> None:
        self._rules, self._settings, self._blobs = rules, settings, blobs
        self._settling, self._find_scenes = settling, find_scenes
        self._held_back = [] if rules else _unknown_to_rules_0(found.files, known)
        paths = [file.path for file in found.files]
        not_rows = clutter.find(paths, settings.image_columns).difference(() if rules else known)
        if len(not_rows) == len(paths) and not found.whole:
            not_rows = set()  # They were asked for by name.
        self._left_out = not_rows.union(file.path for file in self._held_back)
        self._held_back = [file for file in self._held_back if file.path not in not_rows]
        self._found = found = replace(
            found,
            files=[file for file in found.files if file.path not in self._left_out],
            metadata=[file for file in found.metadata if file.path not in self._left_out],
        )
        self._files = choose_split(found, settings, known, settling.notify)
        self._chosen = kinds.shard_files(found, self._files, settings, known)
        self._unread: list[str] = []
        self._empty: list[Shard] = []
        if settings.media is None and self._chosen and self._describe_videos():
            raise NoPictures(f"{self._chosen[0].path} describes videos that cannot be read.")

    def updated(self, previous: Listing) -> Listing:
        found, settings, settling = self._found, self._settings, self._settling
        batches, split = folders.Batches(previous, self._blobs), None
        if find := self._find_scenes:
            split = partial(scenes.split_files, tree=found.tree, media=settings.media, find=find)
        if self._chosen:
            context = Context(found.tree, settings, self._blobs)
            file_shards = FileShards(context, found, previous, settling)
            shards, columns = file_shards.update(self._chosen)
            self._empty = file_shards.empty
            read = self._read_with(shards)
        else:
            shards, columns, read = folders.list_pictures(
                found, self._files, settings, batches, settling, bool(self._rules), split
            )
        unused = (f.path for f in self._files if f.path not in read and not settling.is_fresh(f))
        self._unread = [*unused, *sorted(self._left_out)]
        if not shards:
            raise NoPictures(self._nothing_found(self._empty))
        return Listing(
            root=found.tree.root,
            revision=found.revision,
            shards=tuple(shards),
            columns=tuple(dict.fromkeys([*columns, *(SCENE_COLUMNS if split else ())])),
            batches=batches.made,
            rules=self._rules,
            has_csv_metadata=any(names.suffix(f.path) in (".csv", ".tsv") for f in found.metadata),
        )

    def with_scenes(self, listing: Listing) -> Listing:
        """Archives and tables are split once their ids are settled. Loose files already are."""
        if not (self._find_scenes and self._chosen):
            return listing
        open_rows = unsplit_opener(Context(self._found.tree, self._settings, self._blobs))
        shards = (
            shard
            if scenes.is_split(shard)
            else scenes.split_shard(shard, self._blobs, open_rows, self._find_scenes)
            for shard in listing.shards
        )
        return msgspec.structs.replace(listing, shards=tuple(shards))

    def has_only_clips(self, listing: Listing) -> bool:
        """Whether this listing of pictures has left out videos, and taken only animated GIFs."""
        has_videos = any(map(names.is_video, self._could_be_rows(listing)))
        return has_videos and has_only_animations(listing, self._settings, self._blobs)

    def _could_be_rows(self, listing: Listing) -> list[str]:
        """What is not read, and lies where the rows do."""
        if self._chosen:
            return unread.inside_archives([*listing.shards, *self._empty])
        return [path for path in self._unread if path not in self._left_out]

    def _describe_videos(self) -> bool:
        """A folder's metadata file is no list of pictures, even if it has a column of URLs."""
        is_metadata = all(names.is_metadata(file.path) for file in self._chosen)
        return is_metadata and any(names.is_video(file.path) for file in self._files)

    def unread_line(self, listing: Listing, rescan_command: str) -> str:
        line = unread.describe(self._unread, listing.shards, self._found.bins)
        if line:
            line += unread.other_media(self._could_be_rows(listing), self._settings.media)
        if self._rescan_reads_more():
            return (
                f"{line} This dataset was added by a version that could not read some of these. "
                f"To take them in: {rescan_command}"
            )
        if any(map(kinds.holds_rows, self._unread)) or (
            self._chosen and any(map(names.is_picture, set(self._unread) - self._left_out))
        ):
            line += " To read others instead, give their path or a pattern as the source."
        return line

    def _read_with(self, shards: list[Shard]) -> set[str]:
        """The paths of these tables or archives, and of the files that go with them."""
        read = {shard.path for shard in shards}
        if any(map(named_files.names_files, shards)):
            # Which pictures the tables name is known only when their rows are read.
            media = self._settings.media
            read.update(file.path for file in self._files if names.is_row(file.path, media))
        return read | zips.neighbours_read(shards, self._files)

    def _rescan_reads_more(self) -> bool:
        if self._rules:
            return False
        anew = self._chosen
        if self._held_back:
            with suppress(SourceError):
                files = self._files + self._held_back
                anew = kinds.shard_files(self._found, files, self._settings, ())
        if anew:
            return not set(anew).isdisjoint(self._held_back)
        unused = {path: path for path in self._unread if sidecars.may_be_one(path)}
        pictures = (file.path for file in self._files if unused and names.is_picture(file.path))
        return any(clutter.is_raw(file.path) for file in self._held_back) or any(
            sidecars.belonging_to(picture, unused) for picture in pictures
        )

    def _nothing_found(self, empty: list[Shard]) -> str:
        location = self._settings.location
        if any(map(self._settling.is_fresh, self._files)):
            return f"The files at {location} are still being written. Try again once they settle."
        if self._chosen:
            listed = names.some([file.path for file in self._chosen])
            return f"Found no rows in {listed} at {location}. {unread.describe([], empty)}".strip()
        if not self._unread:
            return f"That subset and split of {location} has no files."
        remedy = unread.remedy(outside=unread.count(self._unread))
        remedy += unread.other_media(self._unread, self._settings.media)
        endings = ", ".join(format.suffixes[0] for format in kinds.FORMATS)
        readable = f"A source holds pictures, videos, or files ending in {endings}."
        if is_web(location) and not remedy:
            return (
                f"Cannot tell what kind of file {location} is. The URL's path, before any ?, must "
                "end in the file's extension. If the server has no such URL, download the file, "
                f"and give its local path. {readable}"
            )
        what = "videos" if self._settings.media == "video" else "pictures"
        return f"Found no {what} at {location}, only {names.some(self._unread)}.{remedy} {readable}"


def _unknown_to_rules_0(files: list[SourceFile], known: Collection[str]) -> list[SourceFile]:
    """The files that version 0.1.0 left out. It read the kinds of RAW file that are TIFFs."""
    read = set(map(names.suffix, known))
    return [
        file
        for file in files
        if names.suffix(file.path) not in read
        and not file.path.lower().endswith(_READ_UNDER_RULES_0)
        and (clutter.is_raw(file.path) or kinds.format_of(file.path))
    ]
