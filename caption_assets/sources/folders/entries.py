"""Which files of a folder are pictures, and how they form rows."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec.structs import replace

from caption_assets.errors import SourceError
from caption_assets.media.image import looks_like_picture
from caption_assets.settings.source import Media, SourceSettings
from caption_assets.sources import clutter, names
from caption_assets.sources.base import Shard
from caption_assets.sources.clips.gifs import is_animated_gif
from caption_assets.sources.discovery import Found, without_sidecars
from caption_assets.sources.folders import sidecars
from caption_assets.sources.folders.batches import Batches, ListedFile, ListedRow
from caption_assets.sources.folders.described import Descriptions
from caption_assets.sources.folders.json_sidecars import with_json
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.settling import Settling
from caption_assets.sources.trees.base import THREADS, FileTree

# A look at a remote file costs a request, and these lie beside pictures by the million.
_NOT_WORTH_A_REQUEST = frozenset(
    {".txt", ".caption", ".jsonl", ".csv", ".xml", ".md", ".npy", ".npz", ".mp4"}
)
_PAIRED_FOLDERS = (("before", "after"), ("source", "target"), ("input", "output"))


def list_pictures(
    found: Found,
    files: list[SourceFile],
    settings: SourceSettings,
    batches: Batches,
    settling: Settling,
    all_sidecars: bool,
    split: Callable[[list[ListedRow], list[ListedRow]], list[ListedRow]] | None = None,
) -> tuple[list[Shard], list[str], set[str]]:
    """The shards, their columns, and the paths of the files that they are made from.

    Without `all_sidecars`, `a.jpg.txt` and `a.json` are passed over. `split` is given the rows
    and the earlier rows, and makes rows of their scenes.
    """
    earlier = list(batches.live())
    pictures = find_pictures(found.tree, files, earlier, settling, settings.media)
    if not pictures:
        return [], [], set()
    described = Descriptions(found, pictures, earlier, settling, settings)
    entries = rows_of(pictures, described, settings, settling.notify)
    read = {*described.files, *(picture.path for entry in entries for picture in entry.pictures)}
    if all_sidecars:
        entries, json_files = with_json(found, entries, earlier, settling)
        read.update(json_files)
    if split:
        entries = split(entries, earlier)
    if settling.broken_links:
        entries += [e for e in earlier if any(settling.is_out_of_reach(p.path) for p in e.pictures)]

    beside = sidecars.texts_of(pictures, found.nearby, all_sidecars)
    if beside and (new := set(pictures).difference(p for e in earlier for p in e.pictures)):
        texts = sidecars.texts_of(list(new), beside, all_sidecars)
        sidecars.name_undecodable(found.tree, texts, settling.notify)
    shards = batches.update(entries, settings.media)
    hints: dict[str, object] = {"spans": True} if any(entry.part for entry in entries) else {}
    # Where two pictures share a stem, an export will write `a.jpg.txt`, which must change nothing.
    share_a_stem = len({names.stem(picture.path) for picture in pictures}) < len(pictures)
    if all_sidecars and (share_a_stem or any(names.stem(file.path) in read for file in beside)):
        hints["whole_names"] = True
    if found.tree.pinned and found.whole:
        # A commit gains no files, so its rows need not ask for sidecars that it does not have.
        hints["sidecars"] = sorted({file.path[file.path.rindex(".") :] for file in beside})
    shards = [replace(shard, details=shard.details | hints) for shard in shards]
    described_as = dict.fromkeys(entry.metadata for entry in entries)
    columns = dict.fromkeys(key for text in described_as for key in msgspec.json.decode(text))
    return shards, [*columns, "txt"], read.union(file.path for file in beside)


def rows_of(
    pictures: list[ListedFile],
    described: Descriptions,
    settings: SourceSettings,
    notify: Callable[[str], None],
) -> list[ListedRow]:
    if not pictures:
        return []
    if settings.url_columns:
        raise SourceError(f"{settings.location} holds pictures, not URLs. Leave out --url-column.")
    if settings.image_columns:
        return [described.add_to(entry) for entry in _paired(pictures, settings)]
    entries = described.entries(pictures)
    _suggest_pairs(entries, notify)
    return entries


def find_pictures(
    tree: FileTree,
    files: list[SourceFile],
    earlier: list[ListedRow],
    settling: Settling,
    media: Media | None,
) -> list[ListedFile]:
    """The files that are rows, by their names or else by their first bytes."""
    listed = {picture.path: picture for entry in earlier for picture in entry.pictures}
    files = without_sidecars(files)

    def by_content(file: SourceFile) -> ListedFile | None:
        picture = ListedFile.of(file)
        if listed.get(file.path) == picture:
            return picture
        if media == "video" and names.suffix(file.path) != ".gif":
            return None
        if clutter.is_raw(file.path):
            return picture
        if sidecars.is_json(file.path) or (
            not tree.local and names.suffix(file.path) in _NOT_WORTH_A_REQUEST
        ):
            return None
        try:
            if media == "video":
                with tree.open(file) as stream:
                    return picture if is_animated_gif(stream) else None
            return picture if looks_like_picture(tree.read(file, 32)) else None
        except SourceError as error:
            if not tree.local:
                raise
            settling.notify(f"Cannot tell whether {file.path} is a picture. {error}")
            return listed.get(file.path)

    is_row = names.is_video if media == "video" else lambda path: names.is_row(path, media)
    unnamed = [file for file in files if not is_row(file.path)]
    with ThreadPoolExecutor(THREADS) as pool:
        each = map if tree.local else pool.map
        sniffed = dict(zip((f.path for f in unnamed), each(by_content, unnamed), strict=True))
    pictures = (
        listed.get(f.path) if settling.is_fresh(f) else sniffed.get(f.path, ListedFile.of(f))
        for f in files
    )
    return [picture for picture in pictures if picture]


def _paired(pictures: list[ListedFile], settings: SourceSettings) -> list[ListedRow]:
    """Files of one name, less its extension, in each of the folders that the user named."""
    folders = [column.strip("/") for column in settings.image_columns]
    groups: dict[str, dict[str, list[ListedFile]]] = defaultdict(lambda: defaultdict(list))
    for picture in pictures:
        path = "/" + names.stem(picture.path).casefold()
        for folder in folders:
            above, inside, name = path.partition(f"/{folder.casefold()}/")
            if inside:
                groups[f"{above}/{name}"][folder].append(picture)
                break
    filled = {folder for group in groups.values() for folder in group}
    if empty := [folder for folder in folders if folder not in filled]:
        choices = dict.fromkeys(part for p in pictures for part in p.path.split("/")[:-1])
        raise SourceError(
            f"{settings.location} has no folder '{empty[0]}' with pictures in it. For loose "
            "pictures, --image-column names folders whose files are paired by name. "
            f"Its folders: {names.some(list(choices), 20) or 'none'}."
        )
    if len(folders) == 1:
        return [ListedRow((p,)) for group in groups.values() for p in group[folders[0]]]
    return [_pair(group, folders) for group in groups.values()]


def _pair(group: dict[str, list[ListedFile]], folders: list[str]) -> ListedRow:
    pictures = tuple(picture for folder in folders for picture in group[folder])
    for folder in folders:
        if (count := len(group[folder])) != 1:
            detail = f"{folder} has {count or 'no'} pictures to pair with {pictures[0].path}"
            return ListedRow(pictures, problem=("unpaired", detail))
    return ListedRow(pictures)


def _suggest_pairs(entries: list[ListedRow], notify: Callable[[str], None]) -> None:
    tops = {e.pictures[0].path.partition("/")[0].lower() for e in entries if len(e.pictures) == 1}
    for pair in _PAIRED_FOLDERS:
        if tops.issuperset(pair):
            flags = " ".join(f"--image-column {name}" for name in pair)
            notify(f"Each picture is captioned alone. To send them in pairs, pass {flags}.")
