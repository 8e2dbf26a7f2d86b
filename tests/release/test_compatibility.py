"""What a release wrote or offered stays. If one of these fails, mend the code, not the fixture."""

import json
import shutil
from pathlib import Path

import pytest

from caption_assets.store.datasets import Store
from caption_assets.store.snapshot import Snapshot
from tests.release import interface
from tests.release.comparing import as_then
from tests.release.make_store import OLD_PROMPT, STORES, lay_out_sources
from tests.support.cli import cli, exported, status
from tests.support.datasets import asked, caption_missing
from tests.support.hub import hub  # noqa: F401


def test_nothing_that_was_offered_is_gone():
    promised = interface.promised()
    assert "caption-assets run --limit VALUE" in promised
    assert sorted(promised - interface.present()) == []


@pytest.fixture(params=sorted(STORES.glob("*/store")), ids=lambda path: path.parent.name)
def expected(request, hub):  # noqa: F811
    shutil.copytree(request.param.parent, ".", dirs_exist_ok=True)
    Path("store").rename("captions")
    lay_out_sources(hub)
    found = json.loads(Path("expected.json").read_text(encoding="utf-8"))
    # Version 0.1.0 exported the endpoint's address, which is private.
    for row in (row for then in found.values() for row in then["export"]):
        for output in row["provenance"]:
            output["endpoint"] = "remote"
    return found


def resume(endpoint, name, *words):
    cli("add", *words, "--name", name, "--endpoint", endpoint.url)
    caption_missing(Snapshot(Store().dataset(name)))


def test_an_old_store_opens_whole_and_exports_the_same(expected):
    assert list(Path("captions").glob("table/results/*/*/parts/*.parquet"))
    assert len(list(Path("captions/photos/results").iterdir())) == 2
    for name, then in expected.items():
        assert " 0 damaged" in cli("verify", name).out
        now = {"status": status(name, "--partitions"), "export": exported(name)}
        assert as_then(now, then) == then


def test_nothing_in_an_old_store_is_paid_for_again(expected, endpoint):
    then = expected["photos"]
    cli("run", "./photos", "--name", "photos", "--endpoint", endpoint.url)
    assert as_then(status("photos", "--partitions"), then["status"]) == then["status"]
    assert as_then(exported("photos"), then["export"]) == then["export"]

    # Renamed pictures are new rows, so these rest on the fingerprints of old outputs.
    for picture in list(Path("photos").glob("*.jpg")):
        picture.rename(picture.with_stem(f"renamed-{picture.stem}"))
    resume(endpoint, "photos", "--prompt", OLD_PROMPT)
    assert [row["captions"] for row in exported("photos")] == [
        row["captions"] for row in then["export"]
    ]
    assert endpoint.count == 0


def test_a_new_dataset_reuses_an_old_stores_captions(expected, endpoint):
    shutil.copytree("photos", "copy")
    resume(endpoint, "copy", "./copy", "--prompt", OLD_PROMPT)
    assert asked(endpoint) == [3]  # The model refused it then.


def test_an_old_store_is_finished_from_where_it_stopped(expected, endpoint):
    done = {row["metadata"]["number"] for row in expected["table"]["export"]}
    resume(endpoint, "table")
    assert asked(endpoint) == sorted(set(range(100, 110)) - done - {101})
    assert status("table")["captioned"] == 9
