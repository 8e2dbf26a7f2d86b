"""Stops a `recaption` recipe whose source has no text at all, before any model is asked."""

from contextlib import closing

from caption_assets.errors import UsageError
from caption_assets.intake.reading import open_rows
from caption_assets.steps.chat.stage import ChatStage
from caption_assets.steps.templates import as_text
from caption_assets.store.snapshot import Snapshot


def require_text_to_recaption(snapshot: Snapshot) -> None:
    """Reads rows, without their pictures, as far as the first that has text."""
    recipe = snapshot.recipe
    columns = {s.recaptioned_column for s in recipe.stages if isinstance(s, ChatStage)}
    for column in sorted(recipe.columns.intersection(columns)):
        is_settled = snapshot.results.shard_ids() or snapshot.uncounted()
        if not (is_settled or _has_text(snapshot, column)):
            others = [name for name in snapshot.manifest.listing.columns if name != column]
            choose = f", or --preset recaption:COLUMN with one of: {', '.join(others)}"
            raise UsageError(
                f"The preset recaption rewrites the text in '{column}', but no row has any. "
                f"Pass --preset short{choose if others else ''}."
            )


def _has_text(snapshot: Snapshot, column: str) -> bool:
    for shard in snapshot.shards:
        with closing(open_rows(snapshot, shard)) as reader:
            for chunk in snapshot.chunks([shard]):
                rows = reader.read(chunk.wanted().tolist(), pictures=False)
                if any(as_text(row.metadata.get(column)).strip() for row in rows):
                    return True
    return False
