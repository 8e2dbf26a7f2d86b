"""`export`: write the captions where a trainer reads them."""

import os
import pkgutil
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import command_line, notify, say
from caption_assets.errors import UsageError
from caption_assets.exports import formats
from caption_assets.units import counted

if TYPE_CHECKING:
    from caption_assets.settings.exports import ExportSettings
    from caption_assets.store.snapshot import Snapshot

_FORMATS = ", ".join(module.name for module in pkgutil.iter_modules(formats.__path__))


def _shaping(text: str, *names: str, **options: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Shaping, with no model call", **options)


def _some(text: str, *names: str, **options: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="For some formats", **options)


@command("export", "Deliver", "photos --format txt --to ./photos --prefix ohwx")
def export(
    context: Context,
    name: NameArgument,
    format: Annotated[str | None, Option(help=f"{_FORMATS}. By default, from --to.")] = None,
    to: Annotated[
        str | None, Option(metavar="PATH", help="A file, a folder or hf://datasets/ORG/NAME.")
    ] = None,
    overwrite: Annotated[
        bool | None, Option("--overwrite", help="Replace files that a person wrote or changed.")
    ] = None,
    template: Annotated[
        str | None, _shaping('The text to export, as in "{column:tags}, {column:caption}".')
    ] = None,
    prefix: Annotated[str | None, _shaping("Start each caption with this trigger word.")] = None,
    suffix: Annotated[str | None, _shaping("End each caption with this.")] = None,
    stage: Annotated[
        str | None, _shaping("Whose output to take. By default, the caption's.")
    ] = None,
    prompt_index: Annotated[int | None, _shaping("Which of its prompts, from 0.", min=0)] = None,
    max_words: Annotated[int | None, _shaping("Cut at a sentence to fit.", min=1)] = None,
    max_clip_tokens: Annotated[int | None, _shaping("Likewise; 75 fill CLIP.", min=1)] = None,
    max_characters: Annotated[int | None, _shaping("Likewise.", min=1)] = None,
    where: Annotated[str | None, _shaping("Only the rows that match this SQL.")] = None,
    best_match: Annotated[
        bool | None,
        _shaping(
            "Take another scored text, such as alt text, where it fits better.", "--best-match"
        ),
    ] = None,
    use_sidecars: Annotated[
        bool | None,
        _shaping("Take a person's .txt beside a source picture as its caption.", "--use-sidecars"),
    ] = None,
    use_earlier: Annotated[
        bool | None,
        _shaping("Where a row has no caption, take an earlier recipe's.", "--use-earlier"),
    ] = None,
    rows: Annotated[str | None, _some("captioned (the default), failed or all.")] = None,
    pictures: Annotated[bool | None, _some("Copy the pictures too.")] = None,
    extension: Annotated[str | None, _some("The sidecars' extension.")] = None,
    lines: Annotated[
        bool | None, _some("Put all of a row's captions in its sidecar, one to a line.", "--lines")
    ] = None,
    columns: Annotated[
        list[str] | None,
        _some("A column of your own table, as in text=caption. Repeatable.", "--column"),
    ] = None,
    match_names: Annotated[
        bool | None,
        _some("The target's pictures are resized copies, so pair them by name.", "--match-names"),
    ] = None,
    exclusive: Annotated[
        bool | None, _some("Remove our sidecars from another --where.", "--exclusive")
    ] = None,
    instruction: Annotated[str | None, _some("The user's turn in llava and sharegpt.")] = None,
    shard_rows: Annotated[int | None, _some("Rows in a tar, or a Hub file.", min=1)] = None,
    caption_column: Annotated[str | None, _some("The captions' name in shards.")] = None,
    public: Annotated[bool | None, _some("Make a new Hub dataset public.", "--public")] = None,
    store: StoreFlag = None,
) -> None:
    """Write the captions for a trainer, or upload them. Without --to: dataset.yaml's exports."""
    from caption_assets.exports import run
    from caption_assets.exports.draft import KEPT

    given = {flag: value for flag, value in context.params.items() if value not in (None, (), [])}
    given = {flag: value for flag, value in given.items() if flag not in ("name", "store")}
    snapshot = open_snapshot(name, store)
    if to is None and given:
        raise UsageError(f"Say where to write, as in --to {snapshot.name}.jsonl.")
    for settings in [_settings(given)] if given else _saved_exports(snapshot, store):
        outcome = run.export(snapshot, settings, notify)
        for warning in outcome.warnings:
            notify(f"Warning: {warning}")
        if outcome.rows and settings.format == "shards":
            rows_said = counted(outcome.rows, "row")
            say(f"Exported {rows_said} with a caption, in the source's shards, to {outcome.target}")
        elif outcome.rows:
            say(f"Exported {counted(outcome.rows, 'row')} to {outcome.target}")
        has_sidecars = settings.format in ("txt", "kohya") and os.path.isdir(outcome.target)
        if has_sidecars and any(KEPT in warning for warning in outcome.warnings):
            extension = settings.extension or (".caption" if settings.format == "kohya" else "")
            words = ["edit", snapshot.name, "--from-sidecars", outcome.target]
            words += ["--extension", extension] if extension else []
            notify(f"To have them in every export: {command_line(*words, store=store)}")


def _saved_exports(snapshot: "Snapshot", store: str | None) -> list["ExportSettings"]:
    """As dataset.yaml has them now. They change no caption, so they need not wait for a run."""
    from caption_assets.settings.reading import validate

    dataset = snapshot.dataset
    saved = dataset.saved_settings() or snapshot.manifest.settings
    exports = validate(saved, dataset.settings_path).exports
    if not exports:
        raise UsageError(
            f"Say where to write, as in --to {snapshot.name}.jsonl, or add `exports:` to "
            f"{dataset.settings_path}."
        )
    if exports != snapshot.settings.exports:
        add = command_line("add", snapshot.name, store=store)
        notify(f"`exports:` has changed. For Dagster to see that too: {add}")
    return list(exports.values())


def _columns(given: list[str]) -> dict[str, str]:
    """From NAME=VALUE, or NAME alone for a column that keeps its name."""
    columns: dict[str, str] = {}
    for name, equals, value in (one.partition("=") for one in given):
        if name in columns:
            raise UsageError(f"--column names '{name}' twice. Give each column its own name.")
        columns[name] = value if equals else name
    return columns


def _settings(given: dict[str, Any]) -> "ExportSettings":
    from pydantic import ValidationError

    from caption_assets.settings.exports import ExportSettings

    given |= {flag: given[flag].strip().lower() for flag in ("format", "rows") if flag in given}
    if "format" in given:
        given["format"] = given["format"].replace("-", "_")
    if "columns" in given:
        given["columns"] = _columns(given["columns"])
    try:
        settings = ExportSettings.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-")
        choices = problem.get("ctx", {}).get("expected")
        remedy = f" Choose {choices}." if choices else ""
        raise UsageError(f"--{flag} cannot be {problem['input']!r}.{remedy}") from None
    if "://" in settings.to:
        return settings
    # In a shell, a relative path starts from the working folder, as it does for any program.
    return settings.model_copy(update={"to": os.path.abspath(os.path.expanduser(settings.to))})
