"""What a change to many captions would do, worked out without storing anything."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from caption_assets.digests import digest
from caption_assets.store.edits import laid_over
from caption_assets.store.records import content_hash
from caption_assets.store.table import Entry

_EXAMPLES = 20


class ExampleChange(NamedTuple):
    key: str
    before: str
    after: str


@dataclass
class Preview:
    """It is `partial` if it stopped before the last row."""

    looked_at: int = 0
    changed: int = 0
    examples: list[ExampleChange] = field(default_factory=list)
    partial: bool = False
    note: str = ""
    """A sentence on rows that the counts leave out, or nothing."""
    fingerprint: str = digest()
    """Equal for two previews only if they change the same pictures' texts in the same way."""


def previewed(
    rows: Iterable[Entry], outcome: Callable[[Entry], Mapping[int, str]], most: int | None
) -> Preview:
    """`outcome` gives a row's captions after the change, by position."""
    found = Preview()
    for entry in rows:
        if found.looked_at == most:
            found.partial = True
            break
        found.looked_at += 1
        before, after = laid_over(entry.edit, entry.model_captions), outcome(entry)
        if changes := [
            (before.get(at, ""), new) for at, new in after.items() if new != before.get(at)
        ]:
            found.changed += 1
            content = content_hash(entry.record.pictures)
            found.fingerprint = digest(found.fingerprint, content, changes)
            if len(found.examples) < _EXAMPLES:
                found.examples.append(ExampleChange(entry.record.key, *changes[0]))
    return found
