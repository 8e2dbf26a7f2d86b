"""Arguments that several commands share."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from caption_assets.errors import CaptionAssetsError

if TYPE_CHECKING:
    from caption_assets.intake.configure import Request
    from caption_assets.store.snapshot import Snapshot

PRESETS_HELP = (
    "short, detailed, tags, alt-text, ocr, recaption, character, style; "
    "for video also motion, camera, events."
)

StoreFlag = Annotated[
    str | None,
    Option(
        "--store",
        metavar="PATH|URL",
        help="Where captions are kept. By default $CAPTION_ASSETS_STORE, or else ./captions.",
    ),
]


def dataset_names(context: Context, incomplete: str) -> list[str]:
    """For the shell's completion, where an error would only garble the line being typed."""
    from caption_assets.store.datasets import Store

    with suppress(CaptionAssetsError):
        return [n for n in Store(context.params.get("store")).names() if n.startswith(incomplete)]
    return []


NameArgument = Annotated[
    str, Argument(metavar="NAME", help="The dataset.", autocompletion=dataset_names)
]


def open_snapshot(name: str, store: str | None) -> "Snapshot":
    """`name` may also be the source that `run` was given."""
    from caption_assets.api import load

    return load(name, store=store).snapshot


def _recipe(text: str, *names: str, **options: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Recipe and engine", **options)


def _source(text: str, *names: str, **options: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Source", **options)


@dataclass
class DatasetFlags:
    """The flags of `run`, `add`, `try` and `diff`. The first two save them in dataset.yaml."""

    target: Annotated[
        str | None,
        Argument(
            metavar="SOURCE|NAME",
            help="A path, glob, fsspec URL or Hub dataset (org/name); or a dataset of the store.",
        ),
    ] = None
    name: Annotated[str | None, Option(help="The dataset's name. By default, the source's.")] = None
    store: StoreFlag = None
    config: Annotated[
        Path | None, _recipe("A recipe in YAML, ours or CaptionFlow's. Flags override it.")
    ] = None
    model: Annotated[str | None, _recipe("A Hub name, a folder, or the endpoint's name.")] = None
    prompt: Annotated[list[str] | None, _recipe("Repeat it for several captions a row.")] = None
    preset: Annotated[str | None, _recipe(PRESETS_HELP)] = None
    subject: Annotated[
        str | None, _recipe("The character's or style's name. By default, the folder's.")
    ] = None
    check: Annotated[
        bool | None, _recipe("Score each caption and sentence against the picture; flag poor ones.")
    ] = None
    best_of: Annotated[
        int | None, _recipe("Sample this many captions, and keep the best match.", min=1, max=16)
    ] = None
    engine: Annotated[str | None, _recipe("auto, vllm, cpu or endpoint.")] = None
    endpoint: Annotated[
        list[str] | None,
        _recipe("An OpenAI-compatible server, ending in /v1. Repeatable.", metavar="BASE_URL"),
    ] = None
    concurrency: Annotated[int | None, _recipe("Requests in flight per engine.", min=1)] = None
    chunk_size: Annotated[int | None, _source("Rows in a partition.", min=1)] = None
    where: Annotated[str | None, _source("Caption only the rows that match this SQL.")] = None
    skip: Annotated[
        list[str] | None, _source("tiny, blurry, duplicate or none; or as tiny=256. Repeatable.")
    ] = None
    measure: Annotated[
        bool | None, _source("Add the columns that --skip judges by, and skip nothing more.")
    ] = None
    media: Annotated[str | None, _source("Which files are rows: images, video or all.")] = None
    scenes: Annotated[
        bool | None, _source("Split each video at its cuts.", "--scenes/--no-scenes")
    ] = None
    image_column: Annotated[
        list[str] | None, _source("The column, tar member or folder of the pictures. Repeatable.")
    ] = None
    url_column: Annotated[list[str] | None, _source("The column of the URLs. Repeatable.")] = None
    picture_root: Annotated[str | None, _source("Where a table's file paths may lead.")] = None
    allow_private_hosts: Annotated[bool | None, _source("Download from private addresses too.")] = (
        None
    )
    trust_proxy_dns: Annotated[
        bool | None,
        _source("Let the proxy fetch host names that do not resolve here."),
    ] = None
    subset: Annotated[str | None, _source("The Hub dataset's subset.")] = None
    split: Annotated[str | None, _source("The dataset's split.")] = None
    revision: Annotated[str | None, _source("The Hub branch, tag or commit.")] = None

    def keywords(self) -> dict[str, Any]:
        """The flags as the keywords of `caption_assets.caption`, less those naming the dataset."""
        given = {flag: value for flag, value in vars(self).items() if value not in (None, [])}
        return {flag: given[flag] for flag in given if flag not in ("target", "name", "store")}

    def request(self) -> "Request":
        from caption_assets.intake.configure import Request
        from caption_assets.library.keywords import settings_from

        keywords = self.keywords()
        config = keywords.pop("config", None)
        return Request(self.target, self.name, config, settings_from(keywords))


def with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of the command's first parameter, a dataclass, in its place.

    A field is left unset where the command has a parameter of that name.
    """
    first, *own = inspect.signature(command).parameters.values()
    fields = inspect.signature(first.annotation).parameters.values()
    shared = [flag for flag in fields if flag.name not in {mine.name for mine in own}]

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        command(first.annotation(**{flag.name: values.pop(flag.name) for flag in shared}), **values)

    flags = [flag.replace(kind=flag.KEYWORD_ONLY) for flag in (*shared, *own)]
    wrapper.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return wrapper
