"""The line that tells a user which of a source's files are not read."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from caption_assets.settings.source import Media
from caption_assets.sources import names
from caption_assets.sources.base import Shard

_READ_ONLY_OUTSIDE = frozenset({".tar", ".tgz", ".zip", ".parquet", ".arrow"})
_OTHER_ARCHIVES = frozenset({".7z", ".rar", ".z01", ".001", ".cbr", ".cbz", ".iso", ".dmg"})
_MOST_EXTENSIONS = 12
VIDEOS_TOO = " To caption the videos too, pass --media all."


def extension(path: str) -> str:
    """In lower case. `a.tar.gz` counts as a `.tar`."""
    inner = names.suffix(names.stem(path))
    return inner if inner == ".tar" else names.as_text(names.suffix(path))[0]


def count(paths: Iterable[str]) -> dict[str, int]:
    return dict(Counter(map(extension, paths)))


def in_words(counts: Mapping[str, int]) -> str:
    """Such as "3 .mp4, 1 .psd"."""
    common = Counter(counts).most_common()
    words = [f"{n:,} {ending or 'with no extension'}" for ending, n in common[:_MOST_EXTENSIONS]]
    rest = sum(n for _, n in common[_MOST_EXTENSIONS:])
    return ", ".join(words) + (f", {rest:,} others" if rest else "")


def remedy(outside: Collection[str] = (), inside: Collection[str] = ()) -> str:
    """What to do about the archives among these extensions. `inside` are those of members."""
    words = ""
    if foreign := sorted(_OTHER_ARCHIVES.intersection(outside)):
        words += f" Only tars and zips are read in place. Unpack the {' and '.join(foreign)} files."
    if (_READ_ONLY_OUTSIDE | _OTHER_ARCHIVES).intersection(inside):
        words += " No archive or table is read inside an archive. Unpack the outer one."
    return words


def describe(paths: Sequence[str], shards: Iterable[Shard], bins: Collection[str] = ()) -> str:
    """Empty if all is read but paperwork, such as a README. An archive counts its own members."""
    inside: Counter[str] = Counter()
    for shard in shards:
        inside.update(shard.details.get("unread", {}))
    notable = [path for path in paths if not is_paperwork(path)]
    if not (notable or inside or bins):
        return ""
    outside, parts = count(paths), []
    if paths:
        parts.append(f"{in_words(outside)} ({names.some(notable or list(paths))})")
    if inside:
        parts.append(f"{in_words(inside)} inside archives")
    if bins:
        parts.append(f"everything in {names.some(sorted(bins))}")
    return f"Not read: {'; '.join(parts)}.{remedy(outside, inside)}"


def inside_archives(shards: Iterable[Shard]) -> list[str]:
    """The extensions of the members that are not read."""
    return [ending for shard in shards for ending in shard.details.get("unread", ())]


def other_media(paths: Collection[str], media: Media | None) -> str:
    """How to take in the pictures or the videos among these, which are not read."""
    if media == "video" and any(map(names.is_picture, paths)):
        return " To caption the pictures too, pass --media all."
    return VIDEOS_TOO if media in (None, "images") and any(map(names.is_video, paths)) else ""


def is_paperwork(path: str) -> bool:
    return names.is_paperwork(path) or names.is_bookkeeping(path) or path.endswith("_SUCCESS")
