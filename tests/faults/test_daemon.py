"""Dagster's UI, its daemon and their runs all die in mid-backfill, as they do in a reboot."""

from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from caption_assets.orchestration.names import PROCESS_TAG
from tests.faults.promises import LONG, count_so_far, saved, stall_after
from tests.support.cli import cli
from tests.support.daemon import colours, open_home, running_ui, runs
from tests.support.datasets import asked
from tests.support.needs import eventually, free_port
from tests.support.pictures import write_parquet

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not LONG, reason="in the long set")]


def kill_the_ui_on(port):
    (ui,) = [child for child in psutil.Process().children() if str(port) in child.cmdline()]
    for process in [ui, *ui.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def runs_at_work():
    return sum(bool(run.tags.get(PROCESS_TAG)) for run in runs())


def backfill_statuses():
    with open_home() as instance:
        return [backfill.status.value for backfill in instance.get_backfills()]


@pytest.mark.timeout(1200)
def test_a_backfill_carries_on_by_itself_once_the_ui_is_started_again(endpoint):
    for shard in range(2):
        write_parquet(Path(f"data/{shard}.parquet"), range(40 * shard, 40 * shard + 40))
    flags = ["--endpoint", endpoint.url, "--chunk-size", 10, "--concurrency", 2]
    cli("add", "data", "--name", "set", *flags)
    go_on, port = stall_after(endpoint, 25), free_port()

    with running_ui(port=port):
        cli("backfill", "set")
        eventually(lambda: count_so_far() == 25 and runs_at_work() == 2, 400, every=1)
        kill_the_ui_on(port)
    kept = saved()
    endpoint.reset()
    go_on.set()

    with running_ui():
        eventually(lambda: backfill_statuses() != ["REQUESTED"], 400, every=1)
    assert sorted(kept + asked(endpoint)) == saved() == list(range(80))
    assert backfill_statuses() == ["COMPLETED_SUCCESS"]
    assert colours() == ["green"] * 8
    assert all(run.is_finished for run in runs())
