"""`run`: follow the source, then caption what is missing."""

import signal
import time
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import DatasetFlags, with_dataset_flags
from caption_assets.cli.output import command_line, counted, duration, notify, one_line, say

if TYPE_CHECKING:
    from caption_assets.store.revision import Revision

DRAINED = 75
"""The exit status after SIGUSR1 with rows left (EX_TEMPFAIL): a scheduler should requeue it."""


@command("run", "Caption", './photos --prompt "Describe this picture in one sentence."')
@with_dataset_flags
def run(
    flags: DatasetFlags,
    limit: Annotated[int | None, Option(min=0, help="Caption at most this many more rows.")] = None,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Try rows that failed for good again.")
    ] = False,
    worker: Annotated[
        str | None, Option(metavar="I/N", help="Be one of N workers; I counts from 0.")
    ] = None,
) -> None:
    """Caption every row that has no caption yet. Given again, it resumes."""
    from caption_assets.captioning.options import parse_worker
    from caption_assets.intake.configure import configure
    from caption_assets.intake.sync import sync
    from caption_assets.store.datasets import Store

    parse_worker(worker)
    revision = sync(*configure(Store(flags.store), flags.request(), notify), notify)
    raise Exit(caption_now(revision, flags.store, limit, retry_failed, worker))


def caption_now(
    revision: "Revision",
    store: str | None,
    limit: int | None = None,
    retry_failed: bool = False,
    worker: str | None = None,
) -> int:
    """Run the dataset's job here, report on it, and return the exit status."""
    from caption_assets.cli.progress import ProgressDisplay
    from caption_assets.cli.summary import all_failed, is_incomplete, summarise
    from caption_assets.orchestration.local import run_caption_missing
    from caption_assets.orchestration.scope import Scope
    from caption_assets.store.accounting import account
    from caption_assets.store.tally import add_up

    began, display = time.monotonic(), ProgressDisplay()
    scope = Scope(observe=display.show)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGUSR1"):
        signal.signal(signal.SIGUSR1, lambda *_: scope.drain.set())
    again = command_line("run", revision.name, store=store)
    try:
        with display:
            run_caption_missing(
                revision, scope, limit=limit, retry_failed=retry_failed, worker=worker
            )
    except KeyboardInterrupt:
        notify(f"Stopped. Every finished row is saved; resume with: {again}")
        return 130

    revision.take_in_counts()
    progress, tally = display.progress, scope.tally or add_up(account(revision).values())
    if progress.done:
        reused = f", {progress.reused:,} of them with no model call" if progress.reused else ""
        took = duration(time.monotonic() - began)
        say(f"Captioned {counted(progress.captioned, 'row')} in {took}{reused}.")
    for key, text in display.samples:
        say(f"  {one_line(key, 60)}: {one_line(text)}")
    summarise(revision, tally)
    incomplete = is_incomplete(revision, tally)
    if tally.failed:
        say(
            f"See why rows failed: {command_line('status', revision.name, '--failed', store=store)}"
        )
    if incomplete:
        say(f"Next: {again}")
    elif tally.captioned:
        say(f"Look through them: {command_line('view', revision.name, store=store)}")
        words = ("export", revision.name, "--format", "jsonl", "--to", f"{revision.name}.jsonl")
        say(f"Next: {command_line(*words, store=store)}")

    if incomplete and scope.drain.is_set():
        return DRAINED
    did_its_share = worker or (limit is not None and progress.done >= limit)
    return int(all_failed(tally) or (incomplete and not did_its_share))
