"""From a location to the files that it names. Nothing here opens a file."""

import os
import posixpath
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from caption_assets.digests import digest
from caption_assets.errors import SourceError
from caption_assets.settings.source import SourceSettings
from caption_assets.sources import clutter, names
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.locations import HUB, PATTERN, HubLocation, is_url, is_web
from caption_assets.sources.patterns import Pattern, with_parents
from caption_assets.sources.tables.lance import with_tables_as_files
from caption_assets.sources.trees import open_tree
from caption_assets.sources.trees.base import CANNOT_LIST_WEB, THREADS, FileTree, Walk


@dataclass
class Found:
    """The files at a location, and the tree that they are read from."""

    tree: FileTree
    files: list[SourceFile]
    metadata: list[SourceFile] = field(default_factory=list)
    """The metadata files beside them, whether or not a pattern matched those too."""
    whole: bool = False
    """Whether the location is a whole folder or repo, and not a choice of files from one."""
    revision: str | None = None
    broken_links: list[str] = field(default_factory=list)
    bins: set[str] = field(default_factory=set)
    """The recycle bins and the like that were not entered."""
    nearby: list[SourceFile] = field(default_factory=list)
    """The files among which to look for sidecars, whether or not a pattern matched them."""


def discover(settings: SourceSettings, ignore: Sequence[str], enters_bins: bool = False) -> Found:
    location, revision = settings.location, None
    if location.startswith(HUB):
        pinned = _pin(settings)
        root, revision = str(pinned), pinned.revision
        folder, rest = _split(HubLocation.parse(location).path)
    elif settings.revision:
        raise SourceError(f"--revision is for datasets on the Hub, and {location} is not one.")
    else:
        (root, rest), folder = _root_and_rest(location), ""
    tree = open_tree(root, settings.picture_root)
    walk = Walk(ignore, enters_bins=enters_bins)
    if PATTERN.search(rest) and not (tree.local and os.path.exists(location)):
        found = _matching(tree, folder, Pattern(posixpath.join(folder, rest)), walk, location)
    elif is_url(root) and not (revision or is_web(root) or names.suffix(rest)):
        # A key that is only allowed this prefix may be refused a look at the name itself.
        found = _everything(open_tree(location, settings.picture_root), "", walk)
    elif rest and (file := tree.stat(posixpath.join(folder, rest))):
        found = _one_file(tree, file)
    elif revision or (rest.endswith(".lance") and _is_lance(tree, rest)):
        found = _everything(tree, posixpath.join(folder, rest), walk)
    elif is_web(root):
        raise SourceError(f"{location} is not a file on that server. {_web_remedy(location)}")
    elif tree.local and not os.path.isdir(location):
        raise SourceError(
            f"There is no file or folder {location}. Check the path. If a dataset's source has "
            "moved, give the new path and the dataset's --name."
        )
    else:
        found = _everything(open_tree(location, settings.picture_root), "", walk)
    if not found.files:
        raise SourceError(
            f"Found no files at {location}. Check the path, and that it is not empty."
        )
    found.metadata.sort(key=lambda file: names.natural(file.path))
    return replace(found, revision=revision, broken_links=walk.broken_links, bins=walk.bins)


def source_version(settings: SourceSettings, ignore: Sequence[str] = ()) -> str:
    """A token that changes when the source does. It opens no file."""
    if settings.location.startswith(HUB):
        return str(_pin(settings).revision)
    found = discover(settings, ignore)
    files = without_sidecars(found.files) + found.metadata
    return digest(sorted((file.path, file.version + file.stamp) for file in files))


def without_sidecars(files: list[SourceFile]) -> list[SourceFile]:
    """Less the text files that belong to pictures, as `a.txt` and `a.jpg.txt` do to `a.jpg`."""
    texts = {file.path for file in files if file.path.lower().endswith(names.SIDECAR_SUFFIXES)}
    if not texts:
        return files
    pictures = [f.path for f in files if names.is_row(f.path, "all") or clutter.is_raw(f.path)]
    owners = {*pictures, *map(names.stem, pictures)}
    return [f for f in files if f.path not in texts or names.stem(f.path) not in owners]


