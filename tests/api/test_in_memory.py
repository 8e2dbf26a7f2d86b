"""A Dataset or an Arrow table as the source."""

import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pytest

import caption_assets as ca
from caption_assets.errors import UsageError
from caption_assets.library import in_memory
from tests.api.helpers import pets, run, said, shown
from tests.support.cli import cli
from tests.support.datasets import asked
from tests.support.pictures import painted, write_folder


def copies():
    return {path: path.stat().st_mtime_ns for path in Path("captions/.sources").rglob("*.parquet")}


def check(results, numbers):
    dataset = results.to_dataset()
    assert [(shown(row["image"]), row["number"], row["caption"]) for row in dataset] == [
        (number, number, said(number)) for number in numbers
    ]
    return dataset


def test_a_shuffled_and_filtered_dataset_comes_back_in_its_order(endpoint, monkeypatch):
    monkeypatch.setattr(in_memory, "_FILE_BYTES", 1)
    source = pets(range(80)).shuffle(seed=1).filter(lambda row: row["number"] % 9)
    numbers = list(source["number"])

    dataset = check(run(source.with_transform(lambda _: 1 / 0), endpoint), numbers)
    assert {name: dataset.features[name] for name in source.features} == source.features
    assert asked(endpoint) == sorted(numbers)
    assert len(copies()) == 3


def test_the_same_rows_are_not_written_again_and_a_reshuffle_is_free(endpoint):
    source = pets(range(6))
    first = run(source, endpoint)
    asked(endpoint)
    before, manifests = copies(), sorted(Path("captions/set/manifests").glob("*.json"))
    run(source.with_format("numpy", columns=["label"]), endpoint)
    assert copies() == before
    assert sorted(Path("captions/set/manifests").glob("*.json")) == manifests

    shuffled = source.shuffle(seed=2)
    check(run(shuffled, endpoint), list(shuffled["number"]))
    check(first, range(6))
    del first
    check(run(source.select([4, 1]), endpoint), [4, 1])
    assert asked(endpoint) == []
    assert len(copies()) == 1


def test_with_no_name_only_the_same_rows_share_a_dataset(endpoint):
    one = run(pets(range(4)), endpoint, name=None)
    other = run(pets(range(4, 8)), endpoint, name=None)
    asked(endpoint)

    assert run(pets(range(4)).shuffle(seed=3), endpoint, name=None).name == one.name != other.name
    assert asked(endpoint) == []
    check(ca.load(other.name), range(4, 8))


def test_images_given_by_path_are_read_and_followed(endpoint):
    write_folder(Path("photos"), [0, 1])
    source = pets(range(3), image=lambda n: str(Path(f"photos/{n:05}.jpg").absolute()))
    table = run(source, endpoint).to_arrow()
    assert table["caption"].to_pylist() == [said(0), said(1), None]
    assert table["status"][2].as_py() == "failed"

    Path("photos/00001.jpg").write_bytes(painted(7))
    assert run(source, endpoint).to_arrow()["caption"].to_pylist() == [said(0), said(7), None]


def test_paths_in_a_table_start_from_the_working_folder(endpoint):
    write_folder(Path("photos"), [3])
    table = run(pa.table({"path": ["photos/00003.jpg"]}), endpoint).to_arrow()
    assert table.select(["path", "caption"]).to_pylist() == [
        {"path": "photos/00003.jpg", "caption": said(3)}
    ]


def test_a_renamed_feature_is_kept(endpoint):
    dataset = run(pets([1]).rename_column("label", "status"), endpoint).to_dataset()
    assert dataset.features["source_status"].names == ["cat", "dog"]


def test_the_copy_survives_a_rename_and_a_move_and_goes_with_rm(endpoint, monkeypatch, tmp_path):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    run(pets(range(3)), endpoint, limit=2)
    cli("rename", "set", "old")
    run(pets([8]), endpoint)
    shutil.move(tmp_path / "project", tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    asked(endpoint)

    check(ca.caption("old"), range(3))
    assert asked(endpoint) == [2]
    cli("rm", "set", "--yes")
    check(ca.load("old"), range(3))
    assert len(copies()) == 1
    cli("rm", "old", "--yes")
    assert not copies()


@pytest.mark.parametrize(
    ("source", "keywords", "message"),
    [
        (lambda: datasets.DatasetDict(test=pets([1])), {}, r"source\['test'\]"),
        (lambda: pets([1]).to_iterable_dataset(), {}, "IterableDataset"),
        (lambda: pets([1]).select([]), {}, "no rows"),
        (lambda: pa.table({"number": [1]}), {}, "no column of pictures"),
        (lambda: pets([1]), {"name": "../up"}, "cannot be a dataset's name"),
        (lambda: pets([1]), {"promt": "Hi."}, "Did you mean 'prompt'"),
        (lambda: pets([1]), {"price": {"input": 1, "output": 2}}, "Pass engine={'price'"),
        (lambda: pets([1]), {"stages": [len]}, "not marked as a step"),
        (lambda: pets([1]), {"limit": -1}, "limit cannot be -1"),
    ],
)
def test_a_mistake_is_explained_and_leaves_nothing(endpoint, source, keywords, message):
    with pytest.raises(UsageError, match=message):
        run(source(), endpoint, **keywords)
    assert not list(Path().rglob("*.parquet"))
