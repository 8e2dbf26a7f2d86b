"""What a reply costs: by the user's own price, or else by the list that genai-prices ships."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Protocol

from caption_assets.engines import stage_endpoints
from caption_assets.engines.usage import Usage
from caption_assets.settings.engine import EndpointSettings, EngineSettings
from caption_assets.settings.money import PriceSettings
from caption_assets.settings.stages import StageSettings

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_FLEX_SHARE = 0.5
"""Of the standard price. It stands in for the flex prices that the list lacks."""
_DEARER_TIERS = ("priority", "fast")


class Price(Protocol):
    """One model's price on one server."""

    def of(self, usage: Usage) -> float | None:
        """In US dollars. None for a service tier whose price is unknown."""


def price_at(
    endpoint: EndpointSettings | None, model: str, settings: EngineSettings
) -> Price | None:
    """None where it is unknown. `endpoint` is None for a server that we start."""
    if given := (endpoint and endpoint.price) or settings.price:
        return _GivenPrice(given)
    # No listed provider takes plain HTTP, so a server of one's own is spared the slow import.
    if endpoint and endpoint.url.lower().startswith("https://"):
        from genai_prices.data_snapshot import get_snapshot

        with suppress(LookupError):
            url = endpoint.url.lower()
            return _ListedPrice(*get_snapshot().find_provider_model(model, None, None, url))
    return None


def stage_prices(
    stage: StageSettings, settings: EngineSettings
) -> list[tuple[EndpointSettings | None, Price | None]]:
    """Each of the stage's endpoints with its price. A local server stands there as None."""
    model = stage.model or ""
    endpoints = stage_endpoints(stage, settings)
    prices = [(each, price_at(each, each.model or model, settings)) for each in endpoints]
    return [*prices] or [(None, price_at(None, model, settings))]


class _GivenPrice:
    """A price from dataset.yaml. It is what the user pays, whatever the service tier."""

    def __init__(self, given: PriceSettings) -> None:
        self._given = given
        self._cached = given.input if given.cached_input is None else given.cached_input

    def of(self, usage: Usage) -> float:
        read = (usage.prompt - usage.cached) * self._given.input + usage.cached * self._cached
        return (read + usage.completion * self._given.output) / 1e6


class _ListedPrice:
    """A price from the copy of the list that is installed. Nothing is fetched."""

    def __init__(self, provider: "Provider", model: "ModelInfo") -> None:
        self._provider = provider
        self._models = {"": model}

    def of(self, usage: Usage) -> float | None:
        import genai_prices

        model, now = self._model_named(usage.model), datetime.now(UTC)
        standard = model.get_prices(now)
        prices = model.get_prices(now, {"service_tier": usage.tier}) if usage.tier else standard
        is_unlisted = usage.tier and prices == standard
        if is_unlisted and usage.tier in _DEARER_TIERS:
            return None
        tokens = genai_prices.Usage(
            input_tokens=usage.prompt,
            output_tokens=usage.completion,
            cache_read_tokens=usage.cached,
            cache_write_tokens=usage.cache_written,
        )
        try:
            cost = float(prices.calc_price(tokens)["total_price"])
        except ValueError:  # The model is priced by something that a reply does not count.
            return None
        return cost * _FLEX_SHARE if is_unlisted and usage.tier == "flex" else cost

    def _model_named(self, name: str) -> "ModelInfo":
        """A router may answer with another model than the one that it was asked for."""
        if name not in self._models:
            self._models[name] = self._provider.find_model(name.lower()) or self._models[""]
        return self._models[name]
