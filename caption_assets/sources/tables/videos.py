"""Which of a table's cells and columns hold videos."""

import re
from collections.abc import Sequence
from typing import Any

from caption_assets.media.video import HEAD_BYTES, looks_like_video
from caption_assets.sources import names

WORDS = frozenset({"video", "clip", "movie", "mp", "webm"})
"""In a column's name. Digits are left out of its words, so `mp4` is `mp`."""
_QUERY = re.compile(r"[?#].*")


def file_name(value: Any) -> str:
    """The path or URL in a cell, less any query. It is empty for a cell of bytes."""
    text = value.get("path") if isinstance(value, dict) else value
    text = text.strip() if isinstance(text, str) else ""
    return _QUERY.sub("", text) if "://" in text else text


def is_video(value: Any) -> bool:
    """By its first bytes, or else by its name."""
    data = value.get("bytes") if isinstance(value, dict) else value
    if isinstance(data, bytes) and not data.startswith((b"http:", b"https:")):
        return looks_like_video(data[:HEAD_BYTES])
    return names.is_video(file_name(value)) or file_name(value)[:11].lower() == "data:video/"


def is_gif(value: Any) -> bool:
    data = value.get("bytes") if isinstance(value, dict) else value
    return (isinstance(data, bytes) and data[:4] == b"GIF8") or file_name(value).endswith(".gif")


def has_stills(values: Sequence[Any]) -> bool:
    """Whether any is named as a picture that cannot be a clip."""
    files = map(file_name, values)
    return any(names.is_picture(file) and not names.is_row(file, "video") for file in files)
