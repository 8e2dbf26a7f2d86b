"""`verify`: check every result file, and set the damaged ones aside."""

from typer import Exit

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import command_line, say
from caption_assets.units import counted


@command("verify", "Maintain", "photos")
def verify(name: NameArgument, store: StoreFlag = None) -> None:
    """Read every result file and edit, and move damaged result files to damaged/."""
    from caption_assets.cli.summary import summarise
    from caption_assets.maintenance.verify import verify as verify_files
    from caption_assets.store.accounting import tally_of
    from caption_assets.store.edits import load_edits

    snapshot = open_snapshot(name, store)
    seen, damaged = verify_files(snapshot.dataset)
    say(f"Read {counted(seen, 'result file')}: {len(damaged):,} damaged.")
    for file in damaged:
        say(f"  set aside: {file.path}")
    tally = tally_of(snapshot)
    summarise(snapshot, tally)
    if tally.missing:
        say(f"Next: {command_line('run', snapshot.name, store=store)}")
    load_edits(snapshot.dataset.storage)  # It names a damaged file, which no run can mend.
    raise Exit(int(bool(damaged)))
