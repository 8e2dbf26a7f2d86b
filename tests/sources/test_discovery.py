"""Which files a location stands for, and how a listing follows them."""

import os
import time

import pytest

from caption_assets.errors import SourceError
from caption_assets.sources.discovery import source_version
from tests.sources.reading import Source, parquet_of, table_bytes, tar_of, write
from tests.support.pictures import painted

TEN_PICTURES = {f"{number}.jpg": number for number in range(10)}


def age(*paths):
    for path in paths:
        os.utime(path, (time.time() - 7200,) * 2)


@pytest.mark.parametrize(
    ("location", "numbers"),
    [
        ("", [1, 2, 10, 20]),
        ("p1.parquet", [1]),
        ("*.parquet", [1, 2, 10]),
        ("**/*.parquet", [1, 2, 10, 20]),
        ("**.parquet", [1, 2, 10, 20]),
        ("p{1..2}.parquet", [1, 2]),
        ("{p10.parquet,sub}", [10, 20]),
        ("s?b/*", [20]),
    ],
)
def test_a_file_a_glob_or_a_tree_in_natural_order(tmp_path, location, numbers):
    files = {f"p{n}.parquet": parquet_of([n]) for n in (10, 2, 1)}
    files |= {"sub/p.parquet": parquet_of([20]), "none.parquet": parquet_of([]), "_SUCCESS": ""}
    source = Source(write(tmp_path / "set[1] {a,b}", files) / location)
    assert source.numbers() == numbers
    assert len(source.listing.shards) == len(numbers)


