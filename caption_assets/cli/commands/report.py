"""`report`: one HTML page about a dataset's captions."""

from pathlib import Path
from typing import Annotated

from typer import Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_snapshot
from caption_assets.cli.output import say
from caption_assets.units import counted


@command("report", "Look and correct", "photos --to report.html")
def report(
    name: NameArgument,
    to: Annotated[Path | None, Option(metavar="FILE", help="By default, NAME-report.html.")] = None,
    no_pictures: Annotated[
        bool, Option("--no-pictures", help="Leave out thumbnails, and so never read the source.")
    ] = False,
    store: StoreFlag = None,
) -> None:
    """Write a page of coverage, failures, lengths, repeats and likely placeholder pictures."""
    from caption_assets.review.pages import check_target, write_page
    from caption_assets.review.report import build_report

    snapshot = open_snapshot(name, store)
    target = to or Path(f"{snapshot.name}-report.html")
    check_target(target)
    made = build_report(snapshot, pictures=not no_pictures)
    write_page(target, made.html)
    for picture in made.survey.placeholders:
        say(f"Likely placeholder, in {counted(picture.count, 'row')}: {picture.text}")
    if made.survey.placeholders:
        say(f"To fail one, list it under `placeholders:` in {snapshot.dataset.settings_path}.")
    say(f"Wrote {target}")
