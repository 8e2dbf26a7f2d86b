"""`run`: follow the source, then caption what is missing."""

import signal
import threading
import time
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from caption_assets.cli.app import command
from caption_assets.cli.flags import DatasetFlags, with_shared_flags
from caption_assets.cli.output import command_line, notify, one_line, say
from caption_assets.errors import BudgetSpent, CaptionAssetsError
from caption_assets.pipeline.runtime import loading_libraries
from caption_assets.units import counted, duration

if TYPE_CHECKING:
    from caption_assets.pipeline.options import Event
    from caption_assets.store.snapshot import Snapshot

DRAINED = 75
"""The exit status after SIGUSR1 with rows left (EX_TEMPFAIL): a scheduler should requeue it."""


@command("run", "Caption", './photos --prompt "Describe this picture in one sentence."')
@with_shared_flags
def run(
    flags: DatasetFlags,
    limit: Annotated[int | None, Option(min=0, help="Caption at most this many more rows.")] = None,
    max_cost: Annotated[
        str | None,
        Option(metavar="AMOUNT", help="Stop before this run spends more US dollars than this."),
    ] = None,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Try rows that failed for good again.")
    ] = False,
    worker: Annotated[
        str | None, Option(metavar="I/N", help="Be one of N workers; I counts from 0.")
    ] = None,
    processes: Annotated[
        int | None,
        Option(min=1, max=64, help="Use this many processes. By default, as many as are needed."),
    ] = None,
) -> None:
    """Caption every row that has no caption yet. Given again, it resumes."""
    with loading_libraries():
        from caption_assets import api
        from caption_assets.intake.trial import sync_or_try
        from caption_assets.pipeline.options import parse_worker
        from caption_assets.settings.money import parse_max_cost

    parse_worker(worker)
    most = parse_max_cost(max_cost)
    with api.configured(flags.target, flags.name, flags.store, flags.keywords(), notify) as found:
        snapshot = sync_or_try(*found, notify)
    chosen = flags.store, limit, retry_failed, worker
    raise Exit(caption_now(snapshot, *chosen, processes=processes, max_cost=most, has_listed=True))


def caption_now(
    snapshot: "Snapshot",
    store: str | None,
    limit: int | None = None,
    retry_failed: bool = False,
    worker: str | None = None,
    *,
    processes: int | None = None,
    max_cost: float | None = None,
    has_listed: bool = False,
) -> int:
    """Run the dataset's job here, report on it, and return the exit status."""
    with loading_libraries():
        from caption_assets import api
        from caption_assets.cli.progress import ProgressDisplay
        from caption_assets.cli.summary import all_failed, is_incomplete, say_what_failed, summarise
        from caption_assets.intake.naming import word_for
        from caption_assets.library.spending import spent_in_words
        from caption_assets.orchestration.binding import Terminal
        from caption_assets.orchestration.local import publish, run_caption_missing
        from caption_assets.pipeline import trials
        from caption_assets.store.accounting import tally_of

    began, display = time.monotonic(), ProgressDisplay()

    def observe(event: "Event") -> None:
        display.show(event)
        trials.adopt_at_first_caption(snapshot, event)

    def settle(*, finished: bool) -> bool:
        if trials.settle(snapshot, notify, finished=finished):
            return True
        publish(api.load(snapshot.name, store=store).snapshot, seconds=5)
        notify(
            f"{trials.not_adopted(snapshot)} To put new ones in force without trying them, give "
            f"the same flags to: {command_line('add', name, store=store)}"
        )
        return False

    drain = threading.Event()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGUSR1"):
        signal.signal(signal.SIGUSR1, lambda *_: drain.set())
    name = word_for(snapshot.dataset)
    again = command_line("run", name, store=store)
    out_of_money = None
    try:
        with display:
            counts = run_caption_missing(
                snapshot,
                Terminal(observe, drain, has_listed, snapshot.remote_sidecars),
                limit=limit,
                retry_failed=retry_failed,
                worker=worker,
                processes=processes,
                max_cost=max_cost,
            )
    except KeyboardInterrupt:
        in_force = settle(finished=False)
        resume = f"resume with: {again}" if in_force else "to resume, give the same command."
        notify(f"Stopped. Every finished row is saved; {resume}")
        return 130
    except BudgetSpent as error:
        counts, out_of_money = None, error
    except CaptionAssetsError:
        settle(finished=False)
        raise

    snapshot.take_in_counts()
    progress, tally = display.progress, counts or tally_of(snapshot)
    if progress.done:
        reused = f", {progress.reused:,} of them with no model call" if progress.reused else ""
        by_hand = f", and {progress.by_hand:,} by your edit alone" if progress.by_hand else ""
        took = duration(time.monotonic() - began)
        say(f"Captioned {counted(progress.captioned, 'row')} in {took}{reused}{by_hand}.")
    if progress.spent.known_cost:
        say(f"This run spent {spent_in_words(progress.spent)}.")
    if progress.hidden_by_edit:
        withdraw = command_line("edit", name, "KEY", "--withdraw", store=store)
        hidden = counted(progress.hidden_by_edit, "new caption")
        say(f"A person's edit hides {hidden}. To take the model's instead: {withdraw}")
    for key, text in display.samples:
        say(f"  {one_line(key, 60)}: {one_line(text)}")
    incomplete = is_incomplete(snapshot, tally)
    if out_of_money:
        if settle(finished=False):
            summarise(snapshot, tally, store)
        notify(str(out_of_money))
        return out_of_money.exit_code
    did_its_share = worker or (limit is not None and progress.done >= limit)
    if not settle(finished=True):
        say_what_failed(snapshot, tally)
        if incomplete and drain.is_set():
            return DRAINED
        return int(bool(progress.done) or not did_its_share)
    summarise(snapshot, tally, store)
    if tally.failed:
        say(f"See why rows failed: {command_line('status', name, '--failed', store=store)}")
    if incomplete:
        say(f"Next: {again}")
    elif tally.captioned:
        say(f"Look through them: {command_line('view', name, store=store)}")
        words = ("export", name, "--format", "jsonl", "--to", f"{snapshot.name}.jsonl")
        say(f"Next: {command_line(*words, store=store)}")

    if incomplete and drain.is_set():
        return DRAINED
    return int(all_failed(tally) or (incomplete and not did_its_share))
