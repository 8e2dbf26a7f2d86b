"""A row as plain values, for the formats that are tables or JSON."""

import re
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import msgspec

from caption_assets.exports.rows import Item

PROVENANCE = (
    *("stage", "field", "model", "revision", "prompt", "endpoint", "fingerprint"),
    *("flags", "finish_reason", "prompt_tokens", "completion_tokens"),
)
_PATH = re.compile(r"[/\\~.]|[A-Za-z]:[/\\]")
_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff]*[=+\-@＝＋－＠]")
_ENDPOINT_FAULT = re.compile(r"(?P<reason>\w+: )?(?P<url>https?://\S+)", re.IGNORECASE)
"""How the `detail` of a row starts if a server failed it. A download's never starts with a URL."""


def nested(item: Item) -> dict[str, Any]:
    entry, record = item.entry, item.entry.record
    return {
        "job_id": entry.job_id,
        "key": record.key,
        "captions": item.captions,
        "outputs": entry.outputs,
        "metadata": msgspec.Raw(record.metadata),
        "status": record.status,
        "reason": record.reason,
        "detail": _without_endpoint(record.detail),
        "edited": entry.edit is not None,
        "flags": record.flags,
        "pictures": record.pictures,
        "provenance": [
            {name: getattr(output, name) for name in PROVENANCE}
            | {"model": without_folders(output.model)}
            | {"endpoint": "remote" if "://" in output.endpoint else output.endpoint}
            for output in record.outputs
            if not output.is_draft
        ],
    }


def without_folders(model: str) -> str:
    """A local model's path is nobody else's business, so only its last part is given."""
    return PureWindowsPath(model).name if _PATH.match(model) else model


def _without_endpoint(detail: str | None) -> str | None:
    """A server's own words may name its host again, so that goes too."""
    if not detail or not (found := _ENDPOINT_FAULT.match(detail)):
        return detail
    rest, address = detail[found.end() :], urlsplit(found["url"])
    if address.hostname:
        host = rf"(?:https?://)?(?<![\w.-])\[?{re.escape(address.hostname)}(?![\w-])\]?(?::\d+)?"
        rest = re.sub(rf"{host}(?:/[^\s)]*)?", "the endpoint", rest, flags=re.IGNORECASE)
    return f"{found['reason'] or ''}The endpoint{rest}"


def flat(item: Item) -> dict[str, Any]:
    """With the first caption and the first picture's facts as values of their own."""
    record = item.entry.record
    picture = record.pictures[0] if record.pictures else None
    return nested(item) | {
        "caption": item.line if item.captions else None,
        "metadata": record.metadata,
        **{name: getattr(picture, name, None) for name in ("width", "height", "sha256", "url")},
    }


def inert(value: Any) -> Any:
    """A cell of a CSV that no spreadsheet takes for a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write_lines(file: BinaryIO, values: Iterable[Any]) -> None:
    file.writelines(_encoded(value) + b"\n" for value in values)


def write_array(file: BinaryIO, values: Iterable[Any]) -> None:
    write_joined(file, b"[]", map(_encoded, values))


def write_joined(file: BinaryIO, brackets: bytes, members: Iterable[bytes]) -> None:
    file.write(brackets[:1])
    for number, member in enumerate(members):
        file.write((b",\n" if number else b"\n") + member)
    file.write(b"\n" + brackets[1:] + b"\n")


def _encoded(value: Any) -> bytes:
    data = msgspec.json.encode(value)
    # JSON allows these raw, but `str.splitlines` and JavaScript take them for line breaks.
    for character in "" if data.isascii() else "\x85\u2028\u2029":
        data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return data
