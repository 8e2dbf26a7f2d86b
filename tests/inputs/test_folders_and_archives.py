"""What is a row, what is a column and what is left, in folders and archives as people have them."""

import json
import os
import runpy
import shutil
from pathlib import Path
from unittest import mock

import pytest

from caption_assets.sources import clutter, listing
from tests.release.test_old_sources import assert_unchanged, first_release_only
from tests.release.test_old_sources import expected as expected
from tests.sources.reading import parquet_of, tar_bytes, tar_of, write, zip_bytes, zip_of
from tests.support.cli import cli, exported, status
from tests.support.datasets import caption_missing
from tests.support.needs import SHARED, need
from tests.support.pictures import painted
from tests.trust.printed import printed_command


@pytest.fixture
def case():
    """Writes one of the sample inputs into `data`, and returns its source."""
    path = SHARED.parent / "cases" / "inputs.py"
    need(path.is_file(), f"the sample inputs are not at {path}")
    Path("data").mkdir()
    return lambda name: runpy.run_path(str(path))[name](Path("data"))


@pytest.fixture
def run(endpoint):
    """Adds the source through the command line, captions it, and returns what `add` said."""
    from caption_assets.store.datasets import Store
    from caption_assets.store.snapshot import Snapshot

    def add_and_caption(source="data", *flags):
        engine = ("--endpoint", endpoint.url, "--model", endpoint.model)
        said = cli("add", source, "--name", "set", *engine, *flags).text
        caption_missing(Snapshot(Store().dataset("set")))
        return " ".join(said.split())

    return add_and_caption


def data(files):
    return write(Path("data"), files)


def keys():
    return [row["key"] for row in exported("set")]


def job_ids():
    return {row["key"]: row["job_id"] for row in exported("set")}


def prompts(endpoint):
    return sorted(request.prompt for request in endpoint.requests)


@pytest.mark.parametrize(
    ("name", "rows", "left"),
    [
        ("recycle_bins", ["a.jpg", "b.jpg"], "everything in #recycle"),
        ("trainer_controls", ["p0.jpg", "p1.jpg"], "2 .jpg, 2 .safetensors, 2 .png"),
        ("dot_mask_files", ["p0.jpg", "p1.jpg"], "2 .mask"),
        ("zip_beside_a_banner", [f"p{n}.jpg" for n in range(20)], "1 .png, 1 .md (banner.png)"),
        ("camera_raw", ["DSC_0001.JPG", "DSC_0002.dng"], "1 .nef"),
    ],
)
def test_the_samples_give_their_rows_and_name_the_rest(case, run, name, rows, left):
    assert f"Not read: {left}" in run(case(name))
    assert keys() == rows


@pytest.mark.parametrize(
    ("name", "sidecars"),
    [("dot_mask_files", ["p0.txt", "p1.txt"]), ("camera_raw", ["DSC_0001.txt", "DSC_0002.txt"])],
)
def test_a_mask_or_a_raw_file_does_not_take_its_pictures_sidecar(case, run, name, sidecars):
    run(case(name))
    cli("export", "set", "--format", "txt", "--to", "data")
    assert sorted(path.name for path in Path("data").glob("*.txt")) == sidecars
    assert ".txt" not in run()


@pytest.mark.parametrize(
    ("name", "column", "values"),
    [
        ("zip_with_metadata", "text", [f"old {n}" for n in range(5)]),
        ("img2dataset_files", "similarity", ["0.0", "0.1", "0.2", "0.3"]),
        ("double_extension_sidecars", "txt", ["tag0, house", "tag1, house"]),
    ],
)
def test_the_samples_give_their_columns(case, run, endpoint, name, column, values):
    run(case(name), "--prompt", f"Was: {{column:{column}}}")
    assert prompts(endpoint) == [f"Was: {value}" for value in values]


def test_a_tar_of_tars_is_refused_with_the_remedy(case, run):
    with pytest.raises(AssertionError, match="Unpack the outer one"):
        run(case("nested_tars"))


def test_what_is_left_is_counted_by_extension_in_one_line(run):
    left = {"a.mp4": "x", "v/b.MP4": "x", "c.psd": "x", "more.7z": "x", "README.md": "x"}
    said = run(data({"a.jpg": 1, "a.txt": "Hi", ".DS_Store": "x", **left}))
    assert "Not read: 2 .mp4, 1 .psd, 1 .7z, 1 .md (a.mp4, c.psd, more.7z and 1 more)." in said
    assert "Unpack the .7z files" in said
    assert said.count("Not read") == 1


def test_a_folder_that_is_read_whole_gets_no_such_line(run):
    files = {"a.jpg": 1, "a.jpg.txt": "Hi", "a.json": "{}", "README.md": "x"}
    assert "Not read" not in run(data(files))


@pytest.mark.parametrize("name", ["a.7z", "a.rar"])
def test_another_kind_of_archive_is_refused_with_the_remedy(run, name):
    with pytest.raises(AssertionError, match=f"Unpack the {name[1:]} files"):
        run(data({name: "x"}) / name)


def test_a_tars_clutter_is_no_row_and_is_counted_on_every_run(run):
    members = {"a.jpg": 1, "a.mask": 8, "a.mp4": "x", "@Recycle/b.jpg": 9, "in.tar": tar_of([7])}
    for _ in range(2):
        said = run(data({"a.tar": tar_bytes({**members, "c.jpg": 2})}))
        assert "Not read: 1 .mask, 1 .mp4, 1 .jpg, 1 .tar inside archives." in said
    assert keys() == ["a", "c"]
    assert status("set")["captioned"] == 2


