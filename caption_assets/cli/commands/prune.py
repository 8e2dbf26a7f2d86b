"""`prune`: remove results that the dataset no longer uses."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, confirm

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import notify, one_line, say
from caption_assets.errors import CaptionAssetsError, UsageError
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
    if deleted:
        _refuse_an_old_listing(snapshot)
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


def _refuse_an_old_listing(snapshot: "Snapshot") -> None:
    """Otherwise the captions of files that were just deleted would stay, and seem to be gone."""
    from caption_assets.maintenance.diff import gone_since_listed

    try:
        gone = gone_since_listed(snapshot)
    except CaptionAssetsError as error:
        notify(
            f"Warning: {error} So this goes by the last listing, and keeps the rows that were "
            f"deleted since. `{snapshot.dataset.command('rm')}` removes them all."
        )
        return
    if gone:
        raise UsageError(
            f"The source has removed or changed {counted(len(gone), 'file')} since it was last "
            f"listed, such as {one_line(gone[0])}. Nothing was pruned. To find out which rows "
            f"are gone, first give: {snapshot.dataset.command('run')}"
        )


def _labels(snapshot: "Snapshot") -> dict[str, str]:
    """What to call each recipe's results."""
    from caption_assets.store.history import recipes_with_results

    labels = {id: f"recipe {id}" for id in snapshot.dataset.storage.folders("results")}
    for recipe in recipes_with_results(snapshot.dataset):
        prompts = " / ".join(one_line(prompt, 80) for prompt in recipe.prompts)
        labels[recipe.id] += f' ({recipe.model}: "{prompts}")'
    return labels | {snapshot.manifest.recipe_id: "rows that the source has deleted"}
