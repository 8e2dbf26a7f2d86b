"""Checks of where a model could run, and of the decoder that clips need."""

import asyncio
import importlib.util
import os
import shutil
from collections.abc import Mapping, Sequence

from pydantic import ValidationError

from caption_assets.cli.checkup.findings import Finding, lacking
from caption_assets.engines import engine_kind, faults, stage_endpoints
from caption_assets.engines.client import (
    Client,
    address_advice,
    endpoint_key,
    has_usual_path,
    listed,
)
from caption_assets.engines.local import gpus, memory
from caption_assets.engines.local.plans import vllm_program
from caption_assets.engines.local.requirements import too_old, vllm_gpus, why_not_vllm
from caption_assets.engines.names import is_listed
from caption_assets.errors import JobError, UsageError
from caption_assets.extras import install_line
from caption_assets.settings.dataset import Settings
from caption_assets.settings.engine import EndpointSettings
from caption_assets.steps.judges.match import MatchStage
from caption_assets.steps.plan import plan_recipe


def check_gpu() -> Finding:
    try:
        cards = gpus()
        use = memory.card_memory([card.uuid for card in cards])
    except JobError as error:
        return Finding("problem", str(error))
    if cards:
        sizes = (f"{c.mebibytes / 1024:.0f} GiB" if c.mebibytes else "size unknown" for c in cards)
        passed_over = [f"{too_old(card)}." for card in cards if card not in vllm_gpus()]
        in_use = [memory.describe_use(card) for card in use if card.is_shared]
        lines = [f"{len(cards)} visible: {', '.join(sizes)}.", *passed_over, *in_use]
        return Finding("note" if passed_over or in_use else "ok", "\n".join(lines))
    if not shutil.which("nvidia-smi"):
        return Finding("note", "None: there is no nvidia-smi. Use --endpoint, or the cpu engine.")
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return Finding("note", "CUDA_VISIBLE_DEVICES shows none. Unset it to use them.")
    return Finding("note", "nvidia-smi lists none. If there is a card, check its driver.")


def check_vllm(datasets: Mapping[str, Settings]) -> Finding:
    if reason := why_not_vllm():
        if users := _users("vllm", datasets):
            return Finding("problem", f"{reason}\nNeeded by: {', '.join(users)}.")
        return Finding("note", f"{reason}\nSo `auto` uses the cpu engine.")
    try:
        return Finding("ok", f"Installed, as {vllm_program()}. It was not started.")
    except JobError as error:
        if os.environ.get("CAPTION_ASSETS_VLLM"):
            return lacking("Not found.", str(error), _users("vllm", datasets))
        return _not_installed("vllm", datasets)


def check_cpu(datasets: Mapping[str, Settings]) -> Finding:
    if all(map(importlib.util.find_spec, ("torch", "transformers"))):
        return Finding("ok", "Installed.")
    return _not_installed("cpu", datasets)


def check_video(datasets: Mapping[str, Settings]) -> Finding:
    if importlib.util.find_spec("av"):
        return Finding("ok", "PyAV is installed.")
    users = [name for name, settings in datasets.items() if settings.source.media != "images"]
    return lacking("PyAV is not installed.", f"To install it: {install_line('video')}", users)


def _not_installed(kind: str, datasets: Mapping[str, Settings]) -> Finding:
    return lacking("Not installed.", f"To install it: {install_line(kind)}", _users(kind, datasets))


def _users(kind: str, datasets: Mapping[str, Settings]) -> list[str]:
    return [name for name, settings in datasets.items() if kind in _kinds_needed(settings)]


def _kinds_needed(settings: Settings) -> set[str]:
    """A match stage runs on the cpu engine's packages, wherever the captions are written."""
    recipe = plan_recipe(settings)
    kinds = {"cpu" for stage in recipe.stages if isinstance(stage, MatchStage)}
    return kinds | {engine_kind(stage.settings, settings.engine) for stage in recipe.chat_stages}


def given_endpoints(urls: Sequence[str]) -> list[EndpointSettings]:
    try:
        return [EndpointSettings(url=url) for url in urls]
    except ValidationError as error:
        # The error's whole text quotes the URL, which may hold a key.
        raise UsageError(f"--endpoint: {error.errors()[0]['ctx']['error']}.") from None


def check_endpoints(
    datasets: Mapping[str, Settings], given: Sequence[EndpointSettings]
) -> list[Finding]:
    endpoints = [*given, *(each for s in datasets.values() for each in _endpoints(s))]
    distinct = {(each.url, each.model, each.key_env): each for each in endpoints}

    async def ask_all() -> list[Finding]:
        return await asyncio.gather(*map(_ask, distinct.values()))

    # One that is given with no model is asked apart from a dataset's, and can say the same.
    findings = list(dict.fromkeys(asyncio.run(ask_all())))
    return findings or [Finding("ok", "None is set. Pass --endpoint to check one.")]


def _endpoints(settings: Settings) -> list[EndpointSettings]:
    """Each with the model that it will be asked for."""
    return [
        endpoint.model_copy(update={"model": endpoint.model or stage.settings.model})
        for stage in plan_recipe(settings).chat_stages
        for endpoint in stage_endpoints(stage.settings, settings.engine)
    ]


async def _ask(endpoint: EndpointSettings) -> Finding:
    url, model = endpoint.url, endpoint.model
    try:
        client = Client(endpoint, "", endpoint_key(endpoint))
    except JobError as error:
        return Finding("problem", str(error))
    try:
        served = await client.models()
    except faults.NotFound as fault:
        # Some hosted APIs have no list of models, and work all the same.
        return Finding(
            "note" if model and has_usual_path(endpoint) else "problem", f"{url} {fault}."
        )
    except faults.Throttled as fault:
        return Finding("note", f"{url} {fault}.")
    except faults.Fatal as fault:
        return Finding("problem", f"{url} {fault}.")
    except faults.EngineFault as fault:
        return Finding("problem", f"{url} {fault}.\n{address_advice(endpoint)}.")
    finally:
        await client.close()
    names = listed(served, 10)
    if not served:
        return Finding("note", f"{url} lists no model. {address_advice(endpoint)}.")
    if model and not is_listed(model, served):
        return Finding("problem", f"{url} serves {names}, not '{model}'.\nPass one as --model.")
    return Finding("ok", f"{url} serves {model or names}.")
