"""What idle sensors ask of the store, and that they still notice every change."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pytest

from caption_assets import build_defs
from caption_assets.orchestration import store_watch, upkeep
from caption_assets.orchestration.store_watch import SHARDS_A_TICK, StoreWatch
from caption_assets.store import change_token
from caption_assets.store.claims import Claims
from caption_assets.store.edits import reopened
from caption_assets.store.local_storage import LocalStorage
from caption_assets.store.manifest import Counted
from caption_assets.store.replacements import save_replacement
from caption_assets.store.snapshot import Snapshot
from tests.exports.helpers import edit
from tests.support.dagster_runs import Sensor
from tests.support.datasets import added, asked, caption_missing, captioned, result_files
from tests.support.pictures import write_parquet

SENSORS = ("caption_assets_upkeep", "set_healing", "set_exports")
EXPORTS = {"all": {"to": "all.jsonl"}}


def shards(count):
    for number in range(count):
        write_parquet(Path(f"data/{number:03}.parquet"), [number])
    return "data"


@contextmanager
def store_requests():
    made = []

    def counting(method):
        return lambda storage, *args: made.append(args[0]) or method(storage, *args)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("files", "folders", "read", "read_range", "write", "create", "delete"):
            patch.setattr(LocalStorage, name, counting(getattr(LocalStorage, name)))
        yield made


def most_requests_of_an_idle_tick(instance, endpoint, count):
    """By sensor, over a whole round of the scan."""
    captioned(shards(count), endpoint, exports=EXPORTS)
    defs = build_defs()
    assert Sensor(instance, "set_exports", lambda: defs).run().success
    most = {}
    for name in SENSORS:
        sensor, counts = Sensor(instance, name, lambda: defs), []
        assert not sensor.tick()
        for _ in range(count // SHARDS_A_TICK + 1):
            with store_requests() as made:
                assert not sensor.tick()
            counts.append(len(made))
        most[name] = max(counts)
    return most


@pytest.mark.heavy
def test_idle_ticks_ask_as_much_of_200_shards_as_of_2(instance, endpoint, monkeypatch):
    # With no more than 2 shards a tick, both datasets fill the scan, and must cost just the same.
    monkeypatch.setattr(store_watch, "SHARDS_A_TICK", 2)
    monkeypatch.setattr(upkeep, "_BUDGET_SECONDS", float("inf"))
    # The rare look at pending settings then falls in every tick, and is counted too.
    monkeypatch.setattr(upkeep, "_WEIGHTS_SECONDS", 1e-6)
    few = most_requests_of_an_idle_tick(instance, endpoint, 2)
    assert most_requests_of_an_idle_tick(instance, endpoint, 200) == few


def test_sensors_of_an_incomplete_dataset_list_only_a_few_shards(instance, endpoint):
    captioned(shards(20), endpoint, exports=EXPORTS, options={"limit": 15})
    for name in ("set_healing", "set_exports"):
        sensor = Sensor(instance, name)
        sensor.tick()
        with store_requests() as made:
            sensor.tick()
        assert sum(str(path).startswith("results") for path in made) == 2 * SHARDS_A_TICK


def test_counts_of_archives_are_read_once(endpoint):
    snapshot = added(shards(3), endpoint)
    for shard in snapshot.shards:
        snapshot.save_count(Counted(shard, None))
    uncounted = [msgspec.structs.replace(shard, rows=None) for shard in snapshot.shards]
    listing = msgspec.structs.replace(snapshot.manifest.listing, shards=uncounted)
    manifest = msgspec.structs.replace(snapshot.manifest, listing=listing)
    Snapshot(snapshot.dataset, manifest)
    with store_requests() as made:
        assert not Snapshot(snapshot.dataset, manifest).uncounted()
    assert made == ["manifests/counts"]


class Watched:
    """A watch on 5 shards that scans one a tick, and goes through JSON as a cursor does."""

    def __init__(self, snapshot):
        self.snapshot, self.cursor = snapshot, b"{}"
        assert self.sees_a_change()
        assert not any(self.sees_a_change() for _ in range(11))

    def sees_a_change(self):
        watch = msgspec.json.decode(self.cursor, type=StoreWatch)
        stored = watch.update(Snapshot(self.snapshot.dataset))
        self.cursor = msgspec.json.encode(watch)
        return stored is not None


@pytest.fixture
def watched(endpoint, monkeypatch):
    monkeypatch.setattr(store_watch, "SHARDS_A_TICK", 1)
    return Watched(captioned(shards(5), endpoint, options={"limit": 4}))


def reopened_row(snapshot):
    return [reopened(snapshot.results.records(next(snapshot.chunks()))[0], "redo")]


def killed_run(snapshot):
    Claims(snapshot.dataset.storage, "killed")
    snapshot.results.write_part(reopened_row(snapshot))


NOTED = {
    "run": caption_missing,
    "killed run": killed_run,
    "edit": lambda snapshot: edit(snapshot, 0, "Corrected."),
    "replace": lambda snapshot: save_replacement(snapshot.dataset.storage, "picture", "photo"),
    "commit": lambda snapshot: snapshot.results.commit(reopened_row(snapshot)),
    "set aside": lambda snapshot: snapshot.results.set_aside(snapshot.stored()[0][1][0]),
    "no token": lambda snapshot: snapshot.dataset.storage.delete([change_token.PATH]),
}
UNNOTED = {
    "deleted": lambda _: result_files()[0].unlink(),
    "damaged": lambda _: result_files()[-1].write_bytes(b"cut"),
    "all deleted": lambda _: shutil.rmtree("captions/set/results"),
    "killed writer": lambda snapshot: snapshot.results.write_part(reopened_row(snapshot)),
}


@pytest.mark.parametrize("change", NOTED)
def test_the_products_own_changes_are_seen_at_the_next_tick(watched, change):
    NOTED[change](watched.snapshot)
    assert watched.sees_a_change()
    assert not watched.sees_a_change()


@pytest.mark.parametrize("change", UNNOTED)
def test_other_changes_are_seen_once_within_two_rounds(watched, change):
    UNNOTED[change](watched.snapshot)
    assert sum(watched.sees_a_change() for _ in range(10)) == 1


def test_healing_finds_a_deleted_file_among_more_shards_than_a_tick_scans(instance, endpoint):
    snapshot = captioned(shards(20), endpoint)
    heal = Sensor(instance, "set_healing")
    assert not heal.tick()
    snapshot.dataset.storage.delete([snapshot.stored()[11][1][0].path])
    endpoint.reset()
    assert not heal.tick()
    assert not heal.tick()
    assert heal.run().success
    assert asked(endpoint) == [11]
    assert not heal.tick()


def test_no_export_starts_after_a_loss_that_the_scan_has_not_reached(instance, endpoint):
    snapshot = captioned(shards(20), endpoint, exports=EXPORTS)
    sensor = Sensor(instance, "set_exports")
    assert sensor.run().success
    assert not sensor.tick()
    snapshot.dataset.storage.delete([snapshot.stored()[-1][1][0].path])
    Path("all.jsonl").unlink()
    assert not sensor.tick()
    assert "missing" in sensor.skipped
