"""The `engine:` section: where the model runs. None of it is part of the recipe."""

from typing import Any, Literal

from pydantic import PositiveFloat, PositiveInt, model_validator

from caption_assets.settings.base import OneOrMore, Section


class EndpointSettings(Section):
    """One OpenAI-compatible server. A bare URL may stand for the whole entry."""

    url: str
    model: str | None = None
    """This server's own name for the stage's model."""
    key_env: str | None = None
    """The environment variable that holds its key."""
    extra_body: dict[str, Any] = {}
    requests_per_minute: PositiveFloat | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value


class VllmSettings(Section):
    """How `vllm serve` is started."""

    tensor_parallel_size: PositiveInt = 1
    max_model_len: PositiveInt | None = None
    dtype: str | None = None
    gpu_memory_utilization: float | None = None
    enforce_eager: bool = False
    extra_args: list[str] = []


class EngineSettings(Section):
    kind: Literal["auto", "vllm", "cpu", "endpoint"] = "auto"
    """`auto` is `endpoint` where one is given, `vllm` with a GPU, and `cpu` without."""
    endpoints: OneOrMore[EndpointSettings] = []
    concurrency: PositiveInt | None = None
    """Each run's requests in flight per engine. Unset, it finds its own level."""
    trust_remote_code: bool = False
    idle_seconds: PositiveFloat = 120
    """How long a local server waits for the next run of a backfill."""
    vllm: VllmSettings = VllmSettings()
