"""Names for the columns of a table that holds ours, the stages' and the source's side by side."""

from collections.abc import Iterable

from caption_assets.steps.base import Stage
from caption_assets.steps.column_types import TEXT
from caption_assets.steps.plan import Recipe


def free_name(name: str, taken: Iterable[str], prefix: str = "source_") -> str:
    """The name, with the prefix for as long as it is taken. Like SQL, it ignores case."""
    folded = {other.casefold() for other in taken}
    while name.casefold() in folded:
        name = prefix + name
    return name


def free_names(names: Iterable[str], taken: Iterable[str], prefix: str) -> dict[str, str]:
    """Each name as it is, or else with a prefix that makes it none of the others."""
    free, reserved = {name: name for name in names}, {name.casefold() for name in taken}
    for name in free:
        if name.casefold() in reserved:
            free[name] = free_name(name, [*reserved, *free.values()], prefix)
    return free


def stage_columns(recipe: Recipe, exported: Stage, taken: Iterable[str]) -> dict[str, Stage]:
    """The stages by the names of their typed columns, beside the columns that are `taken`."""
    stages = {stage.field: stage for stage in recipe.stages}
    if exported.field in ("caption", "captions") and exported.schema == TEXT:
        del stages[exported.field]  # The export's own column of that name is this text.
    return {name: stages[own] for own, name in free_names(stages, taken, "stage_").items()}
