"""Pictures that lie among a source's own and are not rows, such as deleted ones and masks."""

from collections.abc import Collection

from caption_assets.media.image.signatures import RAW_SUFFIXES
from caption_assets.settings.source import Media
from caption_assets.sources import names

# "trash" and "recycled" are not here, because datasets have classes by those names.
_BINS = frozenset(
    {"#recycle", "@recycle", "$recycle.bin", "recycler", "network trash folder"}
    | {"#snapshot", "~snapshot", "@recently-snapshot", "@__thumb", "@transcode", "@thumbnail"}
)
_TRAINER_FOLDERS = frozenset({"_controls", "_latent_cache", "_t_e_cache", "_clip_vision_cache"})


def is_bin(folder_name: str) -> bool:
    """Whether a system or a NAS keeps deleted files, snapshots or thumbnails in such a folder."""
    return folder_name.lower() in _BINS


def is_in_bin(path: str) -> bool:
    return "/" in path and not _BINS.isdisjoint(path.lower().split("/")[:-1])


def is_in_trainer_folder(path: str, columns: Collection[str]) -> bool:
    """Whether ai-toolkit made the file. A folder that `columns` name was asked for."""
    if "_" not in path:
        return False
    folders = _TRAINER_FOLDERS.intersection(path.split("/")[:-1])
    return bool(folders) and folders.isdisjoint(column.strip("/") for column in columns)


def is_raw(path: str) -> bool:
    return names.suffix(path) in RAW_SUFFIXES


def can_be_row(path: str, media: Media | None) -> bool:
    return names.is_row(path, media) or (media != "video" and is_raw(path))


def is_companion(path: str) -> bool:
    """Whether a file by this name gives way to a picture that has the same stem."""
    lower = path.lower()
    return is_raw(lower) or lower.endswith(".mask") or names.stem(lower).endswith(".mask")


def find(paths: Collection[str], columns: Collection[str]) -> set[str]:
    """The paths that are not rows. The RAW file of a RAW+JPEG pair is one of them."""
    found = {
        path
        for path in paths
        if names.is_mask(path) or is_in_bin(path) or is_in_trainer_folder(path, columns)
    }
    if companions := set(filter(is_companion, paths)):
        pictures = [path.lower() for path in paths if names.is_picture(path)]
        owners = {*pictures, *(names.stem(path) for path in pictures if not is_companion(path))}
        for path in companions:
            stem = names.stem(path.lower())
            if stem.removesuffix(".mask") in owners:
                found.add(path)
    return found
