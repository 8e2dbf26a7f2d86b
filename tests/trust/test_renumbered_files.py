"""Files are told apart by their contents, even where they have one size and one time."""

import json
import os
import shutil
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from caption_assets.sources.trees.local import LocalTree
from tests.sources.reading import tar_bytes
from tests.sources.test_buckets import put
from tests.support.cli import cli, exported, status
from tests.support.datasets import asked, captioned
from tests.support.pictures import painted
from tests.trust.test_moved_projects import swap

TIME = 1_700_000_000


def picture(number):
    return painted(number, format="BMP")


def table(number):
    sink = pa.BufferOutputStream()
    columns = pa.table({"image": [picture(number)]})
    pq.write_table(columns, sink, compression="none", write_statistics=False)
    return sink.getvalue().to_pybytes()


KINDS = {"bmp": picture, "tar": lambda n: tar_bytes({"x.bmp": picture(n)}), "parquet": table}


def lay_out(kind, numbers):
    Path("data").mkdir(exist_ok=True)
    files = [Path(f"data/{place}.{kind}") for place in range(len(numbers))]
    for file, number in zip(files, numbers, strict=True):
        file.write_bytes(KINDS[kind](number))
        os.utime(file, (TIME, TIME))
    assert len({file.stat().st_size for file in files}) == 1
    return files


def numbers_by_file():
    def place(row):
        return row["key"] if row["job_id"].startswith("files") else row["job_id"]

    rows = sorted(exported("set"), key=place)
    return [int(row["captions"][0].rstrip(".").split()[-1]) for row in rows]


def as_the_first_release_left_it():
    Path("captions/set/manifests/checked").unlink(missing_ok=True)
    for file in Path("captions/set/manifests").glob("*.json"):
        manifest = json.loads(file.read_bytes())
        for shard in manifest["listing"]["shards"]:
            shard.get("details", {}).pop("content", None)
        file.write_text(json.dumps(manifest))


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_plain_run_mends_renumbered_files_at_no_model_call(kind, older, endpoint):
    files = lay_out(kind, [0, 1, 2])
    captioned("data", endpoint)
    if older:
        as_the_first_release_left_it()
    swap(files[0], files[1])
    assert len(json.loads(cli("diff", "set", "--json").out)["changed"]) == 2
    cli("run", "set")
    assert numbers_by_file() == [1, 0, 2]

    # A rescan derives the first ids again, and those have the first results.
    cli("add", "set", "--rescan")
    captioned("data", endpoint)
    assert numbers_by_file() == [1, 0, 2]
    lay_out(kind, [0, 5, 2])
    captioned("data", endpoint)
    assert numbers_by_file() == [0, 5, 2]
    assert asked(endpoint) == [0, 1, 2, 5]


def test_the_command_that_an_export_names_mends_renumbered_pictures(endpoint):
    files = lay_out("bmp", [0, 1, 2])
    captioned("data", endpoint)
    lay_out("bmp", [1, 2, 3])
    export = ("export", "set", "--format", "txt", "--to", "data")
    assert "caption-assets run set" in cli(*export, code=None).text
    cli("run", "set")
    cli(*export)
    assert [file.with_suffix(".txt").read_text().strip() for file in files] == [
        f"A picture of number {number}." for number in (1, 2, 3)
    ]
    assert asked(endpoint) == [0, 1, 2, 3]


def test_large_tars_are_told_apart_by_a_sample(endpoint, monkeypatch):
    monkeypatch.setattr("caption_assets.sources.contents.WHOLE_HASH_BYTES", 0)
    monkeypatch.setitem(
        KINDS, "tar", lambda n: tar_bytes({"x.bmp": picture(n), "x.npy": bytes(2 << 20)})
    )
    files = lay_out("tar", [0, 1])
    captioned("data", endpoint)
    assert '"sample:' in Path("captions/set/manifests/000001.json").read_text()
    swap(*files)
    captioned("data", endpoint)
    assert numbers_by_file() == [1, 0]


@pytest.mark.parametrize("kind", KINDS)
def test_an_unchanged_file_keeps_its_rows_and_is_read_again_only_once(kind, endpoint, monkeypatch):
    files = lay_out(kind, [0, 1, 2])
    captioned("data", endpoint)
    before = status("set", "--partitions"), exported("set")
    opened, real_open = [], LocalTree.open
    monkeypatch.setattr(
        LocalTree, "open", lambda tree, file: opened.append(file.path) or real_open(tree, file)
    )
    cli("add", "set")
    assert opened == []

    files[0].chmod(0o600)
    shutil.copyfile(files[1], "copy")
    Path("copy").replace(files[1])
    for _ in range(2):
        cli("add", "set")
        assert sorted(opened) == [files[0].name, files[1].name]
    assert (status("set", "--partitions"), exported("set")) == before


def test_pictures_that_a_table_names_are_checked_too(endpoint):
    files = lay_out("bmp", [0, 1, 2])
    Path("data/list.csv").write_text("image\n0.bmp\n1.bmp\n2.bmp\n")
    captioned("data/list.csv", endpoint)
    before = status("set", "--partitions")
    files[2].touch()
    cli("add", "set")
    assert status("set", "--partitions") == before

    swap(files[0], files[1])
    cli("run", "set")
    assert numbers_by_file() == [1, 0, 2]
    assert asked(endpoint) == [0, 1, 2]


def test_a_tar_of_the_first_release_is_compared_to_its_last_row(endpoint, monkeypatch):
    members = {f"{number:02}.bmp": picture(number) for number in range(12)}
    monkeypatch.setitem(KINDS, "tar", lambda n: tar_bytes(members | {"99.bmp": picture(n)}))
    files = lay_out("tar", [20, 21])
    captioned("data", endpoint)
    as_the_first_release_left_it()
    swap(*files)
    captioned("data", endpoint)
    last = [row["captions"] for row in exported("set") if row["key"].startswith("99")]
    assert last == [["A picture of number 21."], ["A picture of number 20."]]


@pytest.mark.parametrize("pattern", ["", "/*.jpg"])
def test_a_sidecar_that_changes_in_a_bucket_is_followed(endpoint, tmp_path, pattern):
    root = f"memory://{tmp_path.name}"
    put(root, {"a.jpg": 1, "a.txt": "a cat", "b.jpg": 2, "b.txt": "a dog"})
    captioned(root + pattern, endpoint, prompts=["Improve: {column:txt}"])
    endpoint.reset()
    put(root, {"a.txt": "a tabby cat"})
    cli("run", "set")
    assert [request.prompt for request in endpoint.requests] == ["Improve: a tabby cat"]


@pytest.mark.parametrize("first, second", [("a.jpg.txt", "a.txt"), ("a.txt", "a.caption")])
def test_deleting_a_sidecar_in_a_bucket_puts_the_other_in_force(endpoint, tmp_path, first, second):
    root = f"memory://{tmp_path.name}"
    put(root, {"a.jpg": 1, first: "a cat", second: "a kitten", "b.jpg": 2, "b.txt": "a dog"})
    captioned(root, endpoint, prompts=["Improve: {column:txt}"])
    endpoint.reset()
    fsspec.filesystem("memory").rm(f"{root}/{first}")
    cli("run", "set")
    assert [request.prompt for request in endpoint.requests] == ["Improve: a kitten"]
