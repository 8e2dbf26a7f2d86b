"""`export`: write the captions where a trainer reads them."""

from pathlib import Path
from typing import Annotated

from typer import Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import NameArgument, StoreFlag, open_revision
from caption_assets.cli.output import counted, say
from caption_assets.errors import UsageError


@command("export", "Deliver", "photos --format jsonl --to captions.jsonl")
def export(
    name: NameArgument,
    to: Annotated[Path, Option(help="The file.")],
    format: Annotated[str, Option(help="jsonl.")] = "jsonl",
    store: StoreFlag = None,
) -> None:
    """Write the captions in a trainer's format."""
    import msgspec

    from caption_assets.exports.described import describe
    from caption_assets.store.entries import entries

    if format != "jsonl":
        raise UsageError(f"There is no format '{format}'.")
    revision = open_revision(name, store)
    to.parent.mkdir(parents=True, exist_ok=True)
    draft, rows = to.with_name(f".{to.name}.tmp"), 0
    with draft.open("wb") as file:
        for entry in entries(revision):
            if entry.captions:
                file.write(msgspec.json.encode(describe(entry)) + b"\n")
                rows += 1
    if not rows:
        draft.unlink()
        raise UsageError(f"{name} has no captions yet, so there is nothing to export.")
    draft.replace(to)
    say(f"Wrote {counted(rows, 'row')} to {to}")
