"""`backfill`: hand the incomplete partitions to Dagster's daemon."""

from typing import Annotated

from typer import Exit, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import notify, say
from caption_assets.units import counted


@command("backfill", "Dagster and clusters", "photos --wait")
def backfill(
    name: NameArgument,
    wait: Annotated[bool, Option("--wait", help="Stay until the backfill ends.")] = False,
    ui: Annotated[
        str | None, Option(metavar="URL", help="Dagster's UI, if `ui` did not start it here.")
    ] = None,
    store: StoreFlag = None,
) -> None:
    """Submit a Dagster backfill of exactly the incomplete partitions."""
    from caption_assets.cli.progress import ProgressDisplay
    from caption_assets.cli.summary import all_failed, summarise
    from caption_assets.intake.counting import counted_chunks
    from caption_assets.orchestration import backfill as backfills
    from caption_assets.pipeline.options import Progress
    from caption_assets.store.accounting import account, tally_of
    from caption_assets.store.tally import add_up

    snapshot = open_snapshot(name, store)
    if unread := snapshot.uncounted():
        notify(f"Reading {counted(len(unread), 'archive')} through: partitions need row counts.")
        for _ in counted_chunks(snapshot, unread):
            pass
    tallies = account(snapshot)
    incomplete = [chunk for chunk, tally in tallies.items() if tally.missing]
    if not incomplete:
        say(f"{snapshot.name} has no missing rows, so there is nothing to backfill.")
        return

    notify("Looking for Dagster's UI and daemon.")
    webserver = backfills.ready_webserver(snapshot.dataset.store, ui)
    backfill_id = backfills.submit(webserver, snapshot, tallies)
    say(
        f"Backfilling {counted(len(incomplete), 'partition')}: {webserver.url}/runs/b/{backfill_id}"
    )
    if not wait:
        return

    expected = add_up(tallies.values()).missing
    with ProgressDisplay() as display:

        def show() -> None:
            left = tally_of(snapshot, incomplete).missing
            display.show(Progress(expected=expected, captioned=expected - left))

        outcome = backfills.wait(webserver, backfill_id, show)
    tally = tally_of(snapshot)
    summarise(snapshot, tally)
    if tally.missing:
        notify(f"The backfill ended with: {outcome}")
    raise Exit(int(bool(tally.missing) or all_failed(tally)))
