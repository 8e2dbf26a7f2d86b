"""Caption images and videos with a vision-language model, with every row accounted for."""

import importlib
from typing import TYPE_CHECKING, Any

from caption_assets.errors import CaptionAssetsError

if TYPE_CHECKING:
    from caption_assets.api import add, caption, load
    from caption_assets.library.results import CaptionResults
    from caption_assets.orchestration.build import build_defs
    from caption_assets.orchestration.component import CaptionDatasetComponent
    from caption_assets.orchestration.resources import CaptionEngine, CaptionStore
    from caption_assets.steps.functions import step

__all__ = [
    "CaptionAssetsError",
    "CaptionDatasetComponent",
    "CaptionEngine",
    "CaptionResults",
    "CaptionStore",
    "add",
    "build_defs",
    "caption",
    "load",
    "step",
]
_HOMES = {
    "CaptionDatasetComponent": "orchestration.component",
    "CaptionEngine": "orchestration.resources",
    "CaptionResults": "library.results",
    "CaptionStore": "orchestration.resources",
    "add": "api",
    "build_defs": "orchestration.build",
    "caption": "api",
    "load": "api",
    "step": "steps.functions",
}


def __getattr__(name: str) -> Any:
    # Each name is imported at its first use, so that `--help` pays for none of them.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
