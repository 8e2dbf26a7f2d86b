"""What a format declares, and what it is handed to write with."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from caption_assets.exports.draft import StagedFiles
from caption_assets.exports.naming import Names, picture_names
from caption_assets.exports.rows import ExportRows, Item


@dataclass(frozen=True)
class Export:
    """What a format writes with: the rows, the draft that takes its files, and where they go."""

    rows: ExportRows
    draft: StagedFiles
    target: Path

    def open(self) -> BinaryIO:
        """The target, for a format that is one file."""
        return self.draft.path(self.target.name).open("wb")

    def names(self, *, portable: bool = True, respell: Callable[[str], str] = str) -> Names:
        rows = self.rows
        skipped = rows.source_sidecars.skipped_keys() if rows.settings.use_sidecars else ()
        return Names(
            rows.snapshot, self.target, portable=portable, respell=respell, more_keys=skipped
        )

    def copied(
        self, names: Names, folder: str = "", items: Iterable[Item] | None = None
    ) -> Iterator[tuple[Item, str, list[str]]]:
        """Copy each row's pictures below `folder`. Gives the row, its stem and the files' names."""
        for item in self.rows.with_pictures(items or self.rows.items()):
            stem = names.stem(item.entry, self.rows.notes)
            files = picture_names(stem, item)
            self.write_files(item, [folder + name for name in files])
            yield item, stem, files

    def write_files(self, item: Item, names: list[str]) -> None:
        """The row's pictures, or its clip."""
        if item.clip:
            item.clip.write(self.draft.path(names[0]))
            return
        for name, data in zip(names, item.pictures, strict=True):
            self.draft.path(name).write_bytes(data)


@dataclass(frozen=True, kw_only=True)
class ExportFormat:
    """How one format is written, and which settings it takes."""

    write: Callable[[Export], None]
    folder: str | None = None
    """If the target is a folder, names its ledger. Otherwise it is a file."""
    takes: tuple[str, ...] = ()
    """Which of the settings that only some formats have are this one's."""
    always_pictures: bool = False
    one_caption: bool = False
    """Whether it holds only a row's first caption."""
    whole: bool = True
    """Whether its files make sense only together. If so, they replace all the earlier export's."""
    claims: tuple[str, ...] = ()
    """Patterns for the files in the target that a reader would take as part of this export."""
