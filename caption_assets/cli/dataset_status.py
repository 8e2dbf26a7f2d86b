"""A dataset's status as the `status` command reads it."""

from caption_assets.cli.output import command_line
from caption_assets.cli.summary import all_failed, details, is_incomplete
from caption_assets.intake.naming import word_for
from caption_assets.library.status import StatusReport
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import Tally, add_up
from caption_assets.units import counted


class DatasetStatus(StatusReport):
    """A dataset's status report, with the lines that the command line prints about it."""

    def __init__(self, snapshot: Snapshot, store_flag: str | None) -> None:
        super().__init__(snapshot)
        self._store_flag = store_flag
        self.rate = sum(worker.rate for worker in self.workers)
        self.is_incomplete = is_incomplete(snapshot, self.tally)
        self.is_done = not (self.is_incomplete or all_failed(self.tally))

    def details(self) -> list[str]:
        return [*details(self.snapshot, self.tally, self._store_flag), *self.damage()]

    def damage(self) -> list[str]:
        """A line about the damaged result files, if there are any."""
        if not (paths := self.tally.damaged):
            return []
        run = command_line("run", word_for(self.snapshot.dataset), store=self._store_flag)
        return [
            f"damaged: {counted(len(paths), 'result file')}, set aside under damaged/. Their rows "
            f"are missing unless another file has them. To mend that: {run}"
        ]

    def shards(self) -> dict[str, Tally]:
        """By name, in source order."""
        grouped: dict[str, list[Tally]] = {}
        for chunk, tally in self.tallies.items():
            grouped.setdefault(chunk.place.name, []).append(tally)
        return {name: add_up(tallies) for name, tallies in grouped.items()}
