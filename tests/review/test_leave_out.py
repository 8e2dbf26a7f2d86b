"""A row that a person leaves out is in no export, whatever it comes to be called."""

import io
import json
import tarfile
from pathlib import Path
from typing import get_args

import pyarrow.parquet as pq
import pytest

from caption_assets.exports.run import content_version, export
from caption_assets.settings.exports import ExportSettings, Standalone
from tests.support.cli import cli, exported
from tests.support.datasets import captioned
from tests.support.pictures import painted, write_folder, write_parquet


@pytest.fixture
def snapshot(endpoint):
    return captioned(write_folder(Path("photos"), [1, 2, 3]), endpoint)


def keys():
    return sorted(row["key"] for row in exported("set"))


def names(folder, pattern="*.txt"):
    return sorted(path.name for path in Path(folder).glob(pattern))


def test_every_format_leaves_it_out_and_counts_it(snapshot):
    before = content_version(snapshot)
    cli("leave-out", "set", "00002.jpg")
    assert content_version(snapshot) != before
    formats = [name for name in get_args(Standalone) if name != "lance"]
    for name in (*formats, "txt", "kohya", "diffusion_pipe"):
        settings = ExportSettings(to=f"out/{name}", format=name)
        outcome = export(snapshot, settings, print)
        assert (outcome.rows, outcome.left_out) == (2, {"left_out": 1}), name
        assert any("as you chose" in line and "00002.jpg" in line for line in outcome.warnings)
    written = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert b"number 3" in written
    assert b"number 2" not in written
    assert cli("leave-out", "set").out.split() == ["00002.jpg"]
    cli("undo", "set")
    assert (len(keys()), content_version(snapshot)) == (3, before)


def test_our_files_for_it_go_and_a_persons_stay(snapshot):
    Path("photos/00003.txt").write_text("My own words.", encoding="utf-8")
    cli("edit", "set", "--from-sidecars", "photos")
    targets = [("photos",), ("copies", "--pictures")]
    for target in targets:
        cli("export", "set", "--format", "txt", "--to", *target)
    cli("leave-out", "set", "00002.jpg", "00003.jpg")
    said = [cli("export", "set", "--format", "txt", "--to", *target).text for target in targets]
    assert names("photos") == ["00001.txt", "00003.txt"]
    assert "where a trainer will find them" in said[0]
    assert names("copies", "0*") == ["00001.jpg", "00001.txt"]

    cli("leave-out", "set", "--put-back", "--key", "*")
    cli("export", "set", "--format", "txt", "--to", "photos")
    assert len(names("photos")) == 3


def test_the_mark_follows_the_picture_and_not_its_name(snapshot, endpoint):
    cli("leave-out", "set", "00002.jpg")
    Path("photos/00002.jpg").rename("photos/renamed.jpg")
    Path("photos/copy.jpg").write_bytes(painted(2))
    Path("photos/00002.jpg").write_bytes(painted(9))
    captioned("photos", endpoint)
    assert keys() == ["00001.jpg", "00002.jpg", "00003.jpg"]


def test_one_of_two_exact_copies_is_left_out_through_any_renaming(endpoint):
    photos = write_folder(Path("photos"), [1])
    (photos / "twin.jpg").write_bytes(painted(1))
    captioned(photos, endpoint)
    cli("export", "set", "--format", "txt", "--to", photos)
    cli("leave-out", "set", "twin.jpg")
    cli("export", "set", "--format", "txt", "--to", photos)
    assert names(photos) == ["00001.txt"]
    for old, new, kept in [("twin", "a", "00001"), ("00001", "b", None)]:
        (photos / f"{old}.jpg").rename(photos / f"{new}.jpg")
        captioned(photos, endpoint)
        [key] = keys()
        assert kept is None or key == f"{kept}.jpg"


def test_a_copy_of_the_sources_shards_has_no_caption_for_it(endpoint):
    captioned(write_parquet(Path("data/0.parquet"), [1, 2]).parent, endpoint)
    cli("export", "set", "--format", "shards", "--to", "out")
    cli("leave-out", "set", "--filter", "number = 2")
    cli("export", "set", "--format", "shards", "--to", "out")
    assert pq.read_table("out/0.parquet")["caption"].to_pylist() == ["A picture of number 1.", None]


def test_websharts_index_loses_its_caption(endpoint):
    Path("tars").mkdir()
    for name, numbers in (("a", [1, 2]), ("b", [3])):
        with tarfile.open(f"tars/{name}.tar", "w") as tar:
            for number in numbers:
                member = tarfile.TarInfo(f"{number}.jpg")
                member.size = len(painted(number))
                tar.addfile(member, io.BytesIO(painted(number)))
    captioned("tars", endpoint)
    cli("export", "set", "--format", "webshart", "--to", "out")
    cli("leave-out", "set", "--filter", "key > 1")
    cli("export", "set", "--format", "webshart", "--to", "out")
    files = [json.loads(Path(f"out/{name}.json").read_bytes())["files"] for name in "ab"]
    assert [name for one in files for name in one if "captions" in one[name]] == ["1.jpg"]
