import base64
import datetime
import json
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from caption_assets.errors import SourceError
from caption_assets.sources.base import Link
from tests.support.pictures import number_in, painted, write_parquet
from tests.tables.reading import Table

A, B, C = painted(1), painted(2), painted(3)
URL = "https://example.test/1.jpg"


def table(columns, options=None, **settings):
    pq.write_table(pa.table(columns), "t.parquet", **options or {})
    return Table("t.parquet", **settings)


def heavy_table(rows=400, group=100):
    noise = random.Random(0)
    cells = [{"bytes": A + noise.randbytes(5000), "path": f"{n}.jpg"} for n in range(rows)]
    return table({"image": cells, "n": range(rows)}, {"row_group_size": group})


@pytest.mark.parametrize("one_cursor", [True, False])
def test_several_row_groups_put_each_picture_on_its_own_row(tmp_path, one_cursor):
    source = Table(write_parquet(tmp_path / "t.parquet", range(1003)))
    reader, rows = source.reader(), []
    for start in range(0, 1003, 100):
        reader = reader if one_cursor else source.reader()
        rows += reader.read(range(start, min(start + 100, 1003)))
    seen = [(row.index, row.metadata["number"], number_in(row.pictures[0])) for row in rows]
    assert seen == [(n, n, n) for n in range(1003)]
    assert rows[7].key == "t/000000007"


def test_a_cursor_can_skip_go_back_and_be_abandoned(tmp_path):
    reader = Table(write_parquet(tmp_path / "t.parquet", range(300))).reader()
    dice = random.Random(0)
    for _ in range(30):
        next(reader.read(range(dice.randrange(300), 300)))
        wanted, pictures = sorted(dice.sample(range(300), 9)), dice.random() < 0.5
        rows = list(reader.read(wanted, pictures=pictures))
        assert [row.metadata["number"] for row in rows] == wanted
        assert [number_in(p) for row in rows for p in row.pictures] == (wanted if pictures else [])


def test_only_the_bytes_that_are_needed_are_fetched():
    source = heavy_table()
    size = source.file.size
    assert source.fetched <= 1 << 16

    source.fetched = 0
    source.rows(range(200, 300))
    assert size / 5 < source.fetched < 1.1 * size / 4

    source.fetched = 0
    assert source.rows(pictures=False)[399].key == "399.jpg"
    assert source.fetched < size / 100

    source.fetched = 0
    reader = source.reader()
    for start in range(0, 400, 10):
        list(reader.read(range(start, start + 10)))
    assert source.fetched <= size


def test_a_tiny_row_group_is_not_outweighed_by_the_footer_fetch():
    source = heavy_table(rows=40, group=4)
    source.fetched = 0
    source.rows([9])
    assert source.fetched < 1.5 * source.file.size / 10


@pytest.mark.parametrize(
    ("name", "column", "rows"),
    [
        ("fondant_urls", "url", 1000),
        ("img2dataset_sample_image", "url", 2),
        ("img2dataset_test_1000", "URL", 1000),
        ("spotlight_paths", "image", 13),
    ],
)
def test_real_shards_need_no_flags(shared_data, name, column, rows):
    path = shared_data / "shards" / "parquet" / f"{name}.parquet"
    source = Table(path)
    found = source.rows()
    assert (source.survey.pictures, len(found)) == ((column,), rows)
    for row, cell in zip(found, pq.read_table(path)[column].to_pylist(), strict=True):
        json.dumps(row.metadata, allow_nan=False)
        assert row.metadata[column] == cell
        if not cell:
            assert row.problem.reason == "no_picture"
        elif cell.startswith("http"):
            assert [link.url for link in row.pictures] == [cell.strip()]
        else:
            assert (row.key, len(row.pictures)) == (cell.lstrip("/"), 1)


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([A], pa.large_binary()),
        pa.array([A], pa.binary_view()),
        pa.array([A], pa.binary(len(A))),
        pa.array([A]).dictionary_encode(),
        pa.array([{"bytes": A, "path": None}]),
        pa.array([[A]], pa.large_list(pa.binary())),
        pa.array([[{"bytes": A, "path": "a.jpg"}]]),
        pa.array([base64.b64encode(A).decode()], pa.string_view()),
        pa.array([f"data:image/jpeg;base64,{base64.b64encode(A).decode()}"], pa.large_string()),
    ],
    ids=lambda cells: str(cells.type),
)
def test_embedded_pictures_are_found_by_content(cells):
    source = table({"hash": [b"\1\2"], "x.y": cells, "note": ["hi"]})
    [row] = source.rows()
    assert (row.pictures, row.metadata) == ([A], {"note": "hi"})
    assert source.rows(pictures=False)[0].metadata == {"note": "hi"}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"url": [URL], "jpg": [A]}, "jpg"),
        ({"webpage+url": [URL], "url": [URL]}, "url"),
        ({"url": [URL], " ImageURL ": [URL]}, " ImageURL "),
        ({"OriginalURL": [URL], "OriginalLandingURL": [URL], "License": [URL]}, "OriginalURL"),
        ({"text": [URL, "a", "b"], "adresse": [None, URL, URL]}, "adresse"),
        ({"image": ["absent.jpg"], "url": [URL]}, "url"),
        ({"file_name": ["here.jpg"], "url": [URL]}, "file_name"),
        ({"audio": [{"bytes": b"RIFFxxxxWAVE", "path": "a.wav"}], "still": [A]}, "still"),
        ({"url": [URL.encode()]}, "url"),
    ],
)
def test_the_best_column_wins(tmp_path, columns, expected):
    """Among them, the peers' "a URL column with another name"."""
    (tmp_path / "here.jpg").write_bytes(A)
    source = table(columns)
    assert source.survey.pictures == (expected,)
    if expected == "url":
        assert source.urls() == [URL]


