"""`status`: where every row stands, for people and for scripts."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import StoreFlag, dataset_names, open_snapshot
from caption_assets.cli.output import notify, one_line, say
from caption_assets.errors import UsageError

if TYPE_CHECKING:
    from caption_assets.cli.dataset_status import DatasetStatus


@command("status", "Look and correct", "photos --json --partitions")
def status(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="By default, all.", autocompletion=dataset_names)
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    partitions: Annotated[bool, Option("--partitions", help="List every partition.")] = False,
    endpoints: Annotated[bool, Option("--endpoints", help="Count outputs by endpoint.")] = False,
    missing: Annotated[bool, Option("--missing", help="Print each missing job_id.")] = False,
    failed: Annotated[bool, Option("--failed", help="Print each failed row and why.")] = False,
    skipped: Annotated[
        bool, Option("--skipped", help="Print each row that --skip leaves out, and why.")
    ] = False,
    watch: Annotated[bool, Option("--watch", help="Keep updating until all is done.")] = False,
    store: StoreFlag = None,
) -> None:
    """Count captioned, failed, skipped and missing rows. Exits 1 if any are missing."""
    from caption_assets.cli import status_tables
    from caption_assets.cli.dataset_status import DatasetStatus
    from caption_assets.store.datasets import Store

    def look() -> list[DatasetStatus]:
        names = [name] if name else Store(store).names()
        return [DatasetStatus(open_snapshot(each, store), store) for each in names]

    if missing + failed + skipped + as_json + watch > 1:
        raise UsageError("Give only one of --json, --missing, --failed, --skipped and --watch.")
    reports = look()
    if store and not reports:
        raise UsageError(f"The store {Store(store).location} has no datasets. Check --store.")
    if as_json:
        described = {
            s.snapshot.name: s.as_dict(partitions=partitions, endpoints=endpoints) for s in reports
        }
        print(json.dumps(described.popitem()[1] if name else described))
    elif missing or failed or skipped:
        if len(reports) != 1:
            raise UsageError(
                "--missing, --failed and --skipped list one dataset's rows: give its NAME."
            )
        for line in reports[0].damage():
            notify(line)
        (_print_missing if missing else _print_failed if failed else _print_skipped)(reports[0])
    elif not reports:
        say(f"{Store(store).location} has no datasets. Start one: caption-assets run SOURCE")
    elif watch:
        reports = status_tables.watch(look, detailed=bool(name))
    else:
        status_tables.show(reports, detailed=bool(name))
        for report in reports:
            _print_extras(report, partitions, endpoints)
    raise Exit(int(not all(report.is_done for report in reports)))


def _print_extras(report: "DatasetStatus", partitions: bool, endpoints: bool) -> None:
    from caption_assets.store.accounting import outputs_by_endpoint

    if endpoints:
        for endpoint, count in outputs_by_endpoint(report.snapshot).items():
            say(f"{count:>12,} from {endpoint}")
    if partitions:
        for partition in report.partitions():
            print("{asset} {partition} {missing}".format_map(partition))


def _print_missing(report: "DatasetStatus") -> None:
    from caption_assets.store.accounting import missing_rows

    for chunk, rows in missing_rows(report.snapshot, report.tallies):
        sys.stdout.writelines(f"{chunk.job_id(row)}\n" for row in rows.tolist())


def _print_skipped(report: "DatasetStatus") -> None:
    from caption_assets.store.skips import Skips

    skips = Skips(report.snapshot)
    for chunk in report.tallies:
        for record in skips.records(chunk):
            key, detail = one_line(record.key), one_line(record.detail or "", 1000)
            say(f"{chunk.job_id(record.row)}  {key}  {record.reason}  {detail}")


def _print_failed(report: "DatasetStatus") -> None:
    for chunk, tally in report.tallies.items():
        for record in report.snapshot.results.records(chunk) if tally.failed else ():
            if record.status == "failed":
                key, detail = one_line(record.key), one_line(record.detail or "", 1000)
                say(f"{chunk.job_id(record.row)}  {key}  {record.reason}  {detail}")
