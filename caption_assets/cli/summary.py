"""Where a dataset stands, in words and as an exit status."""

from caption_assets.cli.output import counted, say
from caption_assets.store.revision import Revision
from caption_assets.store.tally import Tally, listed


def summarise(revision: Revision, tally: Tally) -> None:
    parts = [f"{tally.captioned:,} captioned", f"{tally.failed:,} failed"]
    parts += [f"{tally.skipped:,} skipped"] if tally.skipped else []
    parts += [f"{tally.missing:,} missing"]
    say(f"{revision.name}: {counted(tally.total, 'row')}: {', '.join(parts)}", style="bold")
    for line in details(revision, tally):
        say(f"  {line}")


def details(revision: Revision, tally: Tally) -> list[str]:
    counts = {"failed": tally.reasons, "to try again": tally.retryable, "flagged": tally.flags}
    lines = [f"{label}: {listed(found)}" for label, found in counts.items() if found]
    if tally.total and tally.skipped == tally.total:
        lines.append(f"no row matches the filter: {revision.manifest.settings.get('where')}")
    if unread := len(revision.uncounted()):
        lines.append(f"not yet read, so not counted: {counted(unread, 'shard')}")
    return lines + revision.earlier_recipe_hint()


def all_failed(tally: Tally) -> bool:
    return tally.failed > 0 and tally.failed == tally.total - tally.skipped


def is_incomplete(revision: Revision, tally: Tally) -> bool:
    return bool(tally.missing or revision.uncounted())
