"""What a file's name says about it."""

import re

from caption_assets.media.image import PICTURE_SUFFIXES
from caption_assets.media.video import VIDEO_SUFFIXES
from caption_assets.settings.source import Media

SIDECAR_SUFFIXES = (".txt", ".caption")
METADATA = frozenset(f"metadata.{kind}" for kind in ("jsonl", "csv", "tsv", "parquet"))
_SYSTEM = frozenset(
    {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
_PAPERWORK = re.compile(r"(readme|licen[cs]e|notice|copying|changelog|requirements)\b", re.I)
_BOOKKEEPING = re.compile(
    r"(.*[_.-])?(stats|state|config|index|info|infos|dataset_dict|croissant)\.json|~\$.*", re.I
)
_DIGITS = re.compile(r"([0-9]+)")


def suffix(path: str) -> str:
    return path[len(stem(path)) :].lower()


def stem(path: str) -> str:
    """The whole path, less its last extension. Quicker than splitext, over a million files."""
    rest, dot, ending = path.rpartition(".")
    return rest if dot and "/" not in ending else path


def is_picture(path: str) -> bool:
    return suffix(path) in PICTURE_SUFFIXES


def is_video(path: str) -> bool:
    return suffix(path) in VIDEO_SUFFIXES


def is_row(path: str, media: Media | None) -> bool:
    """Whether a file of this name can be a row of a source that is read for these media."""
    if media == "video":
        return is_video(path) or suffix(path) == ".gif"
    return is_picture(path) or (media == "all" and is_video(path))


def is_clip(path: str, media: Media | None) -> bool:
    """Whether a file that is a row is a clip. Among pictures, a GIF stays one."""
    return media == "video" or (media == "all" and is_video(path))


def is_mask(path: str) -> bool:
    """OneTrainer keeps these beside the picture that they belong to."""
    return stem(path).lower().endswith(("-masklabel", "-condlabel"))


def is_metadata(path: str) -> bool:
    return path.rpartition("/")[2].lower() in METADATA


def is_paperwork(path: str) -> bool:
    return bool(_PAPERWORK.match(path.rpartition("/")[2]))


def is_bookkeeping(path: str) -> bool:
    """What tools write about a dataset, and Excel's lock files. Neither holds rows."""
    return bool(_BOOKKEEPING.fullmatch(path.rpartition("/")[2]))


def is_hidden(path: str) -> bool:
    return "/." in f"/{path}" or not _SYSTEM.isdisjoint(path.split("/"))


def natural(path: str) -> tuple[str, str]:
    """A sort key that puts 2 before 10, and keeps a folder's files together."""
    padded = _DIGITS.sub(lambda digits: digits[0].zfill(20), path.casefold())
    return padded.replace("/", "\0"), path


def as_text(name: str) -> tuple[str, bytes | None]:
    """A name from the system or a tar as valid text, and its own bytes if that took escapes."""
    if name.isascii():
        return name, None
    raw = name.encode(errors="surrogateescape")
    text = raw.decode(errors="backslashreplace")
    return text, None if text == name else raw


def some(names: list[str], limit: int = 3) -> str:
    """The first few, for a message."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
