"""`import`: take in captions that CaptionFlow has made."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import command_line, notify, say
from caption_assets.units import counted


@command("import", "Maintain", "photos ./caption_data/captions.lance")
def import_(
    name: NameArgument,
    path: Annotated[Path, Argument(metavar="PATH", help="CaptionFlow's captions.lance.")],
    store: StoreFlag = None,
) -> None:
    """Take in CaptionFlow's captions, for the rows that can be matched for certain."""
    from caption_assets.cli.summary import summarise
    from caption_assets.intake.counting import counted_chunks
    from caption_assets.maintenance.importing.captions import import_captions
    from caption_assets.store.accounting import tally_of
    from caption_assets.store.records import IMPORTED
    from caption_assets.store.tally import listed

    snapshot = open_snapshot(name, store)
    list(counted_chunks(snapshot, snapshot.uncounted()))
    outcomes = import_captions(snapshot, path, notify)
    imported = outcomes.pop(IMPORTED, 0)
    say(f"Imported {counted(imported, 'row')}.")
    if outcomes:
        say(f"Left out {counted(outcomes.total(), 'row')}: {listed(dict(outcomes.most_common()))}")
    if "not_one_caption_for_each_prompt" in outcomes:
        say("Give the dataset the prompts that CaptionFlow ran: add it with --config and its file.")
    tally = tally_of(snapshot)
    summarise(snapshot, tally)
    if tally.missing:
        say(f"Next: {command_line('run', snapshot.name, store=store)}")
    raise Exit(int(not imported and "already_captioned" not in outcomes))
