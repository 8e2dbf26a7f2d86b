"""Turns the flags of `run`, or the keywords of `caption`, into settings shaped as dataset.yaml."""

import difflib
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from caption_assets.errors import UsageError
from caption_assets.settings.dataset import Settings
from caption_assets.settings.engine import EngineSettings
from caption_assets.settings.layers import overlay
from caption_assets.settings.skipping import from_skip_flag
from caption_assets.settings.source import SourceSettings
from caption_assets.steps.functions import reference_to

_PLACES = {
    **{name: name for name in Settings.model_fields if name != "source"},
    **{name: f"source.{name}" for name in SourceSettings.model_fields if name != "location"},
    "prompt": "prompts",
    "image_column": "source.image_columns",
    "url_column": "source.url_columns",
    "endpoint": "engine.endpoints",
    "concurrency": "engine.concurrency",
    "allow_private_hosts": "download.allow_private_hosts",
    "trust_proxy_dns": "download.trust_proxy_dns",
}
"""Where each keyword goes in dataset.yaml. A flag that is named after its setting needs no line."""
_LISTS = {"prompts", "stages", "source.image_columns", "source.url_columns", "engine.endpoints"}
_OF_THE_CALL = (
    "name",
    "store",
    "config",
    "limit",
    "max_cost",
    "retry_failed",
    "worker",
    "progress",
)
_FLAG = re.compile(r"(?<![\w-])--([a-z][\w-]*)")


def settings_from(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """A keyword that is None counts as not given."""
    for keyword in keywords:
        if keyword not in _PLACES and keyword in EngineSettings.model_fields:
            raise UsageError(
                f"'{keyword}' is a setting of the engine. Pass engine={{'{keyword}': ...}}."
            )
    refuse_unknown(keywords, _PLACES, also=_OF_THE_CALL)
    if keywords.get("image_column") and keywords.get("url_column"):
        raise UsageError("Give --image-column or --url-column, not both.")
    settings: dict[str, Any] = {}
    for keyword, value in _plain(keywords).items():
        if value is None:
            continue
        if keyword == "skip":
            settings = overlay(settings, from_skip_flag(value))
            continue
        place = (
            "engine.kind" if keyword == "engine" and isinstance(value, str) else _PLACES[keyword]
        )
        if place in _LISTS:
            value = _as_list(value)
        for part in reversed(place.split(".")):
            value = {part: value}
        settings = overlay(settings, value)
    if "stages" in settings:
        settings["stages"] = [_stage(stage) for stage in settings["stages"]]
    return _with_rules_named(settings)


def refuse_unknown(given: Collection[str], known: Collection[str], also: Collection[str]) -> None:
    """`also` are keywords that the caller has taken already, and that a slip may have meant."""
    for keyword in given:
        if keyword not in known:
            choices = sorted({*known, *also} - {keyword})
            close = difflib.get_close_matches(keyword, choices, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(choices)}."
            raise UsageError(f"There is no keyword '{keyword}'. {hint}")


def keywords_for_flags(message: str) -> dict[str, str]:
    """Each flag in `message` that the Python API has a keyword for, with that keyword."""
    spelt = {f"--{name}": name.replace("-", "_") for name in _FLAG.findall(message)}
    known = {*_PLACES, *_OF_THE_CALL, "rescan"}
    return {flag: keyword for flag, keyword in spelt.items() if keyword in known}


def _stage(stage: Any) -> Any:
    stage = {"python": stage} if callable(stage) else stage
    if not isinstance(stage, dict):
        return stage
    stage = {"prompts" if key == "prompt" else key: value for key, value in stage.items()}
    if stage.get("python"):
        reference = _reference(stage["python"])
        stage = {"name": str(reference).rpartition(":")[2]} | stage | {"python": reference}
    return _with_rules_named(stage)


def _with_rules_named(settings: dict[str, Any]) -> dict[str, Any]:
    """`rules` may be the section, or else just the functions of its `python` setting."""
    if (rules := settings.get("rules")) is None:
        return settings
    rules = rules if isinstance(rules, dict) else {"python": rules}
    if rules.get("python"):
        rules = rules | {"python": [_reference(rule) for rule in _as_list(rules["python"])]}
    return settings | {"rules": rules}


def _reference(function: Any) -> Any:
    return reference_to(function) if callable(function) else function


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _plain(value: Any) -> Any:
    """Paths, tuples and mappings as the text, lists and dicts that YAML has."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