def _pin(settings: SourceSettings) -> HubLocation:
    from caption_assets.sources.trees.hub import pin

    location = HubLocation.parse(settings.location)
    return pin(replace(location, revision=settings.revision or location.revision))


def _split(path: str) -> tuple[str, str]:
    """The fixed folder, and the last name or the pattern that follows it."""
    magic = PATTERN.search(path)
    cut = path.rfind("/", 0, magic.start() if magic else len(path))
    return path[: max(cut, 0)], path[cut + 1 :]


def _root_and_rest(location: str) -> tuple[str, str]:
    if is_url(location):
        address, mark, query = location.partition("?") if is_web(location) else (location, "", "")
        scheme, _, path = address.partition("://")
        folder, rest = _split(path)
        if not folder:
            return location, ""
        return f"{scheme}://{folder}{mark}{query}", unquote(rest) if is_web(location) else rest
    local = Path(os.path.abspath(location))
    # A folder that exists is taken as it is spelt, brackets and all.
    root = next((parent for parent in local.parents if os.path.isdir(parent)), local)
    return str(root), "/".join(local.relative_to(root).parts)


def _web_remedy(location: str) -> str:
    if "{" in location.partition("?")[2]:
        return (
            "Braces are expanded only in a URL's path, and not after the ?. "
            "Download the files, and give their folder."
        )
    return CANNOT_LIST_WEB


def _is_lance(tree: FileTree, folder: str) -> bool:
    """A Lance table is listed from the folder above it, as a file would be."""
    return not tree.local or os.path.isdir(os.path.join(tree.root, folder, "_versions"))


def _one_file(tree: FileTree, file: SourceFile) -> Found:
    """A zip comes with the metadata files beside it, and a local picture with its sidecars."""
    found = Found(tree, [file])
    with suppress(SourceError):  # A key may be allowed this one file only.
        if names.suffix(file.path) == ".zip" and not is_web(tree.root):
            paths = [posixpath.join(posixpath.dirname(file.path), n) for n in names.METADATA]
            found.metadata = list(filter(None, map(tree.stat, paths)))
        elif tree.local and names.is_row(file.path, "all"):
            stems, suffixes = (file.path, names.stem(file.path)), (*names.SIDECAR_SUFFIXES, ".json")
            paths = [stem + suffix for stem in stems for suffix in suffixes]
            found.nearby = list(filter(None, map(tree.stat, paths)))
    return found


def _everything(tree: FileTree, folder: str, walk: Walk) -> Found:
    files = with_tables_as_files(list(tree.walk(folder, walk)))
    metadata = [file for file in files if names.is_metadata(file.path)]
    return Found(tree, files, metadata, whole=not folder, nearby=files)


def _matching(tree: FileTree, folder: str, pattern: Pattern, walk: Walk, location: str) -> Found:
    if is_web(tree.root) and not pattern.has_globs:
        with ThreadPoolExecutor(THREADS) as pool:
            found = Found(tree, [file for file in pool.map(tree.stat, pattern.literals) if file])
    else:
        walk.enter = pattern.may_match_under
        found = _everything(tree, folder, walk)
    files = [file for file in found.files if pattern.matches(file.path)]
    present = {path for file in files for path in with_parents(file.path)}
    if absent := [path for path in pattern.literals if path not in present]:
        if is_web(location):  # Its root, with a query, is no address that the user would know.
            fault = f"{location} names {names.some(absent)}, which the server does not have"
        else:
            fault = f"{tree.root} has no {names.some(absent)}"
        raise SourceError(f"{fault}. Check the pattern's range.")
    return Found(tree, files, found.metadata, nearby=found.nearby)
