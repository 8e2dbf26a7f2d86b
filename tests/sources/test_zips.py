"""Zips as people and tools make them, and as they arrive damaged."""

import random
import struct
import tracemalloc
import zipfile
from pathlib import Path

import fsspec
import pytest

from caption_assets.errors import SourceError
from caption_assets.sources.unread import VIDEOS_TOO
from caption_assets.sources.zips import members, neighbours
from tests.sources.reading import Source, numbers_of, parquet_of, write, zip_bytes, zip_of
from tests.support.hub import hub as hub
from tests.support.pictures import painted

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
FLAGS, METHOD, CRC, SIZE, OFFSET = (8, "<H"), (10, "<H"), (16, "<I"), (24, "<I"), (42, "<I")


def altered(data, name, field, value):
    """The zip, with one field of a member's entry in the directory overwritten."""
    data = bytearray(data)
    struct.pack_into(field[1], data, data.rindex(name.encode()) - 46 + field[0], value)
    return bytes(data)


def source_of(files, **settings):
    return Source(write(Path("data"), files), **settings)


@pytest.mark.parametrize("method", METHODS)
def test_a_zip_is_read_as_its_folder_would_be(method):
    files = {
        "set/a.jpg": 1,
        "set/a.txt": "\ufeffA cat.\r\n",
        "set/b.JPG": 2,
        "set/b.JPG.json": '{"score": 7}',
        "set/bare": 3,
        "set/metadata.csv": "file_name,who\na.jpg,Ann\n",
        "set/clip.mp4": "x",
        "set/a.mask": 9,
        "__MACOSX/set/._a.jpg": "x",
        "#recycle/old.jpg": 9,
    }
    zipped = source_of({"a.zip": zip_bytes(files, method)})
    folder = Source(write(Path("unpacked"), files))
    seen = [[(r.key, numbers_of(r), r.metadata) for r in s.rows()] for s in (zipped, folder)]
    assert seen[0] == seen[1]
    assert [metadata for _, _, metadata in seen[0]] == [
        {"who": "Ann", "txt": "A cat."},
        {"score": 7, "txt": None},
        {"txt": None},
    ]
    assert set(zipped.listing.columns) == {"who", "score", "txt"}
    assert zipped.notes == ["Not read: 1 .mp4, 1 .mask, 1 .jpg inside archives." + VIDEOS_TOO]


def test_folders_in_a_zip_are_paired():
    data = zip_bytes({"after/a.png": 2, "before/a.jpg": 1, "before/b.jpg": 3})
    source = source_of({"a.zip": data}, image_columns=["before", "after"])
    assert source.by_key() == {"before/a.jpg": [1, 2], "before/b.jpg": []}


def test_no_name_leads_outside_the_zip():
    write(Path(), {"secret.txt": "Secret", "secret.jpg": 9})
    link = zipfile.ZipInfo("link.jpg")
    link.external_attr = 0o120777 << 16
    files = {"../secret.jpg": 1, "/etc/a.jpg": 2, "..\\..\\b.jpg": 3, link: "../secret.jpg"}
    source = source_of({"a.zip": zip_bytes(files)})
    assert source.by_key() == {"_/secret.jpg": [1], "etc/a.jpg": [2], "_/_/b.jpg": [3]}
    assert [row.metadata["txt"] for row in source.rows()] == [None] * 3


def test_utf8_names_are_read_with_or_without_their_flag():
    data = altered(zip_bytes({"café.jpg": 1, "猫.jpg": 2}), "café.jpg", FLAGS, 0)
    assert list(source_of({"a.zip": data}).by_key()) == ["café.jpg", "猫.jpg"]


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        (FLAGS, 1, "encrypted"),
        (METHOD, 9, "unsupported_compression"),
        (METHOD, zipfile.ZIP_LZMA, "damaged_member"),
        (METHOD, zipfile.ZIP_BZIP2, "damaged_member"),
        (CRC, 0, "damaged_member"),
        (SIZE, 1 << 30, "too_large"),
        (OFFSET, 1 << 30, "damaged_member"),
    ],
)
def test_one_bad_member_fails_its_row_alone(field, value, reason):
    data = altered(zip_of([1, 2, 3]), "00003.jpg", field, value)
    assert source_of({"a.zip": data}).outcomes() == [1, 2, reason]


def test_members_cannot_share_their_bytes():
    data = altered(zip_bytes({"a.jpg": 1, "b.jpg": 1}), "b.jpg", OFFSET, 0)
    assert source_of({"a.zip": data}).outcomes() == ["damaged_member", 1]