def test_webdataset_20_two_pictures_are_sent_together_or_asked_about():
    columns = {"before": [A], "after": [B], "url": [URL]}
    with pytest.raises(SourceError) as raised:
        table(columns)
    assert "Its columns: before (binary), after (binary), url." in str(raised.value)
    assert "--image-column before or --image-column after" in str(raised.value)
    [row] = table(columns, image_columns=[" AFTER", "before"], url_columns=["url"]).rows()
    assert row.pictures == [B, A, Link(URL)]


def test_musubi_tuner_636_a_list_of_pictures_is_sent_together():
    rows = table({"images": [[A, B, C], [], [C]]}).rows()
    assert [row.pictures for row in rows] == [[A, B, C], [], [C]]
    assert rows[1].problem.reason == "no_picture"


def test_a_list_with_a_hole_is_not_sent_short():
    [row] = table({"images": [[A, None]]}).rows()
    assert (row.pictures, row.problem.reason) == ([], "no_picture")


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"jpg": [A]}, {"image_columns": ["image"]}, "no column 'image'.*Pass --image-column jpg"),
        ({"jpg": [A]}, {"url_columns": ["jpg"]}, "not URLs. Pass --image-column jpg"),
        ({"n": [1], "u": [URL]}, {"image_columns": ["n"]}, "column 'n'.*Pass --url-column u"),
        ({"a b": [URL], "c": [URL]}, {}, '--url-column "a b" or --url-column c'),
        ({"n": [1], "text": ["a"]}, {}, "no column of pictures.*Its columns: n, text"),
    ],
)
def test_a_wrong_or_unclear_column_says_what_to_pass(columns, settings, message):
    with pytest.raises(SourceError, match=f"t.parquet .*{message}"):
        table(columns, **settings)


def test_structs_may_hold_bytes_a_path_a_url_or_nothing(tmp_path):
    (tmp_path / "b.jpg").write_bytes(B)
    cells = [(A, "/home/me/a.jpg"), (None, "b.jpg"), (None, URL), (b"", None)]
    rows = table({"image": [*({"bytes": b, "path": p} for b, p in cells), None]}).rows()
    assert [row.key for row in rows[:3]] == ["home/me/a.jpg", "b.jpg", "t/000000002"]
    assert (rows[0].pictures, rows[1].pictures[0].load(), rows[2].pictures) == ([A], B, [Link(URL)])
    assert [row.problem.reason for row in rows[3:]] == ["no_picture"] * 2


def test_a_key_column_names_rows_and_cannot_climb_out_of_an_export():
    rows = table({"image": [A] * 4, "Key": ["k", None, "../../x", "C:\\a\\b"]}).rows()
    assert [row.key for row in rows] == ["k", "t/000000001", "x", "a/b"]


def test_datacomp_67_a_url_carries_its_stated_hash():
    rows = table({"url": [URL] * 2, "sha256": ["AB" * 32, None]}).rows()
    assert [row.pictures for row in rows] == [[Link(URL, "ab" * 32)], [Link(URL)]]


def test_metadata_is_json():
    columns = {
        "day": ([datetime.date(2020, 1, 2)], "2020-01-02"),
        "nanos": (pa.array([1_000_000_001], pa.timestamp("ns")), "1970-01-01T00:00:01"),
        "far": (pa.array([2**30], pa.date32()), None),
        "took": ([datetime.timedelta(seconds=2)], 2),
        "price": ([Decimal("1.50")], 1.5),
        "nested": ([{"a": [float("nan"), 1.0]}], {"a": [None, 1.0]}),
        "map": (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), {"a": 1}),
        "garbled": (pa.array([b"caf\xe9"]).view(pa.string()), "caf\ufffd"),
    }
    source = table({"image": [A], "blob": [b"x"], **{n: pair[0] for n, pair in columns.items()}})
    assert source.survey.columns == tuple(columns)
    assert source.rows()[0].metadata == {name: pair[1] for name, pair in columns.items()}


def test_an_empty_shard_has_no_rows():
    assert table({"text": pa.array([], pa.string())}).survey.rows == 0


@pytest.mark.parametrize("keep", [0, 3, 1000])
def test_a_cut_file_is_named(tmp_path, keep):
    path = write_parquet(tmp_path / "t.parquet", range(9))
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(SourceError, match=r"t\.parquet is damaged or cut short"):
        Table(path)


def test_damage_in_the_middle_is_named_and_spares_other_row_groups():
    source = heavy_table()
    data = bytearray(source.path.read_bytes())
    start = pq.read_metadata(source.path).row_group(1).column(0).dictionary_page_offset
    data[start : start + 50] = b"\xff" * 50
    source.path.write_bytes(data)
    reader = source.reader()
    with pytest.raises(SourceError, match=r"t\.parquet is damaged"):
        list(reader.read(range(400)))
    assert [row.metadata["n"] for row in reader.read([5, 250])] == [5, 250]
