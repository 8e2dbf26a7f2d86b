import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caption_assets.errors import RowError, SourceError
from caption_assets.sources.folders import batches
from tests.sources.reading import Source, numbers_of, write


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


def test_every_sample_picture_is_a_row(shared_data):
    for name in ("photos", "formats"):
        rows = Source(shared_data / name).rows()
        files = {path.name: path.read_bytes() for path in (shared_data / name).iterdir()}
        assert {row.key: row.pictures[0].load() for row in rows} == files


def test_a_folder_as_it_really_is(folder):
    """datasets#5021: test_1.jpg is an ordinary row. dagster#15105: commas and spaces."""
    rows = {"A.JPG": 1, "test_1.jpg": 2, "train/a, b.jpeg": 3, "download": 4, "x/y/z.dat": 5}
    hidden = ["._A.JPG", ".git/a.jpg", "__MACOSX/a.jpg", "A-masklabel.png", "A-condlabel.png"]
    write(folder, {**rows, **dict.fromkeys(hidden, 9), "notes.md": "Hi", "captions/a.jpg": 9})
    found = Source(folder).by_key(ignore=[str(folder / "captions"), str(folder)])
    assert found == {key: [number] for key, number in rows.items()}


def test_a_bad_picture_is_still_a_row(folder):
    write(folder, {"empty.jpg": "", "page.jpg": "<html>"})
    assert [row.pictures[0].load() for row in Source(folder).rows()] == [b"", b"<html>"]


def test_one_picture_or_a_glob_of_them_keeps_sidecars_and_metadata(folder):
    write(folder, {"a.jpg": 1, "a.txt": "Hi", "b.png": 2, "metadata.csv": "file_name,x\na.jpg,y"})
    assert [row.metadata for row in Source(folder / "*.jpg").rows()] == [{"x": "y", "txt": "Hi"}]
    assert Source(folder / "b.png").by_key() == {"b.png": [2]}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8(folder):
    write(folder, {os.fsdecode(b"caf\xe9.jpg"): 1, os.fsdecode(b"caf\xe9.txt"): "Hi"})
    (row,) = Source(folder).rows()
    assert (row.key, row.raw_key) == ("caf\\xe9.jpg", b"caf\xe9.jpg")
    assert (numbers_of(row), row.metadata) == ([1], {"txt": "Hi"})


def test_links_are_followed_without_loops(tmp_path, folder):
    write(tmp_path, {"data/real/a.jpg": 1, "disk/b.jpg": 2, "other/c.jpg": 3})
    links = {"alias": "real", "real/up": "..", "above": "..", "disk": "../disk", "self": "self"}
    for name, target in {**links, "c.jpg": "../other/c.jpg"}.items():
        (folder / name).symlink_to(target)
    assert Source(folder).by_key() == {"c.jpg": [3], "disk/b.jpg": [2], "real/a.jpg": [1]}


def test_an_unmounted_disk_drops_nothing_while_unattended(tmp_path, folder):
    write(tmp_path, {"data/a.jpg": 1, "disk/b.jpg": 2})
    (folder / "disk").symlink_to(tmp_path / "disk")
    source = Source(folder)
    first = source.list()
    shutil.rmtree(tmp_path / "disk")
    assert source.list(settle_seconds=0.001) == first
    assert source.list().shards[0].removed == (1,)
    assert "lead nowhere: disk" in source.notes[0]


