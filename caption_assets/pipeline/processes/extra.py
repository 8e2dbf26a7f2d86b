"""The work of an extra process: it captions as a worker does, and reports to the first process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

from caption_assets.errors import BudgetSpent, CaptionAssetsError
from caption_assets.pipeline.options import Options
from caption_assets.pipeline.processes.messages import DRAIN, READY, Assignment, received, send
from caption_assets.pipeline.run import caption
from caption_assets.pipeline.runtime import collect_rarely_until_exit
from caption_assets.store.accounting import account
from caption_assets.store.datasets import Dataset, Store
from caption_assets.store.snapshot import Snapshot


class _Assigned(Dataset):
    """The dataset under the first process's settings."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(Store(assignment.store), assignment.name)
        self._saved = assignment.saved_settings

    def saved_settings(self) -> dict[str, Any] | None:
        return self._saved


def work(orders: IO[bytes], reports: IO[bytes]) -> None:
    collect_rarely_until_exit()
    inbox = received(orders)
    if (assignment := next(inbox, None)) is None:
        return
    try:
        _caption(assignment, inbox, reports)
    except BudgetSpent:
        pass  # The first process meets the same limit, and tells the user.
    except (CaptionAssetsError, OSError) as error:
        send(reports, CaptionAssetsError(str(error)))


def _caption(assignment: Assignment, inbox: Iterator[Any], reports: IO[bytes]) -> None:
    snapshot = Snapshot(_Assigned(assignment), assignment.manifest)
    tallies = account(snapshot)
    send(reports, READY)
    processes: int = next(inbox, 0)
    if not processes:
        return
    options = Options(**assignment.options, sharing=lambda: processes)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())

    def obey() -> None:
        nonlocal processes
        for order in inbox:
            if order == DRAIN:
                options.drain.set()
            else:
                processes = order
        stop.set()

    threading.Thread(target=obey, daemon=True).start()
    with closing(caption(snapshot, tallies, options, snapshot.uncounted())) as events:
        for event in events:
            send(reports, event)
            if stop.is_set():
                break
