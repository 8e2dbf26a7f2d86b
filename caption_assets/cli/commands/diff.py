"""`diff`: what a revision adds, changes and removes, and what it can cost."""

import json
from dataclasses import asdict
from itertools import islice
from typing import Annotated

from typer import Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import DatasetFlags, with_shared_flags
from caption_assets.cli.output import notify, one_line, say
from caption_assets.errors import UsageError
from caption_assets.units import about_dollars, counted

_MOST_SHOWN = 20


@command("diff", "Maintain", "photos")
@with_shared_flags
def diff(
    flags: DatasetFlags,
    since: Annotated[
        int | None, Option(metavar="MANIFEST", help="Compare with this earlier manifest instead.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print it all, as one JSON object.")] = False,
) -> None:
    """Compare the source as it is now with the dataset's manifest. Changes nothing."""
    from caption_assets.intake.configure import configure
    from caption_assets.intake.sync import draft
    from caption_assets.maintenance.diff import compare
    from caption_assets.settings.reading import validate
    from caption_assets.store.datasets import Store
    from caption_assets.store.snapshot import Snapshot
    from caption_assets.store.tally import listed

    store = Store(flags.store)
    named, values = configure(store, flags.request(), notify)
    dataset = store.dataset(named.name)
    dataset.blobs.keep_in_memory()
    numbers = dataset.manifest_numbers()
    if since is not None and since not in numbers:
        raise UsageError(f"There is no manifest {since}: they run {numbers[0]} to {numbers[-1]}.")
    before = Snapshot(dataset, dataset.manifest(since or numbers[-1]))
    after = Snapshot(dataset, draft(dataset, values, dataset.manifest(numbers[-1]), notify))
    # Otherwise the endpoints and the price would be dataset.yaml's, whatever the flags say.
    after.settings = validate(after.manifest.settings, dataset.settings_path)
    difference = compare(before, after)
    if as_json:
        print(json.dumps(asdict(difference)))
        return

    say(f"{dataset.name}, since manifest {before.manifest.number}:", style="bold")
    for label in ("added", "changed", "removed"):
        paths = getattr(difference, label)
        rows = sum(count or 0 for count in paths.values())
        say(f"  {label}: {counted(len(paths), 'file')}, {counted(rows, 'row')}")
        for path in islice(paths, _MOST_SHOWN):
            say(f"    {one_line(path)}")
        if len(paths) > _MOST_SHOWN:
            say(f"    and {len(paths) - _MOST_SHOWN:,} more")
    if (skipped := after.skipped_for()) or before.skipped_for():
        now, then = listed(skipped) or "none", listed(before.skipped_for()) or "none"
        say(f"  skipped: {now} (before: {then})")
    if difference.recipe_changed:
        say("  The recipe has changed. Stages that have not are reused.")
    verifies = difference.missing and any(stage.is_judge for stage in after.recipe.chat_stages)
    questions = "one for each sentence that is verified, and " if verifies else ""
    say(
        f"{counted(difference.missing, 'row')} to caption: at most "
        f"{counted(difference.most_calls, 'model call')}, plus {questions}retries of rejected "
        "replies. Pictures that were captioned before, under any name, cost none."
    )
    if difference.cost is None:
        say(f"The cost is unknown: {difference.cost_unknown_because}")
    elif difference.missing:
        say(f"With no reuse, they cost {about_dollars(difference.cost)}, going by earlier replies.")
    if unread := after.uncounted():
        say(f"That leaves out {counted(len(unread), 'archive')} not yet read.")
