"""Edits that belong to no row, because their picture has been replaced, removed or filtered out."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from caption_assets.settings.skipping import SKIP_REASONS
from caption_assets.store.edits import EditState
from caption_assets.store.records import content_hashes
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.table import ResultsTable


class LostEdit(NamedTuple):
    """A person's caption for a picture that no row has now."""

    key: str
    """The key that its row had, or empty if that is not known."""
    content: str
    caption: str


def lost_edits(snapshot: Snapshot, edits: EditState) -> list[LostEdit]:
    lost = edits.captions.keys() - edits.passed_on
    for chunk in ResultsTable(snapshot, edits.captions).chunks() if lost else ():
        is_skipped = pc.is_in(chunk.records["reason"], pa.array(SKIP_REASONS))
        lost.difference_update(
            content_hashes(chunk.records["pictures"].filter(pc.invert(is_skipped)))
        )
    return sorted(LostEdit(edits.keys.get(c, ""), c, edits.captions[c]) for c in lost)
