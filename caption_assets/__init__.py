"""Caption image datasets with a vision-language model, with every row accounted for."""

from typing import TYPE_CHECKING, Any

from caption_assets.errors import CaptionAssetsError

if TYPE_CHECKING:
    from caption_assets.orchestration.build import build_defs

__all__ = ["CaptionAssetsError", "build_defs"]


def __getattr__(name: str) -> Any:
    # Importing Dagster takes seconds, which `--help` and `status` must not pay.
    if name == "build_defs":
        from caption_assets.orchestration.build import build_defs

        return build_defs
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
