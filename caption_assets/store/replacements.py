"""Rules that put one phrase for another in what models wrote. No stored caption is changed.

Like edits, they are a series of immutable files, and stand outside every recipe and revision.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec

from caption_assets.digests import digest
from caption_assets.errors import StoreError
from caption_assets.steps.column_types import TEXT
from caption_assets.steps.text import UNSPACED
from caption_assets.store import series
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa

_FOLDER = "edits/replacements"
_LETTER = rf"[^\W{UNSPACED}]"
_GAP = "\0"
"""Stands where a phrase was removed. No stored caption holds this character."""


class _Change(msgspec.Struct):
    """One file of the series."""

    old: str
    new: str | None
    """None withdraws the rule."""


@dataclass(frozen=True)
class Replacements:
    """A dataset's rules, and the stages that they apply to. JSON is left as it is."""

    rules: Mapping[str, str] = field(default_factory=dict)
    stages: Collection[str] = ()
    covers_captions: bool = False

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Replacements":
        if not (rules := load_replacements(snapshot.dataset.storage)):
            return cls()
        caption = snapshot.recipe.caption_stage
        stages = {one.name for one in (*snapshot.recipe.chat_stages, caption) if one.schema == TEXT}
        return cls(rules, stages, caption.name in stages)

    def apply(self, text: str) -> str:
        """Each rule works on what the earlier ones left. None of them empties a caption."""
        for old, new in self.rules.items():
            text = substituted(phrase_pattern(old), new, text)
        return text

    def apply_to_all(self, texts: "pa.Array") -> "pa.Array":
        """The same for a column. Only the texts that may hold a phrase are looked at singly."""
        import pyarrow as pa
        import pyarrow.compute as pc

        words = "|".join(any_case(max(old.split(), key=len)) for old in self.rules)
        may_change = pc.match_substring_regex(texts, words)
        changed = pa.array(map(self.apply, texts.filter(may_change).to_pylist()), pa.string())
        return pc.replace_with_mask(texts, may_change, changed)


def substituted(pattern: re.Pattern[str], new: str, text: str, *, groups: bool = False) -> str:
    """With `new` for each match, unless that leaves no word. With `groups`, it may name groups."""
    replaced = pattern.sub(lambda m: (m.expand(new) if groups else new) or (m[0] and _GAP), text)
    if replaced == text:
        return text
    replaced = _closed_up(replaced) if _GAP in replaced else replaced
    return replaced if any(map(str.isalnum, replaced)) else text


def any_case(text: str) -> str:
    """A pattern for Arrow that finds the text in any letter case, with accents joined or apart."""

    def spelt(letters: str) -> str:
        return "".join(rf"\x{{{ord(letter):x}}}" for letter in letters)

    def either(letter: str) -> str:
        forms = {letter, unicodedata.normalize("NFD", letter)}
        forms |= set("iİı") if letter in "iIİı" else set()  # Python takes these for one letter.
        return f"(?:{'|'.join(map(spelt, sorted(forms)))})"

    return f"(?i:{''.join(map(either, text))})"


@lru_cache(maxsize=1024)
def phrase_pattern(phrase: str) -> re.Pattern[str]:
    """Finds the phrase as whole words, in any letter case and with any spacing."""
    before = f"(?<!{_LETTER})" if re.match(_LETTER, phrase[0]) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, phrase[-1]) else ""
    return re.compile(before + r"\s+".join(map(re.escape, phrase.split())) + after, re.IGNORECASE)


def load_replacements(storage: Storage) -> dict[str, str]:
    """The new phrase for each old one, in the order in which the rules were made."""
    rules: dict[str, _Change] = {}
    for number in series.numbers(storage, _FOLDER):
        path = series.path(_FOLDER, number)
        try:
            change = msgspec.json.decode(storage.read(path), type=_Change)
        except msgspec.DecodeError as error:
            raise StoreError(
                f"{storage.root}/{path} is damaged ({error}). It holds a rule of "
                "`replace`: delete it, and give that rule again."
            ) from error
        rules[change.old.lower()] = change
        if change.new is None:
            del rules[change.old.lower()]
    return {rule.old: rule.new or "" for rule in rules.values()}


def replacements_version(storage: Storage) -> str:
    """Changes with the rules, and with their order."""
    return digest(list(load_replacements(storage).items()))


def save_replacement(storage: Storage, old: str, new: str | None) -> None:
    """Make or change the rule for `old`, or with None withdraw it."""
    series.append(storage, _FOLDER, msgspec.json.encode(_Change(old, new)))


def _closed_up(text: str) -> str:
    """Without the gaps, or the commas and spaces that would be left over beside them."""
    text = re.sub(rf"{_GAP}(?:[ ,]*{_GAP})+", _GAP, text)
    text = re.sub(rf"(?m)(^|[.!?] +){_GAP}[ ,.]*", r"\1", text)
    text = re.sub(rf"(?m)[ ,]*{_GAP} *(?=[,.;:!?]|$)", "", text)
    return re.sub(rf"(?<= ){_GAP} ", "", text).replace(_GAP, "").strip()
