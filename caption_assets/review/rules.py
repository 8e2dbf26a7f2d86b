"""Making and withdrawing the rules of `replace`, each as a change that the history has."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from caption_assets.errors import UsageError
from caption_assets.review.bulk import checked_phrase
from caption_assets.review.current import Current
from caption_assets.review.history import Done
from caption_assets.steps.column_types import TEXT
from caption_assets.store.edits import EditBatch, PartialEdit
from caption_assets.store.replacements import load_replacements, save_replacement
from caption_assets.store.table import Entry


def set_rule(now: Current, old: str, new: str | None) -> Done:
    """Make or change the rule for `old`, or with None withdraw it."""
    revision, old = now.revision, checked_phrase(old)
    recipe, dataset = revision.recipe, revision.dataset
    if not old:
        raise UsageError("Give the words to find.")
    if new is None and old.lower() not in map(str.lower, load_replacements(dataset.storage)):
        raise UsageError(f"No rule replaces {old!r}. To list them: {dataset.command('replace')}")
    is_json = all(stage.schema != TEXT for stage in (*recipe.chat_stages, recipe.caption_stage))
    if new is not None and is_json:
        raise UsageError(
            f"{revision.name}'s captions are JSON, which `replace` could break. "
            "Change the prompt, or correct a row with `edit`."
        )
    new = new and checked_phrase(new)
    action = f"Made the rule that {old!r} becomes {new!r}"
    if new is None:
        action = f"Withdrew the rule for {old!r}"
    batch = EditBatch(captions={}, action=action, rules={old.lower(): new})
    number = now.log(batch)
    save_replacement(dataset.storage, old, new)
    return Done(number, action)


def under_rules(rows: Iterable[Entry]) -> Iterator[Entry]:
    """For a rule's preview: the rows as the model captioned them, less those wholly edited."""
    for entry in rows:
        if entry.edit is None or isinstance(entry.edit, PartialEdit):
            yield replace(entry, edit=None)
