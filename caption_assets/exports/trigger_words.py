"""Takes earlier exports' trigger words out of a person's captions, to make room for new ones."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from caption_assets.exports.ledger import target_ids
from caption_assets.exports.shaping import (
    bare_affix,
    mentions,
    with_prefix_replaced,
    without_affixes,
)
from caption_assets.settings.exports import ExportSettings
from caption_assets.store.records import Record
from caption_assets.store.sidecars import Affixes, mark
from caption_assets.store.snapshot import Snapshot


class EarlierTriggerWords:
    """One row's trigger word can be a plain word of another's, such as a second character's name.

    So a word counts only for the rows that an export gave it to, or would have. It is taken from
    inside a caption only when that export went to the same folder as this one.
    """

    def __init__(self, snapshot: Snapshot, settings: ExportSettings) -> None:
        self._dataset = snapshot.dataset
        self._settings = settings

    def replaced(self, record: Record, edit: str) -> str:
        """The edit, ready for this export's prefix and suffix."""
        text, prefix = self.taken_off(record, edit), self._settings.prefix
        if prefix.strip():
            here = self._of_all_rows_here | self._of_row(record, self._targets)
            for earlier in (*self._other_prefixes(here), prefix):
                text = with_prefix_replaced(text, earlier, prefix)
        return text

    def taken_off(self, record: Record, edit: str) -> str:
        """Without those that stand exactly as an export would have put them."""
        affixes = sorted(self._of_all_rows | self._of_row(record))
        bare = (without_affixes(edit, *one) for one in affixes)
        return min(filter(None, bare), key=len, default=edit)

    def found_in(self, record: Record, text: str) -> Iterator[str]:
        prefixes = self._other_prefixes(self._of_all_rows | self._of_row(record))
        return (bare_affix(one) for one in prefixes if mentions(text, one))

    def _other_prefixes(self, affixes: set[Affixes]) -> list[str]:
        """Longest first, and less any that is part of this export's."""
        used = {prefix for prefix, _ in affixes if prefix.strip()}
        others = (one for one in used if not mentions(self._settings.prefix, one))
        return sorted(others, key=lambda one: (-len(one), one))

    def _of_row(self, record: Record, targets: list[str] | None = None) -> set[Affixes]:
        picture = mark(record.pictures[0].sha256) if record.pictures else 0
        return self._dataset.sidecars.affixes_of(mark(record.key), picture, targets)

    @cached_property
    def _of_all_rows(self) -> set[Affixes]:
        return self._dataset.sidecars.affixes(unfiltered=True)

    @cached_property
    def _of_all_rows_here(self) -> set[Affixes]:
        return self._dataset.sidecars.affixes(self._targets, unfiltered=True)

    @cached_property
    def _targets(self) -> list[str]:
        store = self._dataset.store
        return target_ids(store, Path(self._settings.target(store.location)))
