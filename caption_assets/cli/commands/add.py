"""`add`: register a dataset, and caption nothing."""

import os
from typing import Annotated

from typer import Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import DatasetFlags, with_shared_flags
from caption_assets.cli.output import command_line, notify, say
from caption_assets.errors import UsageError
from caption_assets.units import counted


@command("add", "Caption", "org/dataset --split train --watch 3600")
@with_shared_flags
def add(
    flags: DatasetFlags,
    watch: Annotated[
        int | None,
        Option(min=1, metavar="SECONDS", help="Under `ui`, follow the source and heal this often."),
    ] = None,
    cron: Annotated[str | None, Option(help="Under `ui`, run on this schedule (UTC).")] = None,
    rescan: Annotated[
        bool, Option("--rescan", help="Read the source anew, as if for the first time.")
    ] = False,
) -> None:
    """Register a dataset, or update one, for Dagster to caption. Contacts no engine."""
    from caption_assets import api
    from caption_assets.cli.summary import summarise
    from caption_assets.intake.naming import word_for
    from caption_assets.intake.sync import sync
    from caption_assets.store.accounting import account
    from caption_assets.store.tally import add_up

    schedule = {
        key: value for key, value in (("seconds", watch), ("cron", cron)) if value is not None
    }
    keywords = flags.keywords() | {"watch": schedule or None}
    with api.configured(flags.target, flags.name, flags.store, keywords, notify) as found:
        # Dagster is slow to import, so a mistake in the flags is reported first.
        from caption_assets.orchestration.home import home_folder
        from caption_assets.orchestration.local import publish
        from caption_assets.orchestration.sensors import is_cron

        dataset, values = found
        if (line := values.get("watch", {}).get("cron")) and not is_cron(line):
            raise UsageError(f"'{line}' is not a cron line. For 03:00 each day, give '0 3 * * *'.")
        snapshot = sync(dataset, values, notify, rescan=rescan)
    home_was_set = "DAGSTER_HOME" in os.environ
    publish(snapshot)
    tallies = account(snapshot)
    summarise(snapshot, add_up(tallies.values()), flags.store)
    say(f"  {counted(len(snapshot.shards), 'shard')}, {counted(len(tallies), 'partition')}")
    say(f"  settings: {snapshot.dataset.settings_path}")
    if not home_was_set:
        say(f"  for Dagster's own commands, set DAGSTER_HOME={home_folder()}")
    following = ("ui",) if watch or cron else ("run", word_for(dataset))
    say(f"Next: {command_line(*following, store=flags.store)}")
