"""Which pictures of a folder a trainer would pair with a sidecar, and what those pictures are."""

import os
import posixpath
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from caption_assets.digests import file_sha256
from caption_assets.errors import RowError
from caption_assets.exports.naming import ignores_case
from caption_assets.media.image import prepare
from caption_assets.media.info import PictureInfo
from caption_assets.settings.pictures import PictureSettings
from caption_assets.settings.source import Media
from caption_assets.sources import names


class PictureFolder:
    """A folder of pictures and sidecars. Names are relative to it, and use `/`."""

    def __init__(self, path: Path, media: Media = "images") -> None:
        """`media` are the dataset's."""
        self.path, self._media = path, media
        self._fold_case = ignores_case(path)
        self._by_stem: dict[str, dict[str, list[str]]] = {}
        self._by_size: dict[str, dict[int, list[str]]] = {}
        self._by_hash: dict[tuple[str, int], dict[str, list[str]]] = {}
        self.sha256 = lru_cache(1024)(lambda name: file_sha256(self.path / name))

    def is_picture(self, name: str) -> bool:
        """Whether it would take a sidecar of its stem. A still always does. Among stills, a video
        does not count, since a phone keeps one beside each photo, under the photo's name."""
        return names.is_picture(name) or names.is_row(name, self._media)

    def is_still_among_clips(self, name: str) -> bool:
        return names.is_picture(name) and not names.is_row(name, self._media)

    def spelling(self, name: str) -> str:
        """The same for two names that this disk takes for one."""
        return unicodedata.normalize("NFC", name).casefold() if self._fold_case else name

    def beside(self, stem: str, key: str = "") -> list[str]:
        """The pictures of that stem, with any extension.

        Where `a.jpg` and `a.png` both exist, a stem is a picture's whole name. `key` names a file
        that is known to be a picture, whatever its extension says.
        """
        stems = self._stems(posixpath.dirname(stem))
        found = stems.get(self.spelling(stem), [])
        found = [name for name in found if self.is_picture(name) or name == key]
        if not found and self.is_picture(stem):
            siblings = stems.get(self.spelling(names.stem(stem)), [])
            found = [name for name in siblings if self.spelling(name) == self.spelling(stem)]
        return found

    def stems_of(self, picture: PictureInfo, near: str) -> list[str]:
        """The stems that pair with this picture and no other, in the subfolder of stem `near`."""
        folder = posixpath.dirname(near)
        if folder not in self._by_size:
            sizes = self._by_size[folder] = {}
            for name in filter(self.is_picture, self._files(folder)):
                with suppress(OSError):
                    sizes.setdefault((self.path / name).stat().st_size, []).append(name)
        if not (same_size := self._by_size[folder].get(picture.bytes)):
            return []
        if (folder, picture.bytes) not in self._by_hash:
            hashes = self._by_hash[folder, picture.bytes] = {}
            for name in same_size:
                if len(self.beside(stem := names.stem(name))) == 1:
                    hashes.setdefault(self.sha256(name), []).append(stem)
        return self._by_hash[folder, picture.bytes].get(picture.sha256, [])

    def _stems(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._by_stem:
            stems = self._by_stem[folder] = {}
            for name in self._files(folder):
                stems.setdefault(self.spelling(names.stem(name)), []).append(name)
        return self._by_stem[folder]

    def _files(self, folder: str) -> list[str]:
        with suppress(OSError), os.scandir(self.path / folder) as found:
            return sorted(posixpath.join(folder, entry.name) for entry in found if entry.is_file())
        return []


def differs(copy: Path, originals: list[bytes]) -> bool:
    """Whether a file is seen to be a version of none of these pictures. False if none is given."""
    from caption_assets.media.image.likeness import Likeness
    from caption_assets.media.video.decoders import poster

    def small(data: bytes) -> Likeness:
        return Likeness.of(prepare(data, PictureSettings(max_pixels=256 * 256)))

    with suppress(RowError, OSError):
        with copy.open("rb") as file:
            own = small(poster(file, None).data if names.is_video(copy.name) else file.read())
        others = list(map(small, originals))
        return bool(others) and not any(map(own.resembles, others))
    return False


def files_under(root: Path, but: str) -> Iterator[str]:
    """The names of the files that are not hidden. The folder `but` is left out."""
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(
            name
            for name in folders
            if not names.is_hidden(name) and os.path.join(folder, name) != but
        )
        inside = Path(folder).relative_to(root)
        yield from ((inside / name).as_posix() for name in sorted(files) if name[0] != ".")
