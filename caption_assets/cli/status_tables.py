"""The tables that `status` prints, in the terminal's own colours so that any theme suits them."""

import time
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from caption_assets.cli.dataset_status import DatasetStatus
from caption_assets.cli.output import out, printable
from caption_assets.store.tally import Tally
from caption_assets.units import counted, duration

_MOST_SHARDS = 20
_BAR_CELLS = 10
_REFRESH_SECONDS = 2


def show(reports: Sequence[DatasetStatus], *, detailed: bool) -> None:
    table, notes = _table_and_notes(reports, detailed)
    out.print(table, soft_wrap=False)
    # The terminal wraps these itself, so that a command in one can be copied whole.
    for note in notes:
        out.print(note)


def watch(look: Callable[[], list[DatasetStatus]], *, detailed: bool) -> list[DatasetStatus]:
    """Redraw until no row is missing. Where there is no terminal, print each change."""
    shown: list[Tally] = []
    with Live(console=out, auto_refresh=False) as live:
        while True:
            reports = look()
            if out.is_terminal:
                live.update(_page(reports, detailed), refresh=True)
            elif shown != (shown := [report.tally for report in reports]):
                show(reports, detailed=detailed)
            if not any(report.is_incomplete for report in reports):
                return reports
            time.sleep(_REFRESH_SECONDS)


def _page(reports: Sequence[DatasetStatus], detailed: bool) -> RenderableType:
    table, notes = _table_and_notes(reports, detailed)
    return Group(table, *notes)


def _table_and_notes(reports: Sequence[DatasetStatus], detailed: bool) -> tuple[Table, list[Text]]:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("dataset", overflow="fold")
    table.add_column("progress", no_wrap=True)
    for heading in ("total", "captioned", "failed", "skipped", "missing"):
        table.add_column(heading, justify="right", no_wrap=True)
    notes: list[str] = []
    for report in reports:
        name = report.snapshot.name
        table.add_row(Text(name, style="bold"), *_cells(report.tally))
        shards = report.shards() if detailed or len(reports) == 1 else {}
        # Of many shards, those with rows left are the ones to see.
        unfinished_first = sorted(shards, key=lambda shard: not shards[shard].missing)
        listed = set(unfinished_first[:_MOST_SHARDS]) if len(shards) > 1 else set()
        for shard in filter(listed.__contains__, shards):
            table.add_row(Text(f"  {shard}"), *_cells(shards[shard]))
        if len(shards) > _MOST_SHARDS:
            table.add_row(f"  and {len(shards) - _MOST_SHARDS:,} more")
        prefix = f"{name}: " if len(reports) > 1 else ""
        lines = [*report.details(), *_activity(report)]
        notes += [prefix + line for line in lines]
    return table, [Text(printable(note)) for note in notes]


def _cells(tally: Tally) -> list[Text]:
    share = 1 - tally.missing / max(tally.total - tally.skipped, 1)
    full, empty = ("#", ".") if out.options.ascii_only else ("█", "░")
    filled = int(share * _BAR_CELLS)
    bar = Text(full * filled + empty * (_BAR_CELLS - filled), "blue" if tally.missing else "green")
    return [
        Text.assemble(bar, f" {int(share * 100):3}%"),
        Text(f"{tally.total:,}"),
        Text(f"{tally.captioned:,}"),
        Text(f"{tally.failed:,}", "red" if tally.failed else ""),
        Text(f"{tally.skipped:,}"),
        Text(f"{tally.missing:,}", "bold" if tally.missing else ""),
    ]


def _activity(report: DatasetStatus) -> list[str]:
    if not report.workers:
        return []
    line = f"{counted(len(report.workers), 'worker')}, {report.rate:,.1f} rows/s"
    if report.rate:
        line += f", {duration(report.tally.missing / report.rate)} left"
    return [line] + [
        f"  {w.process.host} pid {w.process.pid}{f' (worker {w.label})' if w.label else ''}: "
        f"{w.done:,} done, {w.rate:,.1f} rows/s"
        for w in report.workers
    ]
