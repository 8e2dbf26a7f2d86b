"""Where the model runs. Every kind of engine is a pool of OpenAI-compatible servers."""

import asyncio
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Literal

from caption_assets.engines.base import Engine, Notify
from caption_assets.errors import UsageError
from caption_assets.settings.engine import EndpointSettings, EngineSettings, LocalKind
from caption_assets.settings.stages import StageSettings
from caption_assets.settings.video import VideoSettings

if TYPE_CHECKING:
    from caption_assets.engines.metering import MeterFor


def engine_kind(stage: StageSettings, settings: EngineSettings) -> Literal[LocalKind, "endpoint"]:
    if stage_endpoints(stage, settings):
        return "endpoint"
    if settings.kind != "auto":
        return settings.kind
    from caption_assets.engines.local import automatic_kind

    return automatic_kind()


def engine_identity(stage: StageSettings, settings: EngineSettings) -> Hashable:
    """Stages with equal identities share one engine."""
    kind = engine_kind(stage, settings)
    if kind == "endpoint":
        endpoints = tuple(endpoint.model_dump_json() for endpoint in _endpoints(stage, settings))
        return kind, stage.model, endpoints
    return kind, stage.model, stage.model_revision, stage.adapter


def open_engine(
    stage: StageSettings,
    settings: EngineSettings,
    *,
    pictures_per_row: int,
    linger: bool,
    notify: Notify,
    commit: str | None = None,
    max_pixels: int = 0,
    recipe: Sequence[StageSettings] = (),
    meter_for: "MeterFor | None" = None,
    video: VideoSettings | None = None,
) -> Engine:
    """An engine for the running loop. It starts and contacts nothing until it is asked.

    `commit` is the one that a local server must load, of a model from the Hub. Such a server is
    sized for pictures of `max_pixels`, for the frames of `video`, and for the text of every stage
    in `recipe`.
    """
    from caption_assets.engines.asking import ChatEngine
    from caption_assets.engines.pool import Pool

    kind = engine_kind(stage, settings)
    if kind == "endpoint":
        endpoints = _endpoints(stage, settings)
        if stage.adapter and not all(endpoint.model for endpoint in endpoints):
            raise UsageError(
                f"An endpoint cannot be sent the adapter {stage.adapter.path}, so its base model "
                "would answer. Load the adapter there, and give the endpoint a `model` with the "
                "name that it serves the adapter under."
            )
        return ChatEngine(Pool(endpoints, stage.model, settings.concurrency, notify, meter_for))
    from caption_assets.engines.local import LocalServers
    from caption_assets.engines.local.sizing import RequestSize, text_tokens

    # Stages share a server, and one stage's prompt can quote the replies of the others.
    text = sum(map(text_tokens, recipe or [stage]))
    clips = (video.max_frames, video.max_pixels) if video else ()
    local = LocalServers(
        kind,
        stage,
        settings,
        size=RequestSize(pictures_per_row, max_pixels, text, *clips),
        linger=linger,
        notify=notify,
        commit=commit,
    )
    return ChatEngine(Pool(local, stage.model, settings.concurrency, notify, meter_for))


def served_model(stage: StageSettings, settings: EngineSettings) -> str:
    """The model that the stage's endpoints serve, for a stage that names none. Blocks."""
    from caption_assets.engines.client import only_model

    # In a thread of its own, so that it also works where a loop is running, as in a notebook.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, only_model(_endpoints(stage, settings))).result()


def stage_endpoints(stage: StageSettings, settings: EngineSettings) -> list[EndpointSettings]:
    """The endpoints that the stage is sent to. A stage that runs locally has none."""
    return stage.endpoints or (settings.endpoints if settings.kind in ("auto", "endpoint") else [])


def _endpoints(stage: StageSettings, settings: EngineSettings) -> list[EndpointSettings]:
    if endpoints := stage.endpoints or settings.endpoints:
        return endpoints
    raise UsageError("The engine is `endpoint`, but none is given. Pass --endpoint BASE_URL.")
