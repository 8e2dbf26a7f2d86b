"""A backfill's run goes on into the next runs' chunks, until one of those is captioning."""

import uuid
from contextlib import closing
from pathlib import Path

import dagster as dg
import pytest

from caption_assets import build_defs
from caption_assets.orchestration.local import publish
from caption_assets.pipeline.options import Options
from caption_assets.pipeline.run import caption
from caption_assets.store.accounting import account
from caption_assets.store.claims import Claims
from tests.support.daemon import colours, open_home
from tests.support.datasets import added, asked, caption_missing, captioned_numbers
from tests.support.pictures import write_parquet


@pytest.fixture
def snapshot(endpoint, monkeypatch):
    """Three shards of three chunks."""
    monkeypatch.setenv("DAGSTER_HOME", str(Path("dagster_home").absolute()))
    for shard in range(3):
        write_parquet(Path(f"data/{shard}.parquet"), range(30 * shard, 30 * shard + 30))
    snapshot = added("data", endpoint, chunk_size=10)
    publish(snapshot)
    return snapshot


def asking_for(snapshot, first, last, backfill="ours"):
    chunks = list(snapshot.chunks())
    return dg.AssetKey(["set", chunks[first].place.asset]), {
        "dagster/backfill": backfill,
        "dagster/asset_partition_range_start": chunks[first].partition,
        "dagster/asset_partition_range_end": chunks[last].partition,
    }


def enqueue(key, tags, status=dg.DagsterRunStatus.STARTING):
    run = dg.DagsterRun("job", str(uuid.uuid4()), asset_selection={key}, status=status, tags=tags)
    with open_home() as instance:
        instance.add_run(run)


def materialize(key, tags):
    defs = build_defs()
    with open_home() as instance:
        return dg.materialize(
            defs.assets, instance=instance, resources=defs.resources, selection=[key], tags=tags
        )


def test_only_what_this_backfill_still_wants_is_read_ahead(snapshot, endpoint):
    enqueue(*asking_for(snapshot, 3, 4))
    enqueue(*asking_for(snapshot, 6, 6, backfill="another"))
    enqueue(*asking_for(snapshot, 7, 8), dg.DagsterRunStatus.CANCELED)

    materialize(*asking_for(snapshot, 0, 2))
    assert asked(endpoint) == list(range(50))
    assert colours()[:4] == ["green", "green", "green", None]

    # The next run finds its own rows done, and takes over the reading ahead.
    enqueue(*asking_for(snapshot, 8, 8))
    materialize(*asking_for(snapshot, 3, 4))
    assert asked(endpoint) == list(range(80, 90))
    assert colours()[:6] == ["green"] * 5 + [None]
    assert captioned_numbers(snapshot) == [*range(50), *range(80, 90)]


def test_a_fault_in_the_next_runs_shard_does_not_fail_this_run(snapshot):
    enqueue(*asking_for(snapshot, 3, 5))
    Path("data/1.parquet").unlink()
    assert materialize(*asking_for(snapshot, 0, 2)).success
    assert captioned_numbers(snapshot) == list(range(30))


def test_it_stops_for_a_newer_run_but_not_for_an_older_one(snapshot, endpoint):
    storage, chunks, newer = snapshot.dataset.storage, list(snapshot.chunks()), []

    def ahead():
        yield from chunks[1:3]
        newer.append(Claims(storage, "newer"))
        yield from chunks[3:]

    with closing(Claims(storage, "older")):
        list(caption(snapshot, account(snapshot, chunks[:1]), Options("this", read_ahead=ahead())))
    newer[0].close()
    assert asked(endpoint) == list(range(30))
    caption_missing(snapshot)
    assert asked(endpoint) == list(range(30, 90))
