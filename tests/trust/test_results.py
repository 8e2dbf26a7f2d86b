"""What `redo` discards stays discarded, and damage is mended by the command that is named."""

import os
from pathlib import Path

import pytest

from tests.support.cli import cli, exported, status
from tests.support.datasets import asked, delete_caches, result_files
from tests.support.pictures import write_folder
from tests.trust.exporting import printed


@pytest.fixture
def photos(endpoint):
    folder = write_folder(Path("photos"), range(3))
    cli("run", "./photos", "--name", "set", "--endpoint", endpoint.url)
    endpoint.reset()
    return folder


def captions():
    return {row["key"]: row["captions"][0] for row in exported("set")}


@pytest.mark.parametrize("second", ["A second look.", "A picture of number 1."])
def test_a_discarded_caption_stays_discarded_when_its_file_is_touched(photos, endpoint, second):
    cli("redo", "set", "--key", "00001.jpg", "--no-run")
    endpoint.script = lambda _: second
    for moment, requests in ((1000, [1]), (2000, [])):
        os.utime(photos / "00001.jpg", (moment, moment))
        delete_caches()
        cli("run", "set")
        assert (captions()["00001.jpg"], asked(endpoint)) == (second, requests)


def test_whoever_finds_damage_sets_it_aside_so_that_run_mends_it(photos, endpoint):
    assert status("set")["missing"] == 0
    (file,) = result_files()
    before, data = file.stat(), bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert "caption-assets run set" in cli("export", "set", "--to", "out.jsonl", code=1).text
    cli("run", "set")
    assert len(captions()) == 3
    assert [path.name for path in Path("captions/set/damaged").rglob("*.parquet")] == [file.name]


def test_a_condition_that_no_row_meets_is_named_with_its_stage(endpoint):
    photos = write_folder(Path("photos"), range(2))
    Path("recipe.yaml").write_text("""stages: [{name: brief, preset: short, when: key = 'typo'}]""")
    said = cli("run", photos, "--endpoint", endpoint.url, "--config", "recipe.yaml")
    assert "no row matches the filter: key = 'typo' (the `when` of the stage 'brief')" in said.out


def test_a_mistyped_filter_displaces_nothing_and_a_filter_can_be_lifted(endpoint):
    photos = write_folder(Path("photos"), range(3))
    said = cli(
        "run", photos, "--name", "set", "--endpoint", endpoint.url, "--where", "key < '00002'"
    )
    assert "no row matches" in cli("run", "set", "--where", "key = 'typo'", code=1).out
    assert len(exported("set")) == 2
    cli(*printed(said.out, "run"))
    assert len(exported("set")) == 3