def test_a_bad_sidecar_flags_its_row():
    data = altered(zip_bytes({"a.jpg": 1, "a.txt": "Hi", "a.json": "{"}), "a.txt", CRC, 0)
    (row,) = source_of({"a.zip": data}).rows()
    assert (numbers_of(row), row.flags) == ([1], ["sidecar_unreadable", "sidecar_not_json"])


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_bomb_is_inflated_no_further_than_the_size_that_it_claims(method):
    data = zip_bytes({"a.jpg": 1, "bomb.jpg": bytes(40 << 20)}, method)
    source = source_of({"a.zip": altered(data, "bomb.jpg", SIZE, 1000)})
    tracemalloc.start()
    try:
        assert source.outcomes() == [1, "damaged_member"]
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_a_zip_that_cannot_be_read_at_all_is_refused_with_a_remedy(monkeypatch):
    for data, words in [
        (zip_of([1])[:-30], "cut short"),
        (altered(zip_of([1]), "00001.jpg", FLAGS, 1), "needs a password. Unpack it"),
        (zip_bytes({"in.zip": zip_of([1])}), "1 .zip inside archives.*Unpack the outer one"),
        (zip_bytes({"a.parquet": parquet_of([1])}), "1 .parquet inside archives.*Unpack"),
    ]:
        with pytest.raises(SourceError, match=words):
            source_of({"a.zip": data}).list()
    monkeypatch.setattr(members, "MAX_DIRECTORY_BYTES", 1000)
    with pytest.raises(SourceError, match=r"list of members of a\.zip is over the limit"):
        source_of({"a.zip": zip_of(range(40))}).list()


def test_a_zip_without_pictures_never_displaces_other_data():
    source = source_of({"a.jpg": 1, "code.zip": zip_bytes({"train.py": "pass"})})
    assert source.numbers() == [1]
    assert "1 .zip (code.zip)" in source.notes[0]


def test_metadata_beside_many_zips_is_read_once_and_changes_only_its_own_zip(monkeypatch):
    reads, real = [], neighbours.read_metadata_file
    monkeypatch.setattr(neighbours, "read_metadata_file", lambda *a: reads.append(a) or real(*a))
    table = "file_name,text\n00001.jpg,{}\nb/00002.jpg,two\nc.zip/00003.jpg,three\n"
    zips = {"a.zip": zip_of([1]), "b.zip": zip_of([2]), "c.zip": zip_of([3])}
    source = source_of({**zips, "metadata.csv": table.format("one"), "b/00002.txt": "Hi"})
    assert [(row.metadata["text"], row.metadata["txt"]) for row in source.rows()] == [
        ("one", None),
        ("two", "Hi"),
        ("three", None),
    ]
    first = source.listing
    assert (source.list(), len(reads), source.notes) == (first, 1, [])

    write(Path("data"), {"metadata.csv": table.format("uno")})
    assert source.rows()[0].metadata["text"] == "uno"
    same = [a.id == b.id for a, b in zip(first.shards, source.listing.shards, strict=True)]
    assert same == [False, True, True]
    assert Source("data/a.zip").rows()[0].metadata["text"] == "uno"


def test_a_zip_in_a_bucket(tmp_path):
    root = f"memory://{tmp_path.name}"
    for name, data in {
        "a.zip": zip_of([1, 2]),
        "metadata.csv": b"file_name,n\n00002.jpg,x",
    }.items():
        with fsspec.open(f"{root}/{name}", "wb") as file:
            file.write(data)
    rows = Source(root).rows()
    assert [(numbers_of(row), row.metadata.get("n")) for row in rows] == [([1], None), ([2], "x")]


def test_a_zip_on_the_hub_is_listed_by_its_directory_and_read_in_few_ranges(hub):
    files = {f"{n}.jpg": painted(n) + random.Random(n).randbytes(20_000) for n in range(200)}
    files |= {f"{n}.txt": f"old {n}" for n in range(200)}
    data = zip_bytes(files)
    hub.commit("org/cats", {"train.zip": data, "test.zip": zip_of([999]), "card.png": painted(7)})
    source = Source("org/cats", split="train")
    (shard,) = source.list().shards
    assert shard.rows == 200
    assert hub.bytes_served() < len(data) / 50

    before = len(hub.requests)
    rows = list(source.open(shard).read(range(50, 100)))
    assert [(numbers_of(r), r.metadata["txt"]) for r in rows] == [
        ([n], f"old {n}") for n in range(50, 100)
    ]
    assert hub.bytes_served() < len(data) / 3
    assert len(hub.requests) - before <= 4


@pytest.mark.parametrize("inside", [True, False])
def test_another_column_of_file_names_is_text_unless_its_files_are_there(inside):
    def read(table):
        pictures, metadata = {"a.jpg": 1, "b.jpg": 2}, {"metadata.csv": table}
        files = {"a.zip": zip_bytes(pictures | metadata if inside else pictures)}
        rows = source_of(files if inside else files | metadata).rows()
        return [(numbers_of(row), row.metadata.get("old_file_name")) for row in rows]

    assert read("file_name,old_file_name\na.jpg,DSC_1.jpg\n") == [([1], "DSC_1.jpg"), ([2], None)]
    assert read("file_name,old_file_name\na.jpg,b.jpg\n") == [([1, 2], None)]