def test_an_unreadable_subfolder_stops_the_listing(folder, monkeypatch):
    write(folder, {"a.jpg": 1, "locked/b.jpg": 2})
    scandir = os.scandir

    # File modes do not stop root, which CI often is.
    def refusing(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch, pytest.raises(SourceError, match="locked: Permission"):
        patch.setattr(os, "scandir", refusing)
        Source(folder).list(settle_seconds=1)


def test_sidecars_are_metadata_and_never_change_the_listing(folder):
    """joycaption#49: a person's own .txt is there for filters and prompts."""
    source = Source(write(folder, {"a.jpg": 1, "b.jpg": 2, "c.jpg": 3}))
    first = source.list()
    write(folder, {"a.txt": "\ufeffA cat.\r\n", "b.caption": "A dog."})
    assert [row.metadata["txt"] for row in source.rows()] == ["A cat.", "A dog.", None]
    assert (source.listing, first.columns) == (first, ("txt",))


def test_a_sidecar_that_is_not_utf8_is_named_and_flagged(folder):
    """taggui#18"""
    source = Source(write(folder, {"a.jpg": 1, "a.txt": b"caf\xe9"}))
    (row,) = source.rows()
    assert (numbers_of(row), row.flags) == ([1], ["sidecar_not_utf8"])
    assert "a.txt" in source.notes[0]


def test_metadata_joins_by_name_and_a_change_to_it_is_a_new_row(folder):
    table = "file_name,text\n./a.jpg,one\nSUB\\b.JPG,{}\n../../secret.jpg,three\n"
    files = {"t/a.jpg": 1, "t/c.jpg": 3, "t/sub/b.jpg": 2, "../secret.jpg": 9}
    source = Source(write(folder, {**files, "t/metadata.csv": table.format("two")}))
    assert [row.metadata.get("text") for row in source.rows()] == ["one", None, "two"]
    assert source.listing.columns == ("text", "txt")
    assert "not there: ../secret.jpg" in source.notes[0]
    write(folder, {"t/metadata.csv": table.format("deux")})
    assert [row.metadata.get("text") for row in source.rows()] == ["one", None, "deux"]
    assert [shard.removed for shard in source.listing.shards] == [(2,), ()]


def test_a_metadata_row_can_name_several_pictures(folder):
    lines = '{"file_names": ["b.jpg", "a.jpg"]}\n{"file_names": ["c.jpg", "gone.jpg"]}\n'
    source = Source(write(folder, {"a.jpg": 1, "b.jpg": 2, "c.jpg": 3, "metadata.jsonl": lines}))
    assert source.by_key() == {"b.jpg": [2, 1], "c.jpg": []}
    assert source.outcomes() == [2, "unpaired"]


def test_before_and_after_folders(folder):
    """musubi-tuner#636: sent together when asked, and never silently the first."""
    write(folder, {"before/a.jpg": 1, "after/a.png": 2, "after/a.txt": "Hi", "before/b.jpg": 3})
    alone = Source(folder)
    assert sorted(alone.numbers()) == [1, 2, 3]
    assert "--image-column before --image-column after" in alone.notes[0]
    pair, odd = Source(folder, image_columns=["before", "after"]).rows()
    assert (pair.key, numbers_of(pair), pair.metadata) == ("before/a.jpg", [1, 2], {"txt": "Hi"})
    assert odd.problem.reason == "unpaired"
    ids = {
        Source(folder, image_columns=columns).list().shards[0].id
        for columns in ([], ["after"], ["before", "after"], ["after", "before"])
    }
    assert len(ids) == 4
    with pytest.raises(SourceError, match="Its folders: after, before"):
        Source(folder, image_columns=["before", "later"]).list()


def test_a_file_that_goes_after_listing_leaves_its_row_missing(folder):
    gone, changed = Source(write(folder, {"a.jpg": 1, "b.jpg": 2})).rows()
    (folder / "a.jpg").unlink()
    write(folder, {"b.jpg": "other"})
    for row in (gone, changed):
        with pytest.raises(RowError, match="file_changed") as failure:
            numbers_of(row)
        assert not failure.value.permanent
    shutil.rmtree(folder)
    with pytest.raises(SourceError, match="no folder"):
        numbers_of(gone)


def test_a_trickle_of_files_does_not_make_a_shard_each(folder):
    source = Source(folder)
    for number in range(6):
        write(folder, {f"{9 - number}.jpg": number})
        source.list()
    assert [shard.rows for shard in source.listing.shards] == [1, 5]
    assert source.numbers() == list(range(6))


STATES = st.dictionaries(st.sampled_from("abcdefg"), st.integers(1, 2), min_size=1)


@settings(max_examples=60)
@given(st.lists(st.tuples(STATES, st.sampled_from([False] * 4 + [True])), min_size=2, max_size=7))
def test_a_row_never_moves_and_never_names_another_picture(steps):
    """Each step sets the folder's files, and may also start again with no previous listing."""
    ever, before, dropped = {}, {}, set()
    with tempfile.TemporaryDirectory() as temporary, mock.patch.object(batches, "MAX_ROWS", 3):
        folder = Path(temporary)
        source = Source(folder)
        for state, afresh in steps:
            for path in folder.iterdir():
                path.unlink()
            for name, number in state.items():
                write(folder, {f"{name}.jpg": number})
                os.utime(folder / f"{name}.jpg", (number, number))
            if afresh:
                source.listing, before, dropped = None, {}, set()
            paths = {shard.path for shard in source.listing.shards} if source.listing else set()
            now = {at: (row.key[0], *numbers_of(row)) for at, row in source.live().items()}

            assert sorted(now.values()) == sorted(state.items())
            assert all(ever.setdefault(at, row) == row for at, row in now.items())
            assert all(now.get(at) == row for at, row in before.items() if row in state.items())
            listing = source.listing
            assert all(len(shard.removed) < shard.rows <= 3 for shard in listing.shards)
            assert dropped.isdisjoint(shard.path for shard in listing.shards)
            assert source.list() == listing
            dropped |= paths - {shard.path for shard in listing.shards}
            before = now
