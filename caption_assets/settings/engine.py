"""The `engine:` section: where the model runs. None of it is part of the recipe."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from caption_assets.settings.base import OneOrMore, Section
from caption_assets.settings.money import Amount, PriceSettings

LocalKind = Literal["vllm", "cpu"]
"""The servers that we start ourselves."""


class EndpointSettings(Section):
    """One OpenAI-compatible server. A bare URL may stand for the whole entry."""

    url: str
    model: str | None = None
    """This server's own name for the stage's model."""
    key_env: str | None = None
    """The environment variable that holds its key."""
    extra_body: dict[str, Any] = {}
    requests_per_minute: PositiveFloat | None = None
    price: PriceSettings | None = None
    """In place of `engine.price`."""

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    # Neither message quotes the value, which may hold a key.
    @field_validator("url")
    @classmethod
    def _base_url(cls, url: str) -> str:
        url = url.strip().rstrip("/")
        if re.search(r"[@?#]", url):
            raise ValueError(
                "an endpoint's URL is saved, so it may hold no password, key or query. Put the "
                "key in CAPTION_ASSETS_API_KEY, or in the variable that key_env names"
            )
        address = re.fullmatch(r"(?i)https?://([\w.-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?(/\S*)?", url)
        if not address or int(address[2] or 0) > 65535:
            raise ValueError("an endpoint is a URL such as http://localhost:8000/v1")
        return url

    @field_validator("key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError(
                "key_env is the name of an environment variable, in capitals, and not the key"
            )
        return name


class VllmSettings(Section):
    """How `vllm serve` is started."""

    tensor_parallel_size: PositiveInt = 1
    max_model_len: PositiveInt | None = None
    """Unset, it is enough for the recipe's largest request."""
    dtype: str | None = None
    gpu_memory_utilization: float | None = Field(default=None, gt=0, le=1)
    enforce_eager: bool = False
    startup_seconds: PositiveFloat = 3600
    """How long a server may take to download and load its model."""
    extra_args: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = []
    """More arguments, one to an item. They come last, so they override ours."""

    @field_validator("extra_args")
    @classmethod
    def _leave_the_address_alone(cls, arguments: list[str]) -> list[str]:
        for argument in arguments:
            flag = argument.partition("=")[0].replace("_", "-")
            if flag in ("--host", "--port", "--uds", "--api-key", "--served-model-name"):
                raise ValueError(
                    f"{flag} is chosen for you. To choose it, run vLLM yourself and pass --endpoint"
                )
        return arguments


class EngineSettings(Section):
    """Which servers run the model, and how hard they are driven."""

    kind: Literal["auto", LocalKind, "endpoint"] = "auto"
    """`auto` is `endpoint` where one is given, `vllm` where that can run, and else `cpu`."""
    endpoints: OneOrMore[EndpointSettings] = []
    model_aliases: list[str] = []
    """Names that all mean one model, so that a change from one to another stops nothing."""
    concurrency: PositiveInt | None = None
    """Each run's requests in flight per engine. Unset, it finds its own level."""
    price: PriceSettings | None = None
    """Unset, it is looked up by the endpoint's address and the model's name."""
    budget: Amount | None = None
    """The most that all runs of the dataset may spend together."""
    trust_remote_code: bool = False
    idle_seconds: PositiveFloat = 120
    """How long a local server waits for the next run of a backfill."""
    vllm: VllmSettings = VllmSettings()
