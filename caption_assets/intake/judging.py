"""From measures to verdicts: which rows are tiny or blurry, and which copy of a picture is kept."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from caption_assets.media.image.duplicates import KEPT, Places, find_duplicates
from caption_assets.media.image.measures import SIGNATURE_BYTES
from caption_assets.settings.dataset import Settings
from caption_assets.settings.skipping import SKIP_REASONS

COLUMNS = ("width", "height", "sharpness", "file_bytes", "signature")
REASONS: Sequence[str | None] = (None, *SKIP_REASONS)
"""By their codes."""
_TINY, _BLURRY, _DUPLICATE = map(REASONS.index, SKIP_REASONS)
_BLUR_PENALTY = 100
"""Puts a blurry copy behind every sharp one, however large it is."""


class Judge:
    """Takes in rows' measures a table at a time, and judges them together."""

    def __init__(self, settings: Settings, most_rows: int) -> None:
        self._skip, self._thresholds = settings.skip, settings.skip_thresholds
        self._signatures = np.empty((most_rows, SIGNATURE_BYTES), np.uint8)
        self._merits = np.empty(most_rows, np.float32)
        self._codes = np.zeros(most_rows, np.int8)
        self._spared: list[int] = []
        self.rows = 0
        self.spared = 0
        """How many rows stay in only because they were to be spared."""

    def add(self, table: pa.Table, spared: Sequence[int] = ()) -> None:
        """`table` has the `COLUMNS`. `spared` are the places in it of rows never to skip."""
        width, height, sharpness, size = (table[n].to_numpy().astype(float) for n in COLUMNS[:4])
        own = slice(self.rows, self.rows + len(table))
        signatures = np.frombuffer(b"".join(table["signature"].to_pylist()), np.uint8)
        self._signatures[own] = signatures.reshape(-1, SIGNATURE_BYTES)
        is_blurry = sharpness < self._thresholds.blurry
        # The file's size settles what the others leave close, so an original beats its re-encoding.
        merit = width * height * np.nan_to_num(sharpness, nan=1).clip(0.01) * size.clip(1) ** 0.1
        self._merits[own] = np.log(merit) - _BLUR_PENALTY * is_blurry
        if "blurry" in self._skip:
            self._codes[own][is_blurry] = _BLURRY
        if "tiny" in self._skip:
            self._codes[own][np.minimum(width, height) < self._thresholds.tiny] = _TINY
        self._spared += [self.rows + place for place in spared]
        self.rows += len(table)

    def verdicts(self) -> tuple[NDArray[np.int8], Places]:
        """For each row, the code of its reason and the place of the row that it repeats."""
        codes = self._codes[: self.rows]
        order = np.argsort(-self._merits[: self.rows], kind="stable").astype(np.int32)
        signatures, distance = self._signatures[: self.rows], self._thresholds.duplicate
        leaders = find_duplicates(signatures, order[codes[order] == 0], distance)
        if "duplicate" in self._skip:
            codes[leaders != KEPT] = _DUPLICATE
        self.spared = int(np.count_nonzero(codes[self._spared]))
        codes[self._spared] = 0
        return codes, leaders
