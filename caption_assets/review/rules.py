"""Making and withdrawing the rules of `replace`, each as a change that the history has."""

from collections.abc import Mapping
from itertools import dropwhile

from caption_assets.errors import UsageError
from caption_assets.review.bulk import checked_phrase, refuse_json
from caption_assets.review.current import Current
from caption_assets.review.history import Done
from caption_assets.review.previews import Preview, previewed
from caption_assets.steps.column_types import TEXT
from caption_assets.store.edits import EditBatch, laid_over
from caption_assets.store.replacements import (
    Replacements,
    load_replacements,
    phrase_pattern,
    save_replacement,
)
from caption_assets.store.table import Entry
from caption_assets.units import counted


def set_rule(now: Current, old: str, new: str | None) -> Done:
    """Make or change the rule for `old`, or with None withdraw it."""
    snapshot, old = now.snapshot, checked_phrase(old)
    recipe, dataset = snapshot.recipe, snapshot.dataset
    if not old:
        raise UsageError("Give the words to find.")
    if new is None and old.lower() not in map(str.lower, load_replacements(dataset.storage)):
        raise UsageError(f"No rule replaces {old!r}. To list them: {dataset.command('replace')}")
    is_json = all(stage.schema != TEXT for stage in (*recipe.chat_stages, recipe.caption_stage))
    if new is not None and is_json:
        raise UsageError(
            f"{snapshot.name}'s captions are JSON, which `replace` could break. "
            "Change the prompt, or correct a row with `edit`."
        )
    new = new and checked_phrase(new)
    action = f"Made the rule that {old!r} becomes {new!r}"
    if new is None:
        action = f"Withdrew the rule for {old!r}"
    changes = {old: new}
    if new and (opposite := _later_opposite(load_replacements(dataset.storage), old, new)):
        action += ", and withdrew the one that changed it back"
        changes[opposite] = None
    rules = {phrase.lower(): other for phrase, other in changes.items()}
    number = now.log(EditBatch(captions={}, action=action, rules=rules))
    for phrase, other in changes.items():
        save_replacement(dataset.storage, phrase, other)
    return Done(number, action)


def _later_opposite(rules: Mapping[str, str], old: str, new: str) -> str | None:
    """A rule that is given again keeps its place, so a later one could cancel it."""
    later = list(dropwhile(lambda one: one.lower() != old.lower(), rules))[1:]
    opposite = new.lower(), old.lower()
    return next((one for one in later if (one.lower(), rules[one].lower()) == opposite), None)


def preview_rule(now: Current, old: str, new: str, most: int | None = None) -> Preview:
    """What `set_rule` would do. A rule that the phrase has already gives its place to this one."""
    refuse_json(now)
    if not (old := checked_phrase(old)):
        raise UsageError("Give the words to find.")
    in_force = load_replacements(now.snapshot.dataset.storage)
    same = next((one for one in in_force if one.lower() == old.lower()), old)
    in_force.pop(_later_opposite(in_force, old, checked_phrase(new)) or "", None)
    rules, edited = Replacements(in_force | {same: checked_phrase(new)}), 0

    def outcome(entry: Entry) -> dict[int, str]:
        nonlocal edited
        edited += any(map(phrase_pattern(old).search, laid_over(entry.edit, ()).values()))
        return laid_over(entry.edit, map(rules.apply, entry.stored_captions))

    found = previewed(now.results.entries(), outcome, most)
    if edited:
        found.note = (
            f"A rule changes no edit, so the phrase stays in {counted(edited, 'edited row')}."
        )
    return found
