from pathlib import Path

from caption_assets.orchestration import internals
from caption_assets.orchestration.mirror import colour_events, corrections, register_partitions
from caption_assets.store.accounting import account
from tests.support.datasets import captioned
from tests.support.pictures import write_parquet


def test_a_new_home_is_coloured_in_instalments_by_runs_and_in_full_by_upkeep(endpoint, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(Path("dagster_home").absolute()))
    snapshot = captioned(write_parquet(Path("a.parquet"), range(5)), endpoint, chunk_size=1)
    tallies = account(snapshot)
    keys = [chunk.partition for chunk in tallies]
    with internals.open_instance() as instance:
        register_partitions(instance, snapshot)
        for expected in (keys[:2], keys[2:4]):
            events = list(colour_events(instance, snapshot, tallies, most=2))
            assert [event.partition for event in events] == expected
            for event in events:
                instance.report_runless_asset_event(event)
        for event in corrections(instance, snapshot, tallies):
            instance.report_runless_asset_event(event)
        assert not list(colour_events(instance, snapshot, tallies))
