"""`verify`, `diff` and `prune`."""

import json
import zlib
from pathlib import Path

import pyarrow.parquet as pq

from caption_assets.store.claims import Claims
from caption_assets.store.edits import EditBatch, load_edits, save_batch
from tests.support.cli import cli, status
from tests.support.datasets import added, asked, captioned, captioned_numbers, result_files
from tests.support.pictures import painted, write_folder, write_parquet


def stored_files():
    return {path: path.read_bytes() for path in Path("captions").rglob("*") if path.is_file()}


def test_verify_sets_aside_exactly_the_damaged_files(endpoint):
    captioned(write_parquet(Path("a.parquet"), range(9)), endpoint, chunk_size=3)
    assert "3 result files: 0 damaged" in cli("verify", "set").out
    first, bad, last = result_files()
    bad.write_bytes(bad.read_bytes().replace(b"PAR1", b"PAR2", 1))

    assert bad.name in cli("verify", "set", code=1).out
    assert result_files() == [first, last]
    assert [file.name for file in Path("captions/set/damaged").rglob("*.parquet")] == [bad.name]
    assert status("set")["missing"] == 3


def test_diff_names_what_changed_in_a_folder_and_writes_nothing(endpoint):
    folder = write_folder(Path("photos"), range(4))
    captioned(folder, endpoint, prompts=["One.", "Two."])
    (folder / "00000.jpg").unlink()
    (folder / "00001.jpg").write_bytes(painted(50))
    write_folder(folder, [8, 9])
    before = stored_files()

    assert json.loads(cli("diff", "set", "--json").out) == {
        "added": {"00008.jpg": 1, "00009.jpg": 1},
        "changed": {"00001.jpg": 1},
        "removed": {"00000.jpg": 1},
        "recipe_changed": False,
        "missing": 3,
        "most_calls": 6,
        "cost": None,
        "cost_unknown_because": "the model has no known price. Set engine.price.",
    }
    assert "at most 5 model calls" in cli("diff", "set", "--prompt", "Three.").out
    assert stored_files() == before

    captioned(folder, endpoint)
    assert "added: 0 files" in cli("diff", "set").out
    assert "added: 2 files" in cli("diff", "set", "--since", 1).out


def test_diff_goes_by_shard_for_tables(endpoint):
    for name in "abc":
        write_parquet(Path(f"data/{name}.parquet"), range(2))
    captioned("data", endpoint)
    Path("data/a.parquet").rename("data/d.parquet")
    write_parquet(Path("data/b.parquet"), range(5))

    found = json.loads(cli("diff", "set", "--json").out)
    assert [found[key] for key in ("added", "changed", "removed", "most_calls")] == [
        {"d.parquet": 2},
        {"b.parquet": 5},
        {"a.parquet": 2},
        7,
    ]


def test_prune_waits_for_a_finished_dataset_says_what_goes_and_keeps_edits(endpoint):
    folder = write_folder(Path("photos"), range(3))
    storage = captioned(folder, endpoint, prompts=["Old."]).dataset.storage
    save_batch(storage, EditBatch(captions={"hash": "Mine."}))
    added(folder, endpoint, prompts=["New."])
    assert "3 of 3 rows are missing" in cli("prune", "set", "--yes", code=2).text
    snapshot = captioned(folder, endpoint)
    live = Claims(storage, "run")
    assert "under way" in cli("prune", "set", "--yes", code=2).text
    live.close()

    assert "3 captions of recipe" in cli("prune", "set", code=1).out
    assert len(result_files()) == 2
    cli("prune", "set", "--yes")
    assert len(result_files()) == 1
    assert (captioned_numbers(snapshot), load_edits(storage)) == ([0, 1, 2], {"hash": "Mine."})
    assert "nothing to prune" in cli("prune", "set").out


def test_prune_deleted_leaves_no_trace_of_a_removed_picture(endpoint):
    folder = write_folder(Path("photos"), range(3))
    (folder / "secret-77.jpg").write_bytes(painted(77))
    captioned(folder, endpoint)
    (folder / "secret-77.jpg").unlink()
    added(folder, endpoint)
    cli("prune", "set", "--deleted", "--yes")

    for path in filter(Path.is_file, [*Path("captions").rglob("*"), *Path(".cache").rglob("*")]):
        data = path.read_bytes()
        if path.suffix == ".parquet":
            data = repr(pq.read_table(path).to_pylist()).encode()
        elif path.parent.name == "blobs":
            data = zlib.decompress(data)
        assert b"secret-77" not in data and b"number 77" not in data, path

    endpoint.reset()
    (folder / "back-77.jpg").write_bytes(painted(77))
    assert captioned_numbers(captioned(folder, endpoint)) == [0, 1, 2, 77]
    assert asked(endpoint) == [77]
