"""`history`: a dataset's recipes, and the way back to an earlier one."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import command_line, one_line, say

if TYPE_CHECKING:
    from caption_assets.store.history import SavedRecipe
    from caption_assets.store.snapshot import Snapshot


@command("history", "Look and correct", "photos --restore 3f9a1c")
def history(
    name: NameArgument,
    restore: Annotated[
        str | None, Option(metavar="ID", help="Put this recipe back in force. Calls no model.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    store: StoreFlag = None,
) -> None:
    """List the dataset's recipes with their models, prompts and counts, or restore one."""
    from caption_assets.intake.naming import word_for
    from caption_assets.store.history import all_recipes

    snapshot = open_snapshot(name, store)
    if restore is not None:
        snapshot = _restore(snapshot, restore, store, quietly=as_json)
        if not as_json:
            return
    recipes = [_described(snapshot, saved) for saved in all_recipes(snapshot.dataset)]
    if as_json:
        print(json.dumps({"recipes": recipes}))
        return
    for recipe in recipes:
        _show(recipe)
    if earlier := [recipe for recipe in recipes if not recipe["in_force"]]:
        fullest = max(earlier, key=lambda recipe: recipe["captioned"] + recipe["filtered_out"])[
            "id"
        ]
        words = ("history", word_for(snapshot.dataset), "--restore", fullest)
        say(f"To restore one: {command_line(*words, store=store)}")


def _restore(snapshot: "Snapshot", id: str, store: str | None, *, quietly: bool) -> "Snapshot":
    from caption_assets.cli.summary import summarise
    from caption_assets.intake.naming import word_for
    from caption_assets.intake.restoring import restore
    from caption_assets.orchestration.local import publish
    from caption_assets.store.accounting import tally_of

    snapshot = restore(snapshot.dataset, id)
    publish(snapshot)
    if not quietly:
        say(f"Recipe {snapshot.manifest.recipe_id} is in force.")
        summarise(snapshot, tally := tally_of(snapshot), store)
        if tally.missing:
            say(f"Next: {command_line('run', word_for(snapshot.dataset), store=store)}")
    return snapshot


def _described(snapshot: "Snapshot", saved: "SavedRecipe") -> dict[str, Any]:
    """The counts are those that `status` would give with this recipe in force."""
    from msgspec.structs import replace

    from caption_assets.store.accounting import tally_of
    from caption_assets.store.snapshot import Snapshot

    under_it = Snapshot(snapshot.dataset, replace(snapshot.manifest, recipe_id=saved.id))
    tally = tally_of(under_it)
    stored = tally.captioned
    if tally.skipped:
        places = {
            id: replace(place, skipped=None, judged=None)
            for id, place in under_it.manifest.places.items()
        }
        unfiltered = Snapshot(snapshot.dataset, replace(under_it.manifest, places=places))
        stored = tally_of(unfiltered).captioned
    stages = [stage.settings for stage in saved.recipe.stages]
    return {
        "id": saved.id,
        "in_force": saved.id == snapshot.manifest.recipe_id,
        "model": saved.model,
        "prompts": saved.prompts,
        "stages": [
            {"name": s.name, "model": s.python or s.model, "prompts": s.prompts} for s in stages
        ],
        **{n: getattr(tally, n) for n in ("total", "captioned", "failed", "skipped", "missing")},
        "filtered_out": stored - tally.captioned,
        "settings": saved.settings,
    }


def _show(recipe: dict[str, Any]) -> None:
    shown = ["captioned", "failed", *(["skipped"] if recipe["skipped"] else []), "missing"]
    counts = ", ".join(f"{recipe[name]:,} {name}" for name in shown)
    if recipe["filtered_out"]:
        counts += f"; {recipe['filtered_out']:,} more captioned, but left out by `where` or `skip`"
    say(f"{recipe['id']}{' (in force)' if recipe['in_force'] else ''}: {counts}", style="bold")
    for stage in recipe["stages"]:
        label = f"{stage['name']} " if len(recipe["stages"]) > 1 else ""
        say(f"  {label}model: {stage['model'] or 'the one that the endpoint serves'}")
        for prompt in stage["prompts"]:
            say(f"  {label}prompt: {one_line(prompt)}")
    # Or else two recipes that differ only in, say, their temperature would look the same.
    for key, value in recipe["settings"].items():
        if key not in ("model", "prompts", "stages"):
            say(f"  {key}: {one_line(json.dumps(value, ensure_ascii=False))}")