@pytest.mark.parametrize(
    ("files", "location", "cause"),
    [
        ({}, "absent", "no file or folder"),
        ({".hidden.jpg": 1}, "", "Found no files"),
        ({"a.jpg": 1}, "*.png", "Found no files"),
        ({"a.zip": "PK"}, "", "not a zip"),
        ({"a.rar": "Rar!"}, "", "Unpack"),
        ({"a.parquet": parquet_of([])}, "", "no rows in a.parquet"),
        ({"a.parquet": parquet_of([1])[:-9]}, "", "a.parquet"),
        ({"0.tar": tar_of([1])}, "{0..2}.tar", "has no 1.tar, 2.tar"),
        ({"0.tar": tar_of([1])}, "{0..99999999999}.tar", "Use \\* instead"),
        ({**TEN_PICTURES, "backup.tar": tar_of(range(10))}, "", "Choose with a pattern"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_source_names_its_cause(tmp_path, files, location, cause):
    with pytest.raises(SourceError, match=cause):
        Source(write(tmp_path / "data", files) / location).list()


@pytest.mark.parametrize(
    ("files", "numbers", "unread"),
    [
        ({"a.parquet": parquet_of([1]), "teaser.png": 9, "README.txt": "Hi"}, [1], "teaser.png"),
        ({"a.parquet": parquet_of([1]), "labels.csv": "a,b\n1,2"}, [1], "labels.csv"),
        ({**TEN_PICTURES, "clip.parquet": table_bytes({"x": [1]})}, [*range(10)], "clip.parquet"),
        ({"a.jpg": 1, "labels.csv": "a,b\n1,2", "notes.txt": "Hi"}, [1], "labels.csv"),
    ],
)
def test_a_mixed_folder_says_what_it_leaves_unread(tmp_path, files, numbers, unread):
    source = Source(write(tmp_path / "data", files))
    assert source.numbers() == numbers
    assert unread in source.notes[0]
    assert "give their path or a pattern" in source.notes[0]


def test_img2dataset_output_is_read_once(tmp_path):
    urls = table_bytes({"url": ["http://127.0.0.1/1.jpg"]})
    files = {"00000.tar": tar_of([1]), "00000.parquet": urls, "00000_stats.json": "{}"}
    source = Source(write(tmp_path / "data", files))
    assert source.numbers() == [1]
    assert "Not read: 1 .parquet, 1 .json" in source.notes[0]


def test_a_named_column_chooses_the_table_over_the_pictures(tmp_path):
    write(tmp_path / "data", {**TEN_PICTURES, "picks.csv": "path,note\n7.jpg,a\n3.jpg,b\n"})
    assert Source("data", image_columns="path").numbers() == [7, 3]


def test_a_stray_file_never_changes_what_kind_a_source_is(tmp_path):
    source = Source(write(tmp_path / "data", {"a.jpg": 1}))
    first = source.list()
    write(tmp_path / "data", {"export.parquet": parquet_of([5])})
    assert source.list() == first


def test_save_to_disk_with_splits_and_caches(tmp_path):
    import datasets

    def split(*numbers):
        return datasets.Dataset.from_dict({"image": [painted(number) for number in numbers]})

    datasets.DatasetDict(train=split(1, 2), extra=split(3)).save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved/train").map(lambda row: {"seen": True})
    assert list(tmp_path.glob("saved/train/cache-*.arrow"))
    with pytest.raises(SourceError, match="several splits: extra, train"):
        Source("saved").list()
    assert Source("saved", split="train").numbers() == [1, 2]
    assert Source("saved/train").numbers() == [1, 2]


def test_unchanged_files_are_not_read_again_even_after_a_move(tmp_path):
    folder = write(tmp_path / "data", {"a.tar": tar_of([1]), "b.tar": tar_of([2])})
    source = Source(folder)
    first = source.list()
    assert source.list() == first == Source(folder).list()
    # Junk of the same size and date would be refused if it were read.
    status = (folder / "a.tar").stat()
    write(folder, {"a.tar": b"x" * status.st_size, "b.tar": tar_of(range(20))})
    os.utime(folder / "a.tar", ns=(status.st_atime_ns, status.st_mtime_ns))
    source.settings = Source(folder.rename(tmp_path / "moved")).settings
    kept, changed = source.list().shards
    assert kept == first.shards[0]
    assert (changed.rows, changed.id == first.shards[1].id) == (20, False)


def test_a_half_copied_file_drops_nothing(tmp_path):
    folder = write(tmp_path / "data", {"a.parquet": parquet_of([1])})
    source = Source(folder)
    first = source.list()
    write(folder, {"a.parquet": parquet_of([2])[:100], "b.parquet": parquet_of([3])})
    assert (source.list(settle_seconds=3600), source.notes) == (first, [])
    age(*folder.iterdir())
    assert source.list(settle_seconds=3600).shards[0] == first.shards[0]
    assert len(source.listing.shards) == 2
    assert "a.parquet" in source.notes[0]
    with pytest.raises(SourceError, match=r"a\.parquet"):
        source.list()


def test_pictures_and_metadata_in_mid_copy_stay_as_they_were(tmp_path):
    metadata = '{"file_name": "a.jpg", "text": "one"}'
    folder = write(tmp_path / "data", {"a.jpg": 1, "metadata.jsonl": metadata})
    source = Source(folder)
    first = source.list()
    write(folder, {"a.jpg": b"\xff", "b.jpg": 2, "metadata.jsonl": metadata[:9]})
    assert source.list(settle_seconds=3600) == first
    age(folder / "metadata.jsonl")
    assert source.list(settle_seconds=3600) == first


def test_a_file_that_changes_under_its_reader_is_reported(tmp_path):
    source = Source(write(tmp_path / "data", {"a.tar": tar_of([1, 2])}))
    shard = source.list().shards[0]
    reader = source.open(shard)
    write(tmp_path / "data", {"a.tar": tar_of(range(50, 70))})
    with pytest.raises(SourceError, match=r"a\.tar has changed"):
        list(reader.read([1]))
    with pytest.raises(SourceError, match=r"a\.tar has changed"):
        source.open(shard)


def test_the_version_follows_the_files_but_not_sidecars_or_the_store(tmp_path):
    folder = write(tmp_path / "data", {"a.jpg": 1})
    settings, ignore = Source(folder).settings, [str(folder / "captions")]
    first = source_version(settings, ignore)
    write(folder, {"a.txt": "A cat.", "a.caption": "A cat.", "captions/x.parquet": "x"})
    assert source_version(settings, ignore) == first
    write(folder, {"b.jpg": 2})
    assert source_version(settings, ignore) != first


def test_a_table_reads_only_files_under_its_folder_or_the_named_root(tmp_path):
    write(tmp_path, {"outside/b.jpg": 2, "data/sub/a.jpg": 1})
    (tmp_path / "data/link.jpg").symlink_to(tmp_path / "outside/b.jpg")
    cells = ["sub\\a.jpg", "../outside/b.jpg", str(tmp_path / "outside/b.jpg"), "link.jpg", "c.jpg"]
    write(tmp_path, {"data/t.parquet": table_bytes({"path": cells})})
    refused = "path_not_allowed"
    assert Source("data/t.parquet").outcomes() == [1, refused, refused, refused, "file_not_found"]
    allowed = Source("data/t.parquet", picture_root=str(tmp_path / "outside"))
    assert allowed.outcomes()[:3] == [1, 2, 2]
