import subprocess
import sys

import pytest

from caption_assets.errors import SourceError
from caption_assets.sources.locations import default_name, normalise_location


@pytest.mark.parametrize(
    ("typed", "saved"),
    [
        ("org/name", "hf://datasets/org/name"),
        (" org/name-v1.5 ", "hf://datasets/org/name-v1.5"),
        ("hf://org/name/", "hf://datasets/org/name"),
        ("hf://datasets/org/name@v2/data/*.tar", "hf://datasets/org/name@v2/data/*.tar"),
        ("https://huggingface.co/datasets/org/name?row=3", "hf://datasets/org/name"),
        ("huggingface.co/datasets/org/name/viewer/default/train", "hf://datasets/org/name"),
        ("https://hf.co/datasets/org/name/tree/main/a%20b", "hf://datasets/org/name/a b"),
        ("https://huggingface.co/datasets/o/n/blob/v1/a.tar", "hf://datasets/o/n@v1/a.tar"),
        ("S3://bucket/Photos/", "s3://bucket/Photos"),
        ("https://files.example/a.tar?download=1", "https://files.example/a.tar?download=1"),
    ],
)
def test_urls_and_repos_get_one_spelling(typed, saved):
    assert normalise_location(typed) == saved
    assert normalise_location(saved) == saved


@pytest.mark.parametrize(
    "typed",
    ["data/photo", "photos", "dta/train.parquet", "dta/list.xlsx", "dta/a.mp4", "x/*.tar", "a/b/c"],
)
def test_a_mistyped_path_stays_a_path(tmp_path, typed):
    (tmp_path / "data").mkdir()
    assert normalise_location(typed) == str(tmp_path / typed)


def test_home_and_file_urls_become_absolute(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert normalise_location("~/my photos/") == str(tmp_path / "my photos")
    assert normalise_location((tmp_path / "my photos").as_uri()) == str(tmp_path / "my photos")


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@files.example/a.tar",
        "https://hunter2@files.example/a.tar",
        "s3://me:hunter2@bucket/a",
        "https://files.example/a.tar?X-Amz-Signature=hunter2",
        "https://files.example/a.tar?sv=1&sig=hunter2",
        *(f"https://files.example/a.tar?{name}=hunter2" for name in ["jwt", "hmac", "pwd", "code"]),
        "https://files.example/a.tar?t=hunter2",
        "https://files.example/a.tar?t=hunter2Xq81LmZ0aTr5",
        "https://files.example/a.tar?dl=1&hunter2",
        "https://files.example/a.tar?download=hunter2Xq81LmZ0aTr5",
        "s3://bucket/a.tar?token=hunter2",
        "https://files.example/a.tar?hunter2Xq81LmZ0aTr5",
        "https://files.example/a.tar?hunter2&u=0b1f6a52-7c3e-4d11-9a40-5e2d8c7b9f10",
    ],
)
def test_a_url_with_a_secret_is_refused_without_repeating_it(url):
    with pytest.raises(SourceError, match="environment") as refusal:
        normalise_location(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "query",
    [
        *("download=true", "dl=1&raw", "alt=media", "cached=False"),
        *(f"ref={'3a' * 20}", "versionId=Xq81LmZ0aTr5hh27Pw"),
    ],
)
def test_a_query_with_no_secret_is_kept(query):
    url = f"https://files.example/a.tar?{query}"
    assert normalise_location(url) == url


def test_a_question_mark_in_a_buckets_pattern_starts_no_query():
    pattern = "s3://bucket/part-?/year=2020/*.parquet"
    assert normalise_location(pattern) == pattern


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("hf://datasets/org/cats@v1/data", "cats"),
        ("s3://bucket/cats/{00..09}.tar", "cats"),
        ("s3://cats", "cats"),
        ("https://files.example/cats.tar.gz?download=1", "cats"),
        ("/data/cats/**/*.jpg", "cats"),
        ("/data/cats.v2.parquet", "cats.v2"),
        ("/data/cats.xlsx", "cats"),
        ("/data/cats.MP4", "cats"),
    ],
)
def test_default_name(location, name):
    assert default_name(location) == name


def test_what_the_store_imports_loads_no_heavy_library():
    code = (
        "import sys, caption_assets.sources.base, caption_assets.sources.locations;"
        " print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "caption_assets.sources.base" in loaded
    assert not {"pyarrow", "PIL", "fsspec", "huggingface_hub", "httpx2"} & set(loaded)
