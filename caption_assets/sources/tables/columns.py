"""Which of a table's columns hold the pictures: the user's choice, or by type, content and name."""

import base64
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import msgspec

from caption_assets.errors import RowError, SourceError
from caption_assets.media.image import PICTURE_SUFFIXES, looks_like_picture
from caption_assets.sources import names as file_names
from caption_assets.sources.base import NoPictures
from caption_assets.sources.formats import Context, SourceFile, Survey
from caption_assets.sources.tables import videos
from caption_assets.sources.unread import VIDEOS_TOO

Role = Literal["bytes", "base64", "path", "url"]

SAMPLE_VALUES = 64
URL = re.compile(r"https?://", re.IGNORECASE)

_PICTURE_WORDS = {"image", "img", "picture", "pic", "photo", "jpg", "jpeg", "png", "webp"}
_URL_WORDS = {"url", "uri", "link", "src", "href"}
_PATH_WORDS = {"path", "file", "filename", "filepath"}
_FILLER_WORDS = {"name", "bytes", "data", "base", "b"}
_ASIDE_WORDS = {
    *("page", "webpage", "landing", "site", "website", "context", "license", "licence"),
    *("author", "profile", "user", "thumb", "thumbnail", "caption", "text", "alt", "title"),
}
_KEY_NAMES = ("key", "filename", "imagename", "uid")
_HASH_NAMES = ("sha256", "sha256hash", "imagesha256")


@dataclass(frozen=True)
class Column:
    """What is known of one column when the picture column is chosen."""

    name: str
    holds: Literal["pictures", "binary", "text", "other"]
    """By its declared type alone. A list counts as its items."""
    sample: Callable[[], list[Any]]
    """Some of its values that are not empty. It may cost a read, so it is called only at need."""
    in_metadata: bool = True


class Choice(msgspec.Struct, frozen=True):
    """What each column is for."""

    pictures: dict[str, Role]
    metadata: list[str]
    key: str | None
    sha256: str | None

    def survey(self, rows: int | None, index: str | None = None, **details: Any) -> Survey:
        # A list of pairs keeps its order in a manifest whose keys are sorted.
        stored = [list(pair) for pair in self.pictures.items()]
        details["choice"] = [stored, self.metadata, self.key, self.sha256]
        return Survey(rows, tuple(self.pictures), tuple(self.metadata), index, details)

    @classmethod
    def stored_in(cls, details: dict[str, Any]) -> "Choice":
        pictures, metadata, key, sha256 = details["choice"]
        return cls(dict(pictures), metadata, key, sha256)


def choose(
    context: Context, file: SourceFile, columns: Sequence[Column], *, empty: bool = False
) -> Choice:
    """Raises SourceError unless the choice is clear. An `empty` table has nothing to choose."""
    pictures = {} if empty else _named(context, file, columns) or _found(context, file, columns)
    if pictures and context.settings.media is None:
        _check_are_pictures(context, file, columns, pictures)
    metadata = [c.name for c in columns if c.in_metadata and pictures.get(c.name) != "base64"]
    others = [name for name in metadata if name not in pictures]
    sha256 = _first_named(_HASH_NAMES, others) if len(pictures) == 1 else None
    return Choice(pictures, metadata, _first_named(_KEY_NAMES, others), sha256)


