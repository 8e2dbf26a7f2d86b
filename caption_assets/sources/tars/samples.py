"""How a tar's members form samples, and the index that says where they are."""

import zlib
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from caption_assets.sources import clutter, names
from caption_assets.sources.folders import sidecars

MAX_TEXT_BYTES = 16 << 20


class Member(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One file in a tar. Its suffix is all that follows its sample's key."""

    suffix: str
    offset: int
    size: int
    """Negative for a link that leads out of the archive."""
    kind: Literal["picture", "text", "other"]
    data: bytes | None = None
    """Text that a reader could otherwise reach only by decompressing the archive again."""


class Sample(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One row of a tar."""

    key: bytes
    pictures: list[Member]
    texts: list[Member]
    problem: tuple[str, str] | None = None


Group = tuple[str, list[Member]]


def pack(samples: list[Sample]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(samples))


def unpack(data: bytes) -> list[Sample]:
    return msgspec.msgpack.decode(zlib.decompress(data), type=list[Sample])


def split_name(path: str) -> tuple[str, str]:
    """A key ends at the first dot of the base name."""
    folder, slash, name = path.rpartition("/")
    key, _, suffix = name.partition(".")
    return folder + slash + key, suffix


def group(members: list[tuple[str, Member]], columns: Sequence[str]) -> list[Group]:
    """By key. A tar made from a folder can hold a sample's members far apart."""
    groups: list[Group] = []
    latest: dict[str, dict[str, Member]] = {}
    bundles = []
    for key, member in members:
        if key not in latest or member.suffix in latest[key]:
            latest[key] = {}
            bundles.append((key, latest[key]))
        latest[key][member.suffix] = member
    for key, bundle in bundles:
        own = list(bundle.values())
        groups += [(key, own)] if columns else _dotted_names(key, own)
    return groups


def _dotted_names(key: str, members: list[Member]) -> list[Group]:
    """Takes cat.1.jpg and cat.2.jpg as two samples, but leaves a.left.png with a.right.png.

    The middle of a name belongs to the key if it has a digit in it or a sidecar of its own, and
    no member is left over to be shared.
    """
    parts: dict[str, list[Member]] = {}
    for member in members:
        middle, _, last = member.suffix.rpartition(".")
        parts.setdefault(middle, []).append(replace(member, suffix=last))
    for middle, own in parts.items():
        if not any(member.kind == "picture" for member in own):
            return [(key, members)]
        if middle and len(own) == 1 and not any(map(str.isdigit, middle)):
            return [(key, members)]
    return [(f"{key}.{middle}" if middle else key, own) for middle, own in parts.items()]


def make_samples(groups: list[Group], columns: Sequence[str]) -> list[Sample]:
    """A group with no picture is a failed row if it looks like the rest, and otherwise no row."""
    usual = {m.suffix for _, members in groups if pictures_in(members) for m in members}
    placed = []
    for key, members in groups:
        pictures = pictures_in(members)
        if pictures or (not names.is_paperwork(key) and any(m.suffix in usual for m in members)):
            sample = _sample(key, members, columns)
            first = (sample.pictures if columns else []) or pictures or members
            placed.append((min(member.offset for member in first), sample))
    return [sample for _, sample in sorted(placed, key=lambda pair: pair[0])]


def pictures_in(members: list[Member]) -> list[Member]:
    return [member for member in members if member.kind == "picture"]


def candidates_in(members: list[Member]) -> list[Member]:
    """The sample's pictures, less a mask, a RAW file or a poster that comes with another."""
    pictures = pictures_in(members)
    pictures = [m for m in pictures if names.is_video(f".{m.suffix}")] or pictures
    return [m for m in pictures if not clutter.is_companion(f".{m.suffix}")] or pictures


def named(members: list[Member], column: str) -> list[Member]:
    """`left.png` names one member, and `left` names it in any format."""
    wanted = column.strip().lstrip(".").lower()
    exact = [member for member in members if member.suffix.lower() == wanted]
    return exact or [m for m in pictures_in(members) if names.stem(m.suffix).lower() == wanted]


def _sample(key: str, members: list[Member], columns: Sequence[str]) -> Sample:
    texts = [member for member in members if member.kind == "text"]
    sample = Sample(key.encode(errors="surrogateescape"), [], texts)
    choices = [(column, named(members, column)) for column in columns]
    for column, matches in choices or [("picture", candidates_in(members))]:
        if len(matches) > 1:
            listed = names.as_text(", ".join(member.suffix for member in matches))[0]
            sample.problem = ("several_pictures", f"choose among {listed} with --image-column")
        elif not matches or matches[0].size < 0:
            sample.problem = ("no_picture", f"the sample has no {column} in the archive")
        else:
            sample.pictures.append(matches[0])
    return sample


def metadata(texts: Sequence[tuple[Member, bytes]]) -> tuple[dict[str, Any], list[str]]:
    """The fields of the sample's JSON, then its text members by suffix; and the row's flags."""
    fields: dict[str, Any] = {}
    own: dict[str, Any] = {}
    flags = []
    for member, data in texts:
        suffix = names.as_text(member.suffix)[0].lower()
        value: Any
        value, its_flags = sidecars.decode(data)
        flags += its_flags
        if suffix.rpartition(".")[2] == "json":
            try:
                value = sidecars.parse_json(value)
            except (ValueError, RecursionError):
                flags.append(sidecars.NOT_JSON)
        if suffix == "json" and isinstance(value, dict):
            fields = value
        else:
            own[suffix] = value
    return fields | own, list(dict.fromkeys(flags))
