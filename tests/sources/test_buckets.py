import time

import pytest

from caption_assets.errors import RowError, SourceError
from caption_assets.sources.discovery import source_version
from caption_assets.sources.trees import native_s3, open_tree
from caption_assets.sources.trees.base import Walk
from tests.sources.reading import Source, content, numbers_of, parquet_of, tar_of
from tests.support.s3 import bucket as bucket
from tests.support.s3 import s3_server as s3_server


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.heavy)])
def root(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("bucket")
    return f"memory://{tmp_path.name}"


def put(root, files):
    import fsspec

    for path, value in files.items():
        fs, name = fsspec.url_to_fs(f"{root}/{path}")
        fs.pipe_file(name, content(value))


def test_a_prefix_a_file_or_a_pattern(root):
    put(root, {f"p/{n}.parquet": parquet_of([n]) for n in (1, 2, 10)})
    put(root, {"pp/0.tar": tar_of([5, 6]), "pp/1.tgz": tar_of([7], "gz")})
    assert Source(f"{root}/p").numbers() == [1, 2, 10]
    assert Source(f"{root}/p/2.parquet").numbers() == [2]
    assert Source(f"{root}/p/1*").numbers() == [1, 10]
    assert Source(f"{root}/pp/{{0.tar,1.tgz}}").numbers() == [5, 6, 7]
    with pytest.raises(SourceError, match="Found no files"):
        Source(f"{root}/absent").list()


def test_loose_pictures_with_sidecars_and_a_store_beside_them(root):
    put(root, {"a[1].jpg": 1, "sub/b": 2, "captions/c.jpg": 3, ".hidden/d.jpg": 4})
    source, ignore = Source(root), [f"{root}/captions"]
    version, first = source_version(source.settings, ignore), source.list(ignore=ignore)
    put(root, {"a[1].txt": "A cat."})
    rows = source.rows(ignore=ignore)
    assert [(*numbers_of(row), row.metadata["txt"]) for row in rows] == [(1, "A cat."), (2, None)]
    assert (source.listing, source_version(source.settings, ignore)) == (first, version)
    put(root, {"a[1].jpg": 5})
    with pytest.raises(RowError, match="file_changed"):
        numbers_of(rows[0])
    assert source.numbers(ignore=ignore) == [2, 5]


@pytest.mark.parametrize("folder", ["p", "é 1%20[+]"])
def test_sidecars_of_any_name_are_found_under_their_own_prefix(root, folder):
    wanted = {"a b.txt", "b+c.txt", "c%20d.caption", "d#e?f=g.txt", "sub/é[1]~*.txt"}
    put(root, {f"{folder}/{name}": "A cat." for name in [*wanted, "a b.jpg"]})
    put(root, {f"{folder}x/other.txt": "A dog."})
    assert open_tree(f"{root}/{folder}").paths_ending((".txt", ".caption")) == wanted


@pytest.mark.heavy
def test_an_object_replaced_in_mid_read_is_reported(bucket):
    put(bucket, {"a.tar": tar_of([1, 2])})
    source = Source(bucket)
    reader = source.open(source.list().shards[0])
    put(bucket, {"a.tar": tar_of([3, 4])})
    with pytest.raises(SourceError, match=r"a\.tar has changed"):
        list(reader.read([1]))


@pytest.mark.heavy
def test_a_wrong_key_is_not_taken_for_an_empty_bucket(bucket, s3_server, monkeypatch):
    s3_server.fs.pipe_file(f"{bucket}/a.jpg", content(1))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(SourceError, match="credentials"):
        Source(bucket).list()


@pytest.mark.heavy
def test_a_listing_and_a_header_give_the_same_time(bucket):
    put(bucket, {"a.jpg": 1})
    tree = open_tree(bucket)
    [listed] = tree.walk("", Walk())
    assert listed.modified == pytest.approx(tree.stat("a.jpg").modified, abs=1)
    assert listed.modified == pytest.approx(time.time(), abs=600)


@pytest.fixture
def botocore_reads(monkeypatch):
    """The pictures that s3fs was asked to fetch."""
    import s3fs

    keys, call = [], s3fs.S3FileSystem._call_s3

    def noted(self, method, *lists, **arguments):
        if method == "get_object" and arguments["Key"].endswith(".jpg"):
            keys.append(arguments["Key"])
        return call(self, method, *lists, **arguments)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", noted)
    return keys


@pytest.mark.heavy
def test_loose_pictures_of_any_name_are_signed_for_without_botocore(bucket, botocore_reads):
    names = ["a b.jpg", "b+c.jpg", "c%20d.jpg", "d#e?f=g.jpg", "sub/é[1]~*.jpg"]
    put(bucket, {name: number for number, name in enumerate(names)})
    put(bucket, {"c d.jpg": 9})
    assert sorted(Source(bucket).numbers()) == [0, 1, 2, 3, 4, 9]
    assert botocore_reads == []


@pytest.mark.heavy
def test_where_the_quick_client_fails_it_is_tried_once(bucket, botocore_reads, monkeypatch):
    tries = []

    def wrong_keys(_):
        tries.append(1)
        return {"access_key_id": "a", "secret_access_key": "b", "token": None, "expires_at": None}

    monkeypatch.setattr(native_s3, "_credentials", wrong_keys)
    put(bucket, {f"{number}.jpg": number for number in range(3)})
    assert Source(bucket).numbers() == [0, 1, 2]
    assert (sorted(botocore_reads), tries) == (["0.jpg", "1.jpg", "2.jpg"], [1])


def test_an_unknown_scheme():
    with pytest.raises(SourceError, match="Cannot open nope://"):
        Source("nope://bucket").list()