def test_names_that_only_resemble_clutter_are_rows(run):
    rows = ["controls/a.jpg", "face.jpg", "face_mask.jpg", "gas.mask.jpg", "trash/a.jpg"]
    bins = ["@Recycle/a.jpg", "x/$Recycle.Bin/a.jpg", "@__thumb/a.jpg", "#snapshot/1/a.jpg"]
    run(data({name: n for n, name in enumerate([*rows, *bins, "face.mask.png"])}))
    assert keys() == rows


def test_control_pictures_are_sent_when_asked_for(run, endpoint):
    data({"train/a.jpg": 1, "_controls/a.png": 2})
    run("data", "--image-column", "train", "--image-column", "_controls")
    assert [request.numbers for request in endpoint.requests] == [[1, 2]]


def test_a_json_sidecar_changes_its_row_only_when_its_fields_change(run, endpoint):
    huge = json.dumps({"who": "Bo", "imageData": "x" * 100_000})
    data({"a.jpg": 1, "a.json": '{"who": "Al"}', "b.jpg": 2, "b.jpg.json": huge})
    flags = ("--prompt", "By {column:who}")
    run("data", *flags)
    first = job_ids()
    assert "imageData" not in json.dumps(exported("set"))
    shutil.move("data", "original")
    shutil.copytree("original", "data", copy_function=shutil.copy)
    run("data", *flags)
    assert job_ids() == first

    data({"a.json": '{"who": "Di"}'})
    run("data", *flags)
    assert prompts(endpoint) == ["By Al", "By Bo", "By Di"]
    assert job_ids()["b.jpg"] == first["b.jpg"]


def test_a_broken_json_sidecar_is_named_and_its_picture_captioned(run):
    assert "Cannot be read as JSON: a.json" in run(data({"a.jpg": 1, "a.json": "{"}))
    assert keys() == ["a.jpg"]


def test_an_exported_sidecar_does_not_hide_a_taggers(run, endpoint):
    flags = ("--prompt", "Tags: {column:txt}")
    run(data({"a.jpg": 1, "a.jpg.txt": "cat"}), *flags)
    cli("export", "set", "--format", "txt", "--to", "data")
    run("data", *flags)
    data({"a.jpg.txt": "dog"})
    run("data", *flags)
    assert prompts(endpoint) == ["Tags: cat", "Tags: dog"]


def test_a_zip_on_its_second_day(run, endpoint):
    run(data({"a.zip": zip_bytes({"../up.jpg": 1, "x/b.jpg": 2, "x/b.txt": "Hi"})}))
    first = job_ids()
    os.utime("data/a.zip", (1, 1))
    data({"metadata.csv": "file_name,n\nother.jpg,1\n"})
    assert "Not read: 1 .csv" in run()
    assert job_ids() == first

    data({"a.zip": zip_bytes({"new.jpg": 3, "../up.jpg": 1, "x/b.jpg": 2})})
    run()
    assert sorted(request.numbers for request in endpoint.requests) == [[1], [2], [3]]
    cli("export", "set", "--format", "txt", "--pictures", "--to", "out")
    assert Path("out/_/up.jpg").read_bytes() == painted(1)
    assert Path("out/x/b.txt").read_text().strip() == "A picture of number 2."


@first_release_only
def test_a_released_dataset_takes_nothing_from_new_kinds_of_file(expected, endpoint):
    raw = b"FUJIFILMCCD-RAW " + painted(9)
    write(Path("folder"), {"new.raf": raw, "more.zip": zip_of([7]), "00001.json": '{"n": 1}'})
    write(Path("tars"), {"more.zip": zip_of([7])})
    assert "add folder --rescan" in " ".join(cli("run", "folder").text.split())
    assert "--rescan" not in cli("run", "tars").text
    assert endpoint.count == 0
    for name in ("folder", "tars"):
        assert_unchanged(name, expected[name])


def as_first_released(run, *flags):
    """Adds `data` under the first release's rules, by which masks and bins were rows."""
    with (
        mock.patch.object(listing, "RULES", 0),
        mock.patch.object(clutter, "find", return_value=set()),
        mock.patch.object(clutter, "_BINS", frozenset()),
    ):
        run("data", *flags)


def test_an_old_dataset_keeps_its_clutter_and_its_prompts_until_a_rescan(run, endpoint):
    data({"a.jpg": 1, "a.jpg.txt": "cat", "a.mask": 2, "#recycle/b.jpg": 3})
    flags = ("--prompt", "Tags: {column:txt}")
    as_first_released(run, *flags)
    first, asked = job_ids(), endpoint.count
    data({"#recycle/c.jpg": 4})
    assert "--rescan" in run()
    assert (job_ids(), endpoint.count, status("set")["total"]) == (first, asked, 3)
    run("data", "--rescan")
    assert (keys(), endpoint.requests[-1].prompt) == (["a.jpg"], "Tags: cat")


def test_the_printed_command_gives_an_old_dataset_the_rows_of_its_zip(run, endpoint):
    data({"banner.png": 99, "images.zip": zip_of(range(5))})
    as_first_released(run)
    said = cli("add", "set").text
    assert keys() == ["banner.png"]
    cli(*printed_command(said, "To take them in"))
    assert "--rescan" not in run()
    assert (len(keys()), endpoint.count) == (5, 6)


def test_a_zip_beside_a_table_of_pictures_is_left(run):
    assert "1 .zip (raw.zip)" in run(
        data({"a.parquet": parquet_of([1]), "raw.zip": zip_of([2, 3])})
    )
    assert len(keys()) == 1
