"""`status` of 100M rows with its cache, and a `run` with nothing to do

The 1,000 shards' result files are hard links to the first shard's, and so their cached tallies
are copies of its.
"""

import sqlite3
from contextlib import closing
from itertools import cycle
from pathlib import Path

from benchmarks.scale.cold_status import status_of
from benchmarks.scale.measuring import command, working_in
from benchmarks.scale.stores import (
    SHARD_ROWS,
    link_results,
    made_once,
    opened,
    url_lists,
    write_results,
)
from caption_assets.orchestration.binding import shard_key
from caption_assets.orchestration.internals import open_instance
from caption_assets.orchestration.mirror import partitions_def, register_partitions
from caption_assets.orchestration.reports import ChunkReports, by_asset
from caption_assets.store.accounting import account
from caption_assets.store.counts import TallyCache

ROWS = 100_000_000


def measure(bench):
    folder = made_once(bench.data / "100M", _make)

    def one_round():
        yield "status", status_of(ROWS)
        yield "run", _idle_run()

    with working_in(folder):
        seconds, _ = bench.medians(one_round)
        _check_all_green(opened(folder))
    bench.at_most("status", seconds["status"], 3, "s")
    bench.at_most("run", seconds["run"], 15, "s")


def _idle_run():
    said, cost = command("run", "set")
    assert f"{ROWS:,} captioned, 0 failed, 0 missing" in said, said
    return cost


def _make(folder):
    with working_in(folder):
        snapshot = url_lists(folder, ROWS // SHARD_ROWS, SHARD_ROWS)
        first, *others = snapshot.shards
        originals = write_results(snapshot, snapshot.chunks([first]))
        link_results(snapshot, snapshot.chunks(others), originals)
        _fill_cache(snapshot, list(account(snapshot, snapshot.chunks([first])).values()))
        _turn_green(snapshot, folder / "dagster_home")


def _fill_cache(snapshot, tallies):
    cache = TallyCache(snapshot)
    for (chunk, files), tally in zip(snapshot.stored(), cycle(tallies)):
        cache.put(chunk, files, tally)
    cache.save()


def _turn_green(snapshot, home):
    """Leave an event for every chunk, as the run that captioned them would have. Dagster takes
    minutes to store 50,000, so each asset's first is reported and the rest are copied from it."""
    copies = []
    with open_instance() as instance:
        register_partitions(instance, snapshot)
        for tallies in by_asset(snapshot, account(snapshot)).values():
            first, *others = tallies
            event = ChunkReports(snapshot).materialization(first, tallies[first])
            instance.report_runless_asset_event(event)
            copies += [(first.partition, chunk.partition) for chunk in others]
    with closing(sqlite3.connect(Path(home, "history/runs/index.db"))) as events, events:
        ids = dict(events.execute("SELECT partition, id FROM event_logs"))
        same = "run_id, dagster_event_type, timestamp, step_key, asset_key"
        events.executemany(
            f"""INSERT INTO event_logs (partition, event, {same})
                SELECT ?3, replace(event, ?2, ?3), {same} FROM event_logs WHERE id = ?1""",
            [(ids[first], first, other) for first, other in copies],
        )


def _check_all_green(snapshot):
    with open_instance() as instance:
        for asset, shards in snapshot.assets().items():
            keys = [chunk.partition for chunk in snapshot.chunks(shards)]
            colours = instance.get_status_by_partition(
                shard_key(snapshot.name, asset), keys, partitions_def(snapshot.name, asset)
            )
            assert {colour and colour.value for colour in colours.values()} == {"MATERIALIZED"}