def plain_name(name: str) -> str:
    """A column's name less its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


def names_pictures(name: str) -> bool:
    """Whether the name alone says that the column has pictures, as `image_url` does."""
    words = _words(name)
    known = _PICTURE_WORDS | _URL_WORDS | _PATH_WORDS
    return bool(words & known) and words <= known | _FILLER_WORDS


def names_videos(name: str) -> bool:
    words = _words(name)
    known = videos.WORDS | _URL_WORDS | _PATH_WORDS | _FILLER_WORDS
    return bool(words & videos.WORDS) and words <= known


def names_media(name: str) -> bool:
    return names_pictures(name) or names_videos(name)


def role_of_text(text: str, *, with_videos: bool = True) -> Role | None:
    text = text.strip()
    if URL.match(text):
        return "url"
    if with_videos and videos.is_video(text):
        return "base64" if text[:5].lower() == "data:" else "path"
    if text[:11].lower() == "data:image/":
        return "base64"
    if text.lower().endswith(tuple(PICTURE_SUFFIXES)):
        return "path"
    try:
        is_picture = len(text) > 64 and looks_like_picture(base64.b64decode(text[:64]))
    except ValueError:
        return None
    return "base64" if is_picture else None


def filled(cells: Iterable[Any]) -> list[Any]:
    """The values in some cells, with lists opened and blanks dropped."""
    values = (value for cell in cells for value in (cell if isinstance(cell, list) else [cell]))
    return [value for value in values if (value.strip() if isinstance(value, str) else value)]


def _named(context: Context, file: SourceFile, columns: Sequence[Column]) -> dict[str, Role]:
    pictures: dict[str, Role] = {}
    for name in context.settings.image_columns:
        column = _look_up(name, "--image-column", file, columns)
        is_text = column.holds == "text"
        pictures[column.name] = (_text_role(column) or "path") if is_text else "bytes"
    for name in context.settings.url_columns:
        column = _look_up(name, "--url-column", file, columns)
        if column.holds != "text" and any(map(_is_picture, column.sample())):
            raise SourceError(
                f"Column {column.name!r} of {file.path} holds pictures, not URLs. "
                f"Pass --image-column {_typed(column.name)}."
            )
        pictures[column.name] = "url"
    return pictures


def _look_up(name: str, flag: str, file: SourceFile, columns: Sequence[Column]) -> Column:
    matches = [c for c in columns if c.name == name] or [
        c for c in columns if c.name.strip().casefold() == name.strip().casefold()
    ]
    if len(matches) == 1 and matches[0].holds != "other":
        return matches[0]
    fault = f"has no column {name!r}"
    if len(matches) == 1:
        fault = f"has no pictures, URLs or file paths in column {name!r}"
    likely = _embedded(columns) or next(_text_candidates(columns), {})
    remedy = _flags(likely) or f"one of them to {flag}"
    raise SourceError(f"{file.path} {fault}. Its columns: {_listed(columns)}. Pass {remedy}.")


def _found(context: Context, file: SourceFile, columns: Sequence[Column]) -> dict[str, Role]:
    media, best = context.settings.media, {}
    if media in ("video", "all"):
        best = _best_videos(context, file, columns)
    # Videos need not be named as such: they can be GIFs, or URLs with no extension.
    others = [c for c in columns if not (media == "video" and _shows_stills(c))]
    best = best or _embedded(others) or _best_text(context, file, others)
    if not best:
        what = "videos, URLs or video" if media == "video" else "pictures, URLs or picture"
        has_videos = media != "video" and any(map(_holds_videos, columns))
        raise NoPictures(
            f"{file.path} has no column of {what} file paths. "
            f"Its columns: {_listed(columns)}. If one of them is, pass it to --image-column or "
            f"--url-column.{VIDEOS_TOO * has_videos}"
        )
    if len(best) > 1:
        raise SourceError(
            f"{file.path} has pictures in more than one column. Its columns: {_listed(columns)}. "
            f"Pass {_flags(best)}, or several of these to send the pictures together."
        )
    return best


def _check_are_pictures(
    context: Context, file: SourceFile, columns: Sequence[Column], chosen: dict[str, Role]
) -> None:
    """Any URLs pass for pictures. Where nothing says that they are, a table of videos is that."""
    own = [column for column in columns if column.name in chosen]
    if any(map(_shows_stills, own)):
        return
    is_named = context.settings.image_columns or context.settings.url_columns
    is_told = is_named or any(_words(name) & _PICTURE_WORDS for name in chosen)
    if column := next(filter(_holds_videos, own if is_told else columns), None):
        raise NoPictures(f"Column {column.name!r} of {file.path} holds videos.{VIDEOS_TOO}")


def _shows_stills(column: Column) -> bool:
    if column.holds == "binary" and not _words(column.name) & _PICTURE_WORDS:
        return any(_is_picture(one) and not videos.is_gif(one) for one in column.sample())
    if column.holds == "text":
        return videos.has_stills(column.sample())
    return column.holds != "other"


def _holds_videos(column: Column) -> bool:
    if column.holds not in ("binary", "text"):
        return False
    values = column.sample()
    if names_videos(column.name):
        return any(videos.is_video(v) or URL.match(videos.file_name(v)) for v in values)
    return bool(values) and 2 * sum(map(videos.is_video, values)) >= len(values)


def _best_videos(context: Context, file: SourceFile, columns: Sequence[Column]) -> dict[str, Role]:
    """As with pictures: bytes, then paths whose files are there, then URLs."""
    found = list(filter(_holds_videos, columns))
    if embedded := [column.name for column in found if column.holds == "binary"]:
        return dict.fromkeys(embedded, "bytes")
    found = [column for column in found if names_media(column.name)] or found
    roles = {c.name: role for c in found if (role := _text_role(c, with_videos=True))}
    urls = _only("url", roles)
    files = {name: role for name, role in roles.items() if name not in urls}
    return urls if urls and not _files_exist(context, file, found, files) else files


def _embedded(columns: Sequence[Column]) -> dict[str, Role]:
    def has_pictures(column: Column) -> bool:
        if column.holds != "binary":
            return column.holds == "pictures"
        return names_pictures(column.name) or any(map(_is_picture, column.sample()))

    return {column.name: "bytes" for column in columns if has_pictures(column)}


def _is_picture(value: Any) -> bool:
    if isinstance(value, dict):
        is_named_so = role_of_text(value.get("path") or "") and not videos.is_video(value)
        return _is_picture(value.get("bytes")) or bool(is_named_so)
    return isinstance(value, bytes) and looks_like_picture(value[:64])


def _best_text(context: Context, file: SourceFile, columns: Sequence[Column]) -> dict[str, Role]:
    """The best-named candidates. Paths beat URLs only if their files are really there."""
    ranked = _text_candidates(columns)
    best = next(ranked, {})
    if inline := _only("base64", best):
        return inline
    paths = _only("path", best)
    if not paths:
        return best
    urls = _only("url", best) or next(filter(None, (_only("url", rest) for rest in ranked)), {})
    return urls if urls and not _files_exist(context, file, columns, paths) else paths


def _text_candidates(columns: Sequence[Column]) -> Iterator[dict[str, Role]]:
    """Groups of equally well named columns, best first. Later ones are sampled only if asked."""
    texts = sorted((c for c in columns if c.holds == "text"), key=_name_rank)
    for _, group in groupby(texts, key=_name_rank):
        if roles := {column.name: role for column in group if (role := _text_role(column))}:
            yield roles


def _name_rank(column: Column) -> int:
    words = _words(column.name)
    if words & _ASIDE_WORDS:
        return 3
    if words & _PICTURE_WORDS:
        return 0
    return 1 if names_pictures(column.name) else 2


def _text_role(column: Column, *, with_videos: bool = False) -> Role | None:
    texts = (value for value in column.sample() if isinstance(value, str))
    roles = [role_of_text(text, with_videos=with_videos) for text in texts]
    known = [role for role in roles if role]
    well_named = (names_media if with_videos else names_pictures)(column.name)
    if known and (well_named or 2 * len(known) >= len(roles)):
        return max(known, key=known.count)
    if well_named and not roles and _words(column.name) & _URL_WORDS:
        return "url"
    return None


def _files_exist(
    context: Context, file: SourceFile, columns: Sequence[Column], names: Container[str]
) -> bool:
    """Whether any of the first few paths in the columns of these names leads to a file."""
    for cell in (cell for c in columns if c.name in names for cell in c.sample()[:3]):
        with suppress(RowError):
            if file_names.is_video(path := str(cell).strip()):
                next(context.tree.clip(file, path).pieces(), None)
            else:
                context.tree.picture(file, path).load()
            return True
    return False


def _only(role: Role, roles: dict[str, Role]) -> dict[str, Role]:
    return {name: role for name in roles if roles[name] == role}


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=image)|(?<=img))(?![sS]\b)", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", spaced)
    return {word if word == "bytes" else word.removesuffix("s") for word in words} - {""}


def _first_named(wanted: Sequence[str], names: Sequence[str]) -> str | None:
    return next((name for want in wanted for name in names if plain_name(name) == want), None)


def _listed(columns: Sequence[Column]) -> str:
    return ", ".join(
        f"{c.name} (binary)" if c.holds in ("pictures", "binary") else c.name for c in columns
    )


def _flags(roles: dict[str, Role]) -> str:
    return " or ".join(
        f"--{'url' if role == 'url' else 'image'}-column {_typed(name)}"
        for name, role in roles.items()
    )


def _typed(name: str) -> str:
    return name if re.fullmatch(r"[\w.+-]+", name) else f'"{name}"'
