"""The Typer application, and the groups that its help puts commands in."""

import functools
import os
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

import typer
from typer.core import TyperGroup

Command = TypeVar("Command", bound=Callable[..., Any])
Group = Literal["Caption", "Look and correct", "Deliver", "Dagster and clusters", "Maintain"]

# As a newcomer meets them. The groups follow their first commands, and an unlisted one comes last.
_ORDER = (
    *("try", "run", "add"),
    *("status", "view", "edit", "replace", "tag", "leave-out", "redo", "undo"),
    *("history", "report"),
    "export",
    *("ui", "backfill", "slurm"),
    *("doctor", "diff", "verify", "prune", "import", "rename", "rm"),
)


class _InOrder(TyperGroup):
    """Lists the commands in the help in the order of `_ORDER`."""

    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(self.commands, key=lambda name: (*_ORDER, name).index(name))


app = typer.Typer(
    cls=_InOrder,
    help="Caption images and videos with a vision-language model, with every row accounted for.",
    epilog="Example: caption-assets run ./photos",
    no_args_is_help=True,
    # Tracebacks with local variables could show a key.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def command(name: str, group: Group, example: str) -> Callable[[Command], Command]:
    """Register a command. `example` is its arguments, as a user would type them."""
    epilog = f"Example: caption-assets {name} {example}"

    def register(function: Command) -> Command:
        app.command(name, rich_help_panel=group, epilog=epilog)(with_meant_name(function))
        return function

    return register


def with_meant_name(function: Callable[..., Any]) -> Callable[..., Any]:
    """Resolve a command's NAME argument, which is refused if it is also a path to other data."""

    @functools.wraps(function)
    def wrapper(**values: Any) -> Any:
        # Beside a SOURCE argument, `name` is the flag --name, which is never a path.
        if values.get("name") and "store" in values and "target" not in values:
            values["name"] = _meant_name(values["name"], values["store"])
        return function(**values)

    return wrapper


def _meant_name(word: str, store: str | None) -> str:
    if "/" not in word and not os.path.exists(word):
        return word
    from caption_assets.intake.naming import meant_name
    from caption_assets.store.datasets import Store

    return meant_name(Store(store), word)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"caption-assets {version('caption-assets')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass
