"""The Python API: `caption`, `add` and `load`, and the steps that the command line shares.

It changes no process-wide state and needs no Dagster. The work goes on in threads of its own, so
it can be called while an event loop is running.
"""

import os
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from caption_assets.errors import BudgetSpent, CaptionAssetsError, JobError, UsageError
from caption_assets.library.display import Display
from caption_assets.library.results import CaptionResults
from caption_assets.pipeline.options import Event, Options, parse_worker
from caption_assets.store.accounting import account, tally_of
from caption_assets.store.datasets import Dataset, Store
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import listed

if TYPE_CHECKING:
    from caption_assets.store.history import Values

Location = str | os.PathLike[str]
Notify = Callable[[str], None]


@contextmanager
def _noting_keywords() -> Iterator[None]:
    """Adds a note to an error that names flags. The message may quote the user, so it is kept."""
    try:
        yield
    except CaptionAssetsError as error:
        from caption_assets.library.keywords import keywords_for_flags

        if keywords := keywords_for_flags(str(error)):
            pairs = ", ".join(f"{keyword}= for {flag}" for flag, keyword in keywords.items())
            error.add_note(f"In Python, write {pairs}.")
        raise


@_noting_keywords()
def caption(
    source: Any = None,
    *,
    name: str | None = None,
    store: Location | None = None,
    limit: int | None = None,
    retry_failed: bool = False,
    worker: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> CaptionResults:
    """Caption every row that has no caption yet. Called again, it resumes.

    `source` is a path, a glob, a URL, a Hub dataset, a dataset's name, a `datasets.Dataset` or an
    Arrow table. `settings` are the flags of `run`, such as `prompt`, `model` and `endpoint`, and
    the settings of dataset.yaml, such as `stages`. Without `progress`, nothing is shown.

    A row that fails raises nothing: see its `status` and `reason`. On an interrupt, every finished
    row is saved before KeyboardInterrupt is raised. At `max_cost` US dollars, or at the dataset's
    budget, it returns with rows missing.
    """
    from caption_assets.intake.trial import sync_or_try
    from caption_assets.pipeline import trials
    from caption_assets.settings.money import parse_max_cost

    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise UsageError(f"limit cannot be {limit!r}. Give a number of rows, such as 100.")
    options = Options(str(uuid.uuid4()), limit, retry_failed, parse_worker(worker))
    options = replace(options, max_cost=parse_max_cost(settings.pop("max_cost", None)))
    display = Display(shown=progress)
    with configured(source, name, store, settings, display.notify) as (dataset, values):
        snapshot = sync_or_try(dataset, values, display.notify)
        options = replace(options, remote_sidecars=snapshot.remote_sidecars)
        try:
            with closing(caption_missing(snapshot, options)) as events:
                for event in events:
                    trials.adopt_at_first_caption(snapshot, event)
                    display.show(event)
        except BudgetSpent as stop:
            display.notify(str(stop))
        except BaseException:
            in_force = trials.settle(snapshot, display.notify, finished=False)
            kept = "" if in_force else f" {trials.not_adopted(snapshot)}"
            display.finish(f"Stopped. Every finished row is saved.{kept}")
            raise
        if not trials.settle(snapshot, display.notify, finished=True) and limit != 0:
            tally = tally_of(snapshot)
            reasons = listed(tally.reasons | tally.retryable)
            raise JobError(
                trials.not_adopted(snapshot)
                + (f" Under the new settings, these failed: {reasons}." if reasons else "")
                + " To put them in force without trying them, give the same keywords to add()."
            )
        results = CaptionResults(Snapshot(dataset))
    display.finish(results.summary())
    return results


@_noting_keywords()
def add(
    source: Any = None,
    *,
    name: str | None = None,
    store: Location | None = None,
    rescan: bool = False,
    progress: bool = True,
    **settings: Any,
) -> CaptionResults:
    """Register a dataset, or put new settings in force, and caption nothing. See `caption`."""
    from caption_assets.intake.sync import sync

    notify = Display(shown=progress).notify
    with configured(source, name, store, settings, notify) as (dataset, values):
        return CaptionResults(sync(dataset, values, notify, rescan=rescan))


@_noting_keywords()
def load(name: str, *, store: Location | None = None) -> CaptionResults:
    """A dataset's results. `name` may also be the source that it reads."""
    opened, name = Store(store), os.fspath(name).rstrip("/")
    if not opened.has(name):
        from caption_assets.intake.naming import dataset_reading

        name = dataset_reading(opened, name) or name
    return CaptionResults(Snapshot(opened.dataset(name)))


@contextmanager
def configured(
    source: Any, name: str | None, store: Location | None, keywords: dict[str, Any], notify: Notify
) -> Iterator[tuple[Dataset, "Values"]]:
    """The dataset that a call means and its valid settings, for the block to put in force.

    A source that is in memory is first copied into the store, and unused copies go afterwards.
    """
    from caption_assets.intake.configure import Request, configure
    from caption_assets.intake.declared import refuse_if_declared
    from caption_assets.library.keywords import settings_from

    keywords = dict(keywords)
    config, opened = keywords.pop("config", None), Store(store)
    request = Request(None, name, Path(config) if config else None, settings_from(keywords))
    if source is None or isinstance(source, str | os.PathLike):
        target = None if source is None else os.fspath(source)
        found = configure(opened, replace(request, target=target), notify)
        refuse_if_declared(*found)
        yield found
        return

    from caption_assets.intake import spools
    from caption_assets.library.in_memory import InMemorySource
    from caption_assets.settings.layers import overlay

    rows = InMemorySource(source)
    name = rows.default_name() if name is None else name
    folder = spools.folder_for(opened, name)
    copy = opened.storage.child(f"{folder}/{rows.version()}")
    # The copy lies in the store, but paths in its rows start from where the caller is.
    defaults = {} if rows.pictures else {"source": {"picture_root": os.getcwd()}}
    request = Request(copy.root, name, request.config, overlay(defaults, request.flags))
    found = configure(opened, request, lambda text: None if copy.root in text else notify(text))
    refuse_if_declared(*found)
    try:
        rows.write(copy)
        yield found
    finally:
        spools.delete_unused(found[0], folder, keep=CaptionResults.sources_in_use())


def caption_missing(snapshot: Snapshot, options: Options) -> Generator[Event, None, None]:
    """Run the pipeline over every row that the snapshot lacks, and yield its events."""
    from caption_assets.pipeline import run

    return run.caption(snapshot, account(snapshot), options, snapshot.uncounted())
