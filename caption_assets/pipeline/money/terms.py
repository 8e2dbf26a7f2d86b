"""The limits that a run is under, and what its user is told of them."""

from caption_assets.digests import digest
from caption_assets.engines.prices import stage_prices
from caption_assets.errors import BudgetSpent, UsageError
from caption_assets.pipeline.money.allowance import Allowance, Limits
from caption_assets.pipeline.options import Options
from caption_assets.settings.engine import EngineSettings
from caption_assets.store.declared import declared_in
from caption_assets.store.snapshot import Snapshot
from caption_assets.units import dollars


def limits_of(snapshot: Snapshot, options: Options) -> Limits:
    run = "" if options.max_cost is None else options.run_id
    return Limits(snapshot.settings.engine.budget, options.max_cost, run)


def require_prices(snapshot: Snapshot, limits: Limits) -> None:
    """A local model needs no price, if some other model has one."""
    found = [
        (endpoint, price, (endpoint and endpoint.model) or stage.settings.model)
        for stage in snapshot.recipe.stages
        if stage.uses_engine
        for endpoint, price in stage_prices(stage.settings, snapshot.settings.engine)
    ]
    unknown = [f"{model} at {at.url}" for at, price, model in found if at and not price]
    if found and not any(price for _, price, _ in found):
        unknown = unknown or ["a model that runs on this machine"]
    if unknown:
        limit = "engine.budget" if limits.max_cost is None else "--max-cost"
        raise UsageError(
            f"{limit} needs a price, and that of {unknown[0]} is unknown. Nothing was sent. Give "
            f"the dollars for a million tokens under `engine:` in {_settings_place(snapshot)}, "
            "such as `price: {input: 0.15, output: 0.60}`."
        )


def out_of_money(snapshot: Snapshot, limits: Limits, allowance: Allowance) -> BudgetSpent:
    limit = (limits.budget if allowance.budget_binds else limits.max_cost) or 0
    state = f"{dollars(limit - allowance.left)} is spent, and the next request could go over"
    if allowance.budget_binds:
        return BudgetSpent(
            f"Stopped at the budget of {dollars(limit)}: {state}. To caption the missing rows, "
            f"raise engine.budget in {_settings_place(snapshot)}."
        )
    return BudgetSpent(
        f"Stopped at --max-cost {dollars(limit)}: {state}. "
        "Another run with the same settings captions the missing rows."
    )


def budget_terms(snapshot: Snapshot, engine: EngineSettings) -> str:
    """While this stays the same, a budget that one run found used up is of no use to another."""
    return digest(engine.budget, repr(engine.price), snapshot.manifest.recipe_id)


def _settings_place(snapshot: Snapshot) -> str:
    dataset = snapshot.dataset
    if declared_in(dataset):
        return "the dataset's declaration"
    if not dataset.store.has(dataset.name):
        return "the file that --config names"
    return f"{dataset.store.location}/{dataset.name}/dataset.yaml"
