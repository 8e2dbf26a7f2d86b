"""Which came last, when a person has changed both a row's sidecar and its caption in the store."""

from functools import cached_property
from pathlib import Path
from typing import Literal

from caption_assets.store.datasets import Dataset
from caption_assets.store.edits import EditState, file_times

_COARSE_SECONDS = 2
"""Disks that keep only whole seconds round a file's time down by up to this much."""
_FINE_SECONDS = 0.05


class EditOrder:
    """Goes by the files' times, unless a copy of the project has reset them."""

    def __init__(self, dataset: Dataset, edits: EditState) -> None:
        self._dataset = dataset
        self._edits = edits

    def later(self, sidecar: Path, content: str) -> Literal["sidecar", "edit", "unknown"]:
        edited, written = self._edits.times[content].timestamp(), sidecar.stat().st_mtime
        if written + (_FINE_SECONDS if written % 1 else _COARSE_SECONDS) < edited:
            return "edit"
        return "unknown" if edited in self._copied_since else "sidecar"

    def is_after(self, sidecar: Path, content: str) -> bool:
        """Stricter than `later`, which gives a tie to the sidecar."""
        edited = self._edits.times[content].timestamp()
        return sidecar.stat().st_mtime > edited and edited not in self._copied_since

    @cached_property
    def _copied_since(self) -> set[float]:
        """When those edits were made whose files have since got new times, as from `cp -r`.

        An edit's own file is always a little later than the edit, so it cannot show a copy that was
        made at once. The dataset's oldest file can, because it was there before any edit.
        """
        stored, founded = file_times(self._dataset.storage), self._dataset.oldest_file_time()
        made = {number: batch.time.timestamp() for number, batch in self._edits.batches.items()}
        return {
            time
            for number, time in made.items()
            if founded > time or stored.get(number, time) > time + _COARSE_SECONDS
        }
