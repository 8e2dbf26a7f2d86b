"""`import`: CaptionFlow's captions land only on rows that they certainly belong to."""

from pathlib import Path

import lance
import pyarrow as pa

from caption_assets.store.table import entries
from tests.pipeline.test_sources import ALLOW, tar_of, url_list
from tests.support.cli import cli
from tests.support.datasets import (
    added,
    asked,
    captioned,
    captions_by_key,
    delete_caches,
)
from tests.support.pictures import write_folder, write_parquet
from tests.support.web import PictureHost

TEXT = ("job_id", "shard", "item_key", "filename", "url", "metadata")
SCHEMA = pa.schema(
    dict.fromkeys(TEXT, pa.string()) | {"item_index": pa.int64(), "captions": pa.list_(pa.string())}
)


def import_rows(*rows, code=0):
    """Every row claims to be the first, so that position cannot help."""
    table = pa.Table.from_pylist([{"item_index": 0} | row for row in rows], SCHEMA)
    lance.write_dataset(table, "caption_data/captions.lance")
    return cli("import", "set", "caption_data", code=code).out


def test_a_folder_matches_by_names_that_are_unique_on_both_sides(endpoint):
    write_folder(Path("photos/a"), [1, 2, 3, 4])
    write_folder(Path("photos/b"), [2])
    snapshot = added("photos", endpoint)
    said = import_rows(
        {"filename": "00001.jpg", "captions": ["A red boat."]},
        {"filename": "00002.jpg", "captions": ["Which of the two?"]},
        {"filename": "00003.jpg", "captions": ["a cat " * 50]},
        {"filename": "00009.jpg", "captions": ["Gone."]},
    )
    assert captions_by_key(snapshot) == {"a/00001.jpg": ["A red boat."]}
    assert all(f"{why}: 1" in said for why in ("ambiguous_name", "loop", "no_such_row"))

    Path("photos/a/00001.jpg").rename("photos/boat.jpg")
    delete_caches()
    assert captions_by_key(captioned("photos", endpoint))["boat.jpg"] == ["A red boat."]
    assert asked(endpoint) == [2, 3, 4]


def test_archives_match_by_shard_and_key(endpoint):
    Path("data").mkdir()
    for name in ("one", "two"):
        Path(f"data/{name}.tar").write_bytes(tar_of([1, 2]))
    snapshot = added("data", endpoint)
    import_rows({"shard": "two", "item_key": "2", "filename": "2.jpg", "captions": ["A dog."]})
    assert [(e.job_id, e.captions) for e in entries(snapshot)] == [
        ("two:chunk:0:idx:1", ["A dog."])
    ]


def test_a_url_list_matches_by_url_and_our_own_captions_stay(endpoint):
    with PictureHost() as host:
        source = url_list(map(host.url, range(3)))
        snapshot = captioned(source, endpoint, download=ALLOW, options={"limit": 1})
        said = import_rows(*({"url": host.url(n), "captions": [f"Theirs {n}."]} for n in (2, 0)))
    assert list(captions_by_key(snapshot).values()) == [["A picture of number 0."], ["Theirs 2."]]
    assert "already_captioned: 1" in said


def test_embedded_pictures_are_never_matched_by_position(endpoint):
    snapshot = added(write_parquet(Path("a.parquet"), range(2)), endpoint)
    said = import_rows({"job_id": "a:chunk:0:idx:0", "shard": "a", "captions": ["Hm."]}, code=1)
    assert "no_name_or_url: 1" in said
    assert captions_by_key(snapshot) == {}


def test_a_wrong_path_is_explained(endpoint):
    added(write_folder(Path("photos"), [1]), endpoint)
    assert "not a Lance dataset" in cli("import", "set", "photos", code=2).text
