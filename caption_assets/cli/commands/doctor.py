"""`doctor`: what this machine lacks, and how to mend it."""

from typing import Annotated

from typer import Argument, Exit, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import StoreFlag
from caption_assets.cli.output import say
from caption_assets.units import counted

_STYLES = {"ok": None, "note": "yellow", "problem": "red"}


@command("doctor", "Maintain", "--endpoint http://localhost:8000/v1")
def doctor(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="Judge by this dataset. By default, by all.")
    ] = None,
    endpoint: Annotated[
        list[str] | None, Option(metavar="BASE_URL", help="Check this server too. Repeatable.")
    ] = None,
    store: StoreFlag = None,
) -> None:
    """Check the GPU, engines, PyAV, endpoints, Hub login, store and Dagster home. Read-only."""
    from caption_assets.cli.checkup import check_all

    problems = 0
    for subject, (level, text) in check_all(store, name, endpoint or []):
        problems += level == "problem"
        say(f"{level:<8}{subject:<13}{text}".replace("\n", "\n" + " " * 21), _STYLES[level])
    say(f"Found {counted(problems, 'problem')}.", style="bold")
    raise Exit(int(problems > 0))
