"""What an unattended listing does about files that are still being written."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from caption_assets.errors import SourceError, UnreadableFile
from caption_assets.sources.formats import SourceFile
from caption_assets.sources.patterns import with_parents


@dataclass(frozen=True)
class Settling:
    """Holds back the files that are still being written.

    With no `seconds`, someone is at the keyboard: nothing is held back, and faults raise.
    """

    seconds: float
    notify: Callable[[str], None]
    broken_links: frozenset[str]

    def is_fresh(self, file: SourceFile) -> bool:
        # A date far in the future comes from a wrong clock, and would never settle.
        return abs(time.time() - file.modified) < self.seconds

    def is_out_of_reach(self, path: str) -> bool:
        """Whether it lies behind a link whose disk may only be unmounted."""
        if not (self.seconds and self.broken_links):
            return False
        return not self.broken_links.isdisjoint(with_parents(path))

    def defer(self, error: SourceError) -> None:
        if not self.seconds:
            raise error
        self.notify(UnreadableFile(f"Left as it was for now: {error}"))
