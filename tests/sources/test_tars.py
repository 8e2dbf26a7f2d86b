import io
import json
import random
import tarfile

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caption_assets.errors import SourceError
from caption_assets.sources.tars.stream import TarStream
from tests.sources.reading import Source, numbers_of, tar_bytes, tar_of, write
from tests.support.pictures import painted


@pytest.fixture(scope="module")
def tar(tmp_path_factory):
    def source(data, name="a.tar", **options):
        data = data if isinstance(data, bytes) else tar_bytes(data)
        return Source(write(tmp_path_factory.mktemp("tar"), {name: data}) / name, **options)

    return source


@pytest.mark.parametrize(
    ("name", "count", "picture", "text"),
    [("cc12m-train-0000.tar", 32, "jpg", "txt"), ("sample.tgz", 90, "png", "cls")],
)
def test_real_shards_match_tarfile(shared_data, name, count, picture, text):
    source = Source(shared_data / "shards/wds" / name)
    rows = source.rows()
    with tarfile.open(source.settings.location) as archive:
        members = {info.name: archive.extractfile(info).read() for info in archive}
    assert len({row.key for row in rows}) == count
    for row in rows:
        fields = json.loads(members.get(f"{row.key}.json", "{}"))
        assert row.pictures == [members[f"{row.key}.{picture}"]]
        assert row.metadata == {**fields, text: members[f"{row.key}.{text}"].decode().strip()}
        assert set(row.metadata) == set(source.listing.columns)


def test_a_real_shard_with_no_pictures_is_refused_with_its_cause(shared_data):
    with pytest.raises(SourceError, match=r"compressed\.tar holds no pictures.*txt\.gz"):
        Source(shared_data / "shards/wds/compressed.tar").list()


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz", "zst"])
def test_compression_is_found_by_content(tar, compression):
    if compression == "zst":
        data = pa.compress(tar_of([1, 2]), "zstd", asbytes=True)
    else:
        data = tar_of([1, 2], compression)
    assert tar(data).numbers() == tar(data, f"a.tar.{compression}").numbers() == [1, 2]
    with pytest.raises(SourceError, match="cut short"):
        tar(data[:-3]).list()


def test_a_cut_tar_is_never_read_as_a_shorter_one(tar):
    data = tar_of([1, 2, 3])
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        second, end = archive.getmembers()[1].offset, archive.offset
    damaged = [data[:cut] for cut in range(0, end + 257, 256)]
    damaged += [data[:second] + b"x" * 512 + data[second + 512 :], data + data]
    damaged += [data[:second] + bytes(5 << 20)]
    for variant in damaged:
        with pytest.raises(SourceError, match=r"a\.tar is cut short, damaged or not a tar"):
            tar(variant).list()


def test_dots_in_names(tar):
    """webdataset#237"""
    members = {"./v1.0/a.jpg": 1, "./v1.0/a.txt": "one", "v1.0/b.rgb.png": 2, "v1.0/b.txt": "two"}
    members |= {"cat.1.jpg": 3, "cat.2.jpg": 4, "my.dog.JPG": 5, "my.dog.txt": "five"}
    found = [(row.key, *numbers_of(row), row.metadata.get("txt")) for row in tar(members).rows()]
    assert found == [
        ("v1.0/a", 1, "one"),
        ("v1.0/b", 2, "two"),
        ("cat.1", 3, None),
        ("cat.2", 4, None),
        ("my.dog", 5, "five"),
    ]


def test_several_members_are_sent_together_or_the_user_is_asked(tar):
    """webdataset#20"""
    members = {"a.left.png": 1, "a.right.png": 2, "b.right.png": 4, "b.left.png": 3}
    members |= {"c.left.png": 5}
    with pytest.raises(SourceError, match=r"--image-column left\.png --image-column right\.png"):
        tar(members).list()
    both = tar(members, image_columns=["right.png", "left"])
    assert both.by_key() == {"a": [2, 1], "b": [4, 3], "c": []}
    assert both.outcomes()[2] == "no_picture"
    with pytest.raises(SourceError, match=r"no member 'up'.*left\.png, right\.png"):
        tar(members, image_columns="up").list()


def test_an_odd_sample_fails_alone(tar):
    members = [("README.txt", "Hi"), ("._a.jpg", "x"), ("a.jpg", 1), ("a.txt", "one")]
    members += [("b.txt", "lost"), ("c.jpg", 3), ("c.png", 3), ("d.image", 4), ("a.jpg", 5)]
    assert tar(members).outcomes() == [1, "no_picture", "several_pictures", 4, 5]


def test_odd_names_and_sidecars(tar):
    members = {"caf\udce9.jpg": 1, "caf\udce9.json": '{"score": NaN}', "b.jpg": 2, "b.json": "{"}
    first, second, third = tar({**members, "../" + "long" * 50 + ".jpg": 3}).rows()
    assert (first.key, first.raw_key, first.metadata) == ("caf\\xe9", b"caf\xe9", {"score": None})
    assert (second.metadata, second.flags) == ({"json": "{"}, ["sidecar_not_json"])
    assert numbers_of(third) == [3]


def test_links_stay_inside_the_archive(tar, tmp_path):
    write(tmp_path, {"outside.jpg": 9})
    buffer = io.BytesIO(tar_bytes({"a.jpg": 1}))
    with tarfile.open(fileobj=buffer, mode="a") as archive:
        for name, kind, target in [
            ("b.jpg", tarfile.LNKTYPE, "a.jpg"),
            ("c.jpg", tarfile.SYMTYPE, str(tmp_path / "outside.jpg")),
        ]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            archive.addfile(link)
    assert tar(buffer.getvalue()).outcomes() == [1, 1, "no_picture"]


@settings(max_examples=40)
@given(st.integers(), st.sampled_from(["", "gz"]), st.sets(st.integers(0, 7), min_size=1))
def test_members_in_any_order_are_read_in_one_pass(tar, seed, compression, wanted):
    members = [(f"{n}.jpg", painted(n)) for n in range(8)] + [
        (f"{n}.txt", f"{n}") for n in range(8)
    ]
    random.Random(seed).shuffle(members)
    order = [int(name[0]) for name, _ in members if name.endswith("jpg")]
    source = tar(tar_bytes(members, compression))
    reader = source.open(source.list().shards[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TarStream, "_start", lambda _: pytest.fail("decompressed again"))
        rows = [row for index in sorted(wanted) for row in reader.read([index])]
    expected = [([order[index]], {"txt": str(order[index])}) for index in sorted(wanted)]
    assert [(numbers_of(row), row.metadata) for row in rows] == expected
    (bare,) = reader.read([0], pictures=False)
    assert (bare.pictures, bare.metadata) == ([], {"txt": str(order[0])})
    reader.close()
