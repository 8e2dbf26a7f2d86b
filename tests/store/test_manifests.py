import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from caption_assets.errors import StoreError, UsageError
from caption_assets.store.datasets import Store
from caption_assets.store.snapshot import Snapshot
from tests.support.cli import cli
from tests.support.datasets import added, captioned, captioned_numbers
from tests.support.pictures import write_folder


@pytest.fixture
def dataset(endpoint):
    return added(write_folder(Path("photos"), range(3)), endpoint).dataset


@pytest.mark.parametrize("hard_links", [True, False])
def test_racing_commits_all_land_one_after_another(dataset, monkeypatch, hard_links):
    def no_links(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not hard_links:
        monkeypatch.setattr(os, "link", no_links)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(dataset.commit, [lambda m: replace(m, prunes=m.prunes + 1)] * 24))

    assert [dataset.manifest(n).prunes for n in dataset.manifest_numbers()] == list(range(25))


def test_an_unchanged_source_commits_nothing(dataset, endpoint):
    added("photos", endpoint)
    assert dataset.manifest_numbers() == [1]


def test_a_newer_format_is_refused_untouched(dataset):
    path = Path("captions/set/manifests/000001.json")
    path.write_text(json.dumps({"format": 2, "something": "else"}))
    before = {p: p.read_bytes() for p in Path("captions").rglob("*") if p.is_file()}

    for words in (["run", "set"], ["run", "photos"], ["status", "set"], ["prune", "set", "-y"]):
        assert "Upgrade caption-assets" in cli(*words, code=1).text
    assert {p: p.read_bytes() for p in Path("captions").rglob("*") if p.is_file()} == before


def test_a_damaged_manifest_is_named(dataset):
    Path("captions/set/manifests/000001.json").write_text("{")
    with pytest.raises(StoreError, match=r"000001\.json is damaged"):
        Snapshot(dataset)


def test_a_lost_file_list_is_mended_by_a_rescan_at_no_cost(endpoint):
    captioned(write_folder(Path("photos"), range(5)), endpoint)
    for blob in Path("captions/set/manifests/blobs").iterdir():
        blob.unlink()
    assert "--rescan" in cli("run", "set", code=1).text

    cli("add", "set", "--rescan")
    assert captioned_numbers(captioned("photos", endpoint)) == list(range(5))
    assert endpoint.count == 5


def test_a_store_url_with_a_password_is_refused_without_showing_it():
    with pytest.raises(UsageError) as caught:
        Store("s3://name:hunter2@bucket/captions")
    assert "hunter2" not in str(caught.value)
