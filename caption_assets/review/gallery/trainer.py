"""What a trainer will read of a row: the text that an export would write, and its length."""

import re
from functools import cache
from typing import Any

from caption_assets.errors import UsageError
from caption_assets.exports.rows import ExportRows
from caption_assets.review.current import Current
from caption_assets.review.gallery.search import Shaping
from caption_assets.settings.exports import ExportSettings
from caption_assets.steps.text import clip_tokens, count_words
from caption_assets.store.table import Entry


class ExportPreview:
    """Shapes rows with the exports' own code. A mistake in the settings only sets `problem`."""

    def __init__(self, now: Current, shaping: Shaping) -> None:
        in_source = ExportSettings(to=now.snapshot.manifest.listing.root)
        saved = now.snapshot.settings.exports.get(shaping.export) or in_source
        template = shaping.template if shaping.template.strip() else None
        own = {"prefix": shaping.prefix, "suffix": shaping.suffix, "template": template}
        self._rows: ExportRows | None = None
        self.problem: str | None = None
        try:
            settings = saved.model_copy(update=own)
            self._rows = ExportRows(now.snapshot, settings, lambda _: None, now.edits)
        except UsageError as error:
            self.problem = str(error)

    def of(self, entry: Entry) -> dict[str, Any] | None:
        if self._rows is None or not entry.captions:
            return None
        item, is_cut = self._rows.shaped(entry)
        tokens = max(map(_tokens, item.captions), default=0)
        return {"texts": item.captions, "tokens": tokens, "cut": is_cut}


@cache
def counts_exactly() -> bool:
    """Whether CLIP's tokenizer is installed."""
    try:
        clip_tokens("")
    except UsageError:
        return False
    return True


def _tokens(text: str) -> int:
    """The estimate counts a token for each word and each sign, so rare words make it too low."""
    if counts_exactly():
        return clip_tokens(text)
    return count_words(text) + len(re.findall(r"[^\w\s]", text))
