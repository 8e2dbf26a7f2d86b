"""Stores that a release wrote from a folder, Parquet, tars and a URL list, with no cache left.

If one of these fails, mend the code, not the fixture.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from tests.release.comparing import as_then
from tests.release.make_sources_store import (
    CURATED,
    ENDPOINT_MARK,
    FOLDER_MARK,
    PICTURE_PORT,
    SIDECAR_FOLDERS,
    SOURCES,
    STORES,
    relocate,
    restore_times,
)
from tests.support.cli import cli, exported, status
from tests.support.datasets import delete_caches
from tests.support.needs import eventually
from tests.support.web import PictureHost

first_release_only = pytest.mark.parametrize(
    "expected", [STORES / "0.1.0-sources"], indirect=True, ids=["0.1.0"]
)


@pytest.fixture(params=sorted(STORES.glob("*-sources")), ids=lambda path: path.name)
def expected(request, endpoint):
    """Lays the project out in this folder, and returns what the release read from it."""
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    restore_times()
    relocate(FOLDER_MARK, os.getcwd(), ENDPOINT_MARK, endpoint.url)
    found = json.loads(Path("expected.json").read_text(encoding="utf-8"))
    for then in found.values():
        for row in then["export"]:
            for output in row["provenance"]:
                output.pop("endpoint", None)
    return found


@pytest.fixture
def host():
    """The host that the URL list names. Another test may hold its port for a while."""
    pictures = PictureHost()
    pictures.port = PICTURE_PORT

    def started():
        with suppress(OSError):
            return pictures.start()

    eventually(started, seconds=400)
    yield pictures
    pictures.__exit__()


def assert_unchanged(name, then):
    assert as_then(status(name, "--partitions"), then["status"]) == then["status"]
    assert as_then(exported(name), then["export"]) == then["export"]


def test_they_open_whole_and_export_the_same(expected):
    assert [name for name in expected if name != CURATED] == ["folder", "parquet", "tars", "urls"]
    for name in SOURCES:
        then = expected[name]
        assert then["status"]["failed"] == sum(row["edited"] for row in then["export"]) == 1
        assert " 0 damaged" in cli("verify", name).out
        delete_caches()
        assert_unchanged(name, then)
        failed_job_id = next(word for word in then["failed"].split() if ":idx:" in word)
        assert failed_job_id in cli("status", name, "--failed", code=None).out


def test_run_asks_nothing_of_the_model_or_the_picture_host(expected, endpoint, host):
    for name, then in expected.items():
        cli("run", name)
        assert (name, endpoint.count, host.requests) == (name, 0, [])
        assert_unchanged(name, then)

    # Both servers are the ones that the store names, so a request would have been seen.
    cli("run", "urls", "--retry-failed")
    assert any(request.path.startswith("/303.jpg") for request in host.requests)
    cli("run", "tars", "--retry-failed")
    assert [request.numbers for request in endpoint.requests] == [[203]]


def test_their_sidecars_are_still_known_as_ours(expected, host):
    for name, folder in SIDECAR_FOLDERS.items():
        ours = [file for file in Path(folder).rglob("*.txt") if file.name != "00004.txt"]
        assert len(ours) >= 3
        cli("export", name, "--format", "txt", "--to", folder, "--prefix", "sks", code=None)
        texts = sorted(file.read_text(encoding="utf-8").strip() for file in ours)
        rows = [row for row in expected[name]["export"] if row["key"] != "00004.jpg"]
        assert texts == sorted(f"sks, {row['captions'][0]}" for row in rows)
    assert Path("folder/00004.txt").read_text(encoding="utf-8") == "A person's own sidecar."


WITH_CURATED = sorted(path.parent for path in STORES.glob(f"*-sources/{CURATED}"))


@pytest.mark.parametrize("expected", WITH_CURATED, indirect=True, ids=lambda path: path.name)
def test_a_persons_changes_can_still_be_taken_back(expected):
    then = expected[CURATED]
    assert (then["status"]["skipped_for"], then["status"]["cost"]) == ({"duplicate": 1}, 0.00048)
    assert " 0 damaged" in cli("verify", CURATED).out
    delete_caches()
    assert_unchanged(CURATED, then)
    assert [row["key"] for row in then["export"]] == ["00400.jpg", "00401.jpg", "clip.mp4"]

    for _ in ("leave-out", "tag", "replace"):
        cli("undo", CURATED)
    captions = [row["captions"] for row in exported(CURATED)]
    assert captions[:3] == [[f"A picture of number {number}."] for number in (400, 401, 402)]
