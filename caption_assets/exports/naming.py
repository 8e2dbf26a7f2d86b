"""File names for rows: inside the target whatever the key says, and never the same for two rows."""

import os
import posixpath
import re
import sys
import tempfile
import unicodedata
from array import array
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

import numpy as np
import xxhash

from caption_assets.digests import digest
from caption_assets.exports.notes import Notes
from caption_assets.exports.rows import Item
from caption_assets.media.image.signatures import format_of
from caption_assets.sources import folders, names
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import Entry, column_by_chunk

_NOT_ON_WINDOWS = re.compile(
    r'[\x00-\x1f<>:"\\|?*]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))', re.IGNORECASE
)
_MOST_BYTES = 255
_ROOM_FOR_ENDINGS = 60
_SUFFIXES = {"JPEG": ".jpg", "HEIF": ".heic"}


class Names:
    """Gives each row its file name. Clashes are settled over all rows, so a filter changes none.

    `portable` names suit every system, and are for exports that bring their own pictures. Other
    names stay as the key spells them, since they must match pictures that are already there.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        folder: Path,
        *,
        portable: bool = True,
        respell: Callable[[str], str] = str,
        more_keys: Iterable[str] = (),
    ) -> None:
        self._portable = portable
        self._respell = respell
        self._loose, self._media = is_loose(snapshot), snapshot.manifest.listing.media
        self._fold_case = portable or ignores_case(folder)
        stems, wholes = array("Q"), array("Q")
        recorded = (key for keys in column_by_chunk(snapshot, "key") for key in keys.to_pylist())
        for key in chain(recorded, more_keys):
            stem, whole = self._candidates(key)
            stems.append(self._hash(stem))
            if whole != stem:
                wholes.append(self._hash(whole))
        self._contested_stems = _repeated(stems)
        self._contested_wholes = _repeated(stems + wholes)

    def stem(self, entry: Entry, notes: Notes | None = None) -> str:
        """The key less its extension. Of `a.jpg` and `a.png`, neither is `a`: a trainer would give
        that caption to both."""
        record = entry.record
        stem, whole = self._candidates(record.key)
        contested = self._hash(stem) in self._contested_stems
        repeated = self._hash(whole) in self._contested_wholes
        if record.raw_key and not self._portable and sys.platform == "linux":
            stem, whole = self._candidates(os.fsdecode(record.raw_key))
        if not contested:
            return stem
        if repeated:
            whole = self._respell(f"{stem}~{entry.chunk.place.name}-{record.row}")
        if notes:
            remedy = "" if self._portable else "; rename the pictures for a trainer to pair them"
            remark = f"Rows that want the same name each got a longer one{remedy}"
            notes.add(remark, f"{record.key} as {whole}")
        return whole

    def _candidates(self, key: str) -> tuple[str, str]:
        stem, suffix = posixpath.splitext(key)
        # A tar's key has no extension, though it may have a dot.
        if not (self._loose or names.is_row(key, self._media)):
            stem, suffix = key, ""
        if not (self._portable or self._loose):
            stem = stem.replace("\\", "/")
        stem = "/".join(self._part(part) for part in stem.split("/") if part not in ("", "."))
        stem = stem or "_"
        return self._respell(stem), self._respell(stem + (suffix and self._part(f"x{suffix}")[1:]))

    def _part(self, part: str) -> str:
        part = "_" if part == ".." else part.replace("\0", "_")
        if self._portable or os.name == "nt":
            part = _NOT_ON_WINDOWS.sub("_", part)
        if self._portable and part.startswith("."):
            part = f"_{part[1:]}"
        # A loose picture's own name is known to fit.
        most = _MOST_BYTES - (0 if self._loose and not self._portable else _ROOM_FOR_ENDINGS)
        if len(encoded := os.fsencode(part)) > most:
            return f"{encoded[:150].decode(errors='ignore')}-{digest(part, length=8)}"
        return part

    def _hash(self, name: str) -> int:
        if self._fold_case:
            name = unicodedata.normalize("NFC", name).casefold()
        return xxhash.xxh3_64_intdigest(os.fsencode(name))


def picture_names(stem: str, item: Item) -> list[str]:
    """A file for each picture of the row. The first keeps the key's extension, if it has one."""
    if item.clip:
        return [stem + item.clip.suffix]
    own = posixpath.splitext(item.key)[1] if names.is_picture(item.key) else ""
    first, *others = item.pictures
    return [
        stem + (own or suffix_of(first)),
        *(f"{stem}~{number}{suffix_of(data)}" for number, data in enumerate(others, 2)),
    ]


def suffix_of(picture: bytes) -> str:
    format = format_of(picture[:64]) or "bin"
    return _SUFFIXES.get(format, f".{format.lower()}")


def is_loose(snapshot: Snapshot) -> bool:
    """Whether keys are the paths of picture files, from the source's root."""
    return all(shard.kind == folders.KIND for shard in snapshot.shards)


def nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def ignores_case(folder: Path) -> bool:
    try:
        with tempfile.NamedTemporaryFile(prefix=".case", dir=nearest_folder(folder)) as probe:
            path = Path(probe.name)
            return path.with_name(path.name.upper()).exists()
    except OSError:
        return sys.platform != "linux"


def _repeated(hashes: "array[int]") -> set[int]:
    ordered = np.sort(np.asarray(hashes))
    return set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())
