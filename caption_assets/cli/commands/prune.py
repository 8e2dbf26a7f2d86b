"""`prune`: remove results that the dataset no longer uses."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, confirm

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import one_line, say
from caption_assets.units import counted

if TYPE_CHECKING:
    from caption_assets.store.snapshot import Snapshot


@command("prune", "Maintain", "photos --deleted --yes")
def prune(
    name: NameArgument,
    deleted: Annotated[
        bool, Option("--deleted", help="Also forget the rows that the source has deleted.")
    ] = False,
    everything: Annotated[
        bool, Option("--all", help="Also remove old captions that are a row's only one.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    store: StoreFlag = None,
) -> None:
    """Remove old recipes' results. Says first what goes, and keeps edits and only captions."""
    from caption_assets.maintenance import prune as pruning

    snapshot = open_snapshot(name, store)
    plan = pruning.plan_prune(snapshot, deleted=deleted, everything=everything)
    labels = _labels(snapshot)
    for removal in () if everything else plan.removals:
        if removal.only_captions:
            say(
                f"Keeping {counted(removal.only_captions, 'caption')} of "
                f"{labels[removal.results.recipe_id]}, as their rows have no other. "
                "--all removes them."
            )
    if not plan:
        say("There is nothing to prune.")
        return
    say("This will remove:")
    for removal in filter(lambda removal: removal.staying, plan.removals):
        say(f"  {counted(removal.captions, 'caption')} of {labels[removal.results.recipe_id]}")
        if everything and removal.only_captions:
            say(f"    {removal.only_captions:,} of them are their row's only caption")
    if plan.old_manifests:
        say(f"  {counted(plan.old_manifests, 'earlier manifest')}, and any files set aside")
    if not (yes or (sys.stdin.isatty() and confirm("Go on?"))):
        say("Nothing was removed. Pass --yes to go ahead.")
        raise Exit(1)
    pruning.prune(snapshot, plan)
    say("Pruned.")


def _labels(snapshot: "Snapshot") -> dict[str, str]:
    """What to call each recipe's results."""
    from caption_assets.store.history import recipes_with_results

    labels = {id: f"recipe {id}" for id in snapshot.dataset.storage.folders("results")}
    for recipe in recipes_with_results(snapshot.dataset):
        prompts = " / ".join(one_line(prompt, 80) for prompt in recipe.prompts)
        labels[recipe.id] += f' ({recipe.model}: "{prompts}")'
    return labels | {snapshot.manifest.recipe_id: "rows that the source has deleted"}
