"""What captioning more rows would cost, going by the tokens of replies that are in the store."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from caption_assets.engines.prices import stage_prices
from caption_assets.engines.usage import Usage
from caption_assets.steps.base import Stage
from caption_assets.store import tries
from caption_assets.store.records import DRAFT, Output, Record
from caption_assets.store.results import Results
from caption_assets.store.snapshot import Snapshot

_SAMPLE_ROWS = 500
"""Of each recipe that is looked at."""


class NoEstimate(Exception):
    """Its text says what is unknown, and how to supply it."""


def cost_a_row(snapshot: Snapshot) -> float:
    """With retries, and with nothing reused or cached. A pool counts at its dearest endpoint."""
    stages = [stage for stage in snapshot.recipe.stages if stage.uses_engine]
    prices = {stage: stage_prices(stage.settings, snapshot.settings.engine) for stage in stages}
    found = [pair for pairs in prices.values() for pair in pairs]
    if any(at and not price for at, price in found) or not any(price for _, price in found):
        raise NoEstimate("the model has no known price. Set engine.price.")
    total = 0.0
    for stage in (stage for stage in stages if any(price for _, price in prices[stage])):
        rows, costs = _sample(snapshot, stage), []
        for endpoint, price in prices[stage]:
            fields = (
                endpoint.extra_body if endpoint else {}
            ) | stage.settings.sampling.as_request()
            tier = str(fields.get("service_tier") or "")
            usages = [Usage(o.prompt_tokens, o.completion_tokens, tier=tier) for o in chain(*rows)]
            each = [price.of(usage) if price else None for usage in usages]
            if None in each:
                raise NoEstimate(f"the tier '{tier}' has no known price. Set engine.price.")
            costs.append(sum(filter(None, each)) / len(rows))
        total += max(costs)
    return total


def _sample(snapshot: Snapshot, stage: Stage) -> list[Sequence[Output]]:
    """Some rows' outputs of this stage. Models count a picture very differently, so an earlier
    recipe's stand in only if they are the same model's."""
    settings, aliases = stage.settings, snapshot.settings.engine.model_aliases
    names = {settings.model, *(aliases if settings.model in aliases else ())}
    paid_for = stage.name, stage.name + DRAFT
    for recipe_id, records in _records_by_recipe(snapshot):
        rows = [
            [o for o in record.outputs if o.stage in paid_for and o.prompt_tokens]
            for record in islice(records, _SAMPLE_ROWS)
        ]
        rows = [row for row in rows if row]
        if rows and recipe_id == snapshot.recipe.id:
            return [*rows]
        if same := [row for row in rows if _is_same_model(row[0], stage, names)]:
            # The earlier recipe may have had another number of prompts or samples.
            calls = max(stage.output_count, 1) * settings.best_of
            return [(row * calls)[:calls] if settings.prompts else row for row in same]
    command = snapshot.dataset.command("try")
    silent = f"the stage '{stage.name}'" if stage.is_judge else "this model"
    raise NoEstimate(
        f"{silent} has not replied yet. For a few replies to go by, give the same flags to: "
        f"{command}"
    )


def _is_same_model(output: Output, stage: Stage, names: set[str | None]) -> bool:
    """A provider answers `gpt-4o` with a dated name, such as `gpt-4o-2024-08-06`."""
    dated = any(name and output.model.startswith(f"{name}-2") for name in names)
    return dated or output.model in names or output.fingerprint == stage.fingerprint


def _records_by_recipe(snapshot: Snapshot) -> Iterator[tuple[str, Iterator[Record]]]:
    """The dataset's and those of `try`, with the snapshot's own recipe first."""
    dataset = snapshot.dataset
    places = filter(None, (dataset.storage, tries.folders(dataset.store).get(dataset.name)))
    every = [results for place in places for results in Results.of_all_recipes(place)]
    for results in sorted(every, key=lambda results: results.recipe_id != snapshot.recipe.id):
        yield results.recipe_id, results.every_record()
