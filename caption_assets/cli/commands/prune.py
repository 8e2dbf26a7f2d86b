"""`prune`: remove results that the dataset no longer uses."""

import sys
from typing import Annotated

from typer import Exit, Option, confirm

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_revision
from caption_assets.cli.output import counted, say


@command("prune", "Maintain", "photos --deleted --yes")
def prune(
    name: NameArgument,
    deleted: Annotated[
        bool, Option("--deleted", help="Also forget the rows that the source has deleted.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    store: StoreFlag = None,
) -> None:
    """Remove old recipes' results. Says first what it will remove, and always keeps edits."""
    from rich.filesize import decimal

    from caption_assets.maintenance import prune as pruning

    revision = open_revision(name, store)
    plan = pruning.plan_prune(revision, deleted=deleted)
    if not plan:
        say("There is nothing to prune.")
        return
    say("This will remove:")
    for what, found in (
        (f"the results of {counted(len(plan.old_recipes), 'old recipe')}", plan.old_recipes),
        (f"the results of {counted(len(plan.deleted_shards), 'old shard')}", plan.deleted_shards),
        ("the records of removed pictures, out of", plan.with_deleted_rows),
    ):
        if found:
            sizes = [file.size for files in found.values() for file in files]
            say(f"  {what}: {counted(len(sizes), 'file')}, {decimal(sum(sizes))}")
    if plan.old_manifests:
        say(f"  {counted(plan.old_manifests, 'earlier manifest')}, and any files set aside")
    if not (yes or (sys.stdin.isatty() and confirm("Go on?"))):
        say("Nothing was removed. Pass --yes to go ahead.")
        raise Exit(1)
    pruning.prune(revision, plan)
    say("Pruned.")
