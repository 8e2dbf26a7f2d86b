"""Where a dataset stands, in words and as an exit status."""

from itertools import islice

from caption_assets.cli.output import command_line, one_line, say
from caption_assets.intake.naming import source_is_gone, word_for
from caption_assets.library.spending import budget_of, spending_lines
from caption_assets.library.status import counts_in_words
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.spending import spending_of
from caption_assets.store.tally import Tally, listed
from caption_assets.units import counted

_MAY_PASS = frozenset(
    {"connection_failed", "connection_refused", "dns_failed", "no_such_host", "tls_error"}
    | {"rate_limited", "server_error", "timeout", "too_many_redirects"}
    | {"engine_error", "engine_timeout", "file_changed", "file_not_found", "file_unreadable"}
    | {"out_of_memory"}
)
"""Reasons that lie with a network, an engine or a disk, and not with the row."""
_FLAG_MEANINGS = {
    "review_edit": "the picture changed after a person edited its caption. Saving the edit again "
    "clears the flag.",
    "check_failed": "the row's caption could not be checked, so it is kept with no score.",
    "redo_failed": "the row could not be captioned again, so it keeps the caption that it had.",
}
_FAILURES_SHOWN = 3


def summarise(snapshot: Snapshot, tally: Tally, store: str | None = None) -> None:
    say(counts_in_words(snapshot.name, tally), style="bold")
    for line in details(snapshot, tally, store):
        say(f"  {line}")


def details(snapshot: Snapshot, tally: Tally, store: str | None = None) -> list[str]:
    """The lines that follow the counts. `store` is the --store that the user gave."""
    word, store = word_for(snapshot.dataset), store or snapshot.dataset.store.flag
    counts = {"failed": tally.reasons, "to try again": tally.retryable, "flagged": tally.flags}
    lines = [f"{label}: {listed(found)}" for label, found in counts.items() if found]
    lines += spending_lines(spending_of(snapshot, tally), budget_of(snapshot))
    if passing := sum(rows for reason, rows in tally.reasons.items() if reason in _MAY_PASS):
        retry = command_line("run", word, "--retry-failed", store=store)
        lines.append(f"{counted(passing, 'failure')} may pass. To try again: {retry}")
    for flag, meaning in _FLAG_MEANINGS.items():
        if flag in tally.flags:
            lines.append(f"{flag}: {meaning}")
    lines += _no_match(snapshot, tally)
    if tally.skipped > sum(snapshot.skipped_for().values()) and snapshot.settings.where:
        everything = command_line("run", word, "--where", "", store=store)
        lines.append(f"To caption the rows that --where skips: {everything}")
    if skipped := snapshot.skipped_for():
        which = command_line("status", word, "--skipped", store=store)
        lines.append(f"skipped: {listed(skipped)}. To see which: {which}")
        lines.append(f"To caption them: {command_line('run', word, '--skip', 'none', store=store)}")
    if unread := len(snapshot.uncounted()):
        lines.append(f"not yet read, so not counted: {counted(unread, 'shard')}")
    if gone := gone_source(snapshot.name, snapshot.manifest.settings["source"]["location"], store):
        lines.append(gone)
    return lines + snapshot.earlier_recipe_hint(command_line("history", word, store=store))


def _no_match(snapshot: Snapshot, tally: Tally) -> list[str]:
    if not tally.total or tally.skipped < tally.total or snapshot.skipped_for():
        return []
    settings = snapshot.settings
    filters = [settings.where] if settings.where else []
    filters += [
        f"{stage.when} (the `when` of the stage '{stage.name}')"
        for stage in settings.stages
        if stage.when
    ]
    return [f"no row matches the filter: {', with '.join(filters)}"]


def say_what_failed(snapshot: Snapshot, tally: Tally) -> None:
    """For settings that failed their trial. `status --failed` reads only the recipe in force."""
    from caption_assets.store.table import entries

    for line in _no_match(snapshot, tally):
        say(f"Under the new settings, {line}")
    if not (reasons := tally.reasons | tally.retryable):
        return
    say(f"Under the new settings, these failed: {listed(reasons)}")
    failures = (entry.record for entry in entries(snapshot) if entry.record.status != "captioned")
    for record in islice(failures, _FAILURES_SHOWN):
        say(f"  {one_line(record.key, 60)}: {record.reason}: {one_line(record.detail or '')}")


def gone_source(name: str, location: str, store: str | None) -> str | None:
    """A line about a local source that is not there, with the remedy."""
    if not source_is_gone(location):
        return None
    add = command_line("add", "NEW_PLACE", "--name", name, store=store)
    return f"The source {location} is gone. Mount its disk, or if it has moved: {add}"


def all_failed(tally: Tally) -> bool:
    return tally.failed > 0 and tally.failed == tally.total - tally.skipped


def is_incomplete(snapshot: Snapshot, tally: Tally) -> bool:
    return bool(tally.missing or snapshot.uncounted())
