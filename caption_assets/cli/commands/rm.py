"""`rm`: remove a dataset from the store."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, confirm

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag
from caption_assets.cli.output import one_line, say
from caption_assets.errors import CaptionAssetsError
from caption_assets.units import counted

if TYPE_CHECKING:
    from caption_assets.store.datasets import Dataset


@command("rm", "Maintain", "photos --yes")
def rm(
    name: NameArgument,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    store: StoreFlag = None,
) -> None:
    """Remove a dataset, with its captions and edits. The source and exported files stay."""
    from caption_assets.maintenance import removal
    from caption_assets.orchestration.forgetting import forget_in_dagster, refuse_if_busy
    from caption_assets.store.datasets import Store

    dataset = removal.present_or_leaving(Store(store), name.rstrip("/"))
    if dataset.store.has(dataset.name):
        removal.refuse_if_in_use(dataset)
        refuse_if_busy(dataset)
        _describe(dataset)
    else:
        say(f"This will remove what an interrupted command left of {dataset.storage.root}.")
    if others := removal.other_files(dataset):
        say(f"These other files in its folder stay: {one_line(', '.join(others))}")
    if not yes:
        if not (sys.stdin.isatty() and confirm("Go on?")):
            say("Nothing was removed. Pass --yes to go ahead.")
            raise Exit(1)
        refuse_if_busy(dataset)
    forget_in_dagster(dataset, removal.remove(dataset).assets)
    removal.end_departure(dataset)
    say(f"Removed {dataset.name}.")


def _describe(dataset: "Dataset") -> None:
    from msgspec import DecodeError

    from caption_assets.maintenance.removal import contents

    say(f"This will remove the dataset {dataset.name} from {dataset.store.location}, for good:")
    try:
        found = contents(dataset)
    except (CaptionAssetsError, DecodeError) as error:
        say(f"  all its captions and edits, which cannot be counted: {error}")
    else:
        say(f"  {counted(found.captions, 'caption')}")
        if found.earlier_recipes:
            recipes = counted(found.earlier_recipes, "earlier recipe")
            say(f"  {counted(found.earlier_captions, 'caption')} of {recipes}")
        say(f"  {counted(found.edits, 'edit')} that people made")
    say("  its settings")
    say("The source and exported files stay as they are.")
