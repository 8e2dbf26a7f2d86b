"""The gallery's server puts a correction on the picture and the caption that the person saw."""

from pathlib import Path

import pytest

from caption_assets import api
from caption_assets.review.gallery import catalogue
from caption_assets.store.edits import load_edits
from tests.review.galleries import gallery
from tests.review.replies import captions, refusing
from tests.support.cli import cli, exported
from tests.support.datasets import captioned, tally
from tests.support.pictures import number_in, painted, write_folder
from tests.support.web import PictureHost

OWN_HOSTS = {"allow_private_hosts": True}
MODELS = "A picture of number 0."


@pytest.fixture
def photos(tmp_path):
    return write_folder(tmp_path / "photos", range(3))


def test_a_url_that_serves_another_picture_gets_a_new_thumbnail_and_no_stale_save(endpoint):
    with PictureHost() as host:
        Path("urls.txt").write_text(f"{host.url(1)}\n", encoding="utf-8")
        snapshot = captioned("urls.txt", endpoint, download=OWN_HOSTS)
        with gallery(snapshot) as client:
            [old] = client.rows()
            assert number_in(client.send(f"small/{old['id']}/0")[2]) == 1
            host.picture = lambda _: painted(7)
            cli("redo", "set", "--match", "number 1", "--no-run")
            captioned("urls.txt", endpoint, download=OWN_HOSTS)
            [new] = client.rows()
            assert new["captions"] == ["A picture of number 7."]
            assert number_in(client.send(f"small/{new['id']}/0")[2]) == 7
            status, reply = client.edit(old, "The first picture.")
    assert (status, reply["error"]) == (409, catalogue.PICTURE_CHANGED)
    assert not load_edits(snapshot.dataset.storage)


def test_a_page_saves_on_its_own_snapshot_after_the_server_has_dropped_it(
    photos, endpoint, monkeypatch
):
    monkeypatch.setattr(catalogue, "_SNAPSHOTS_KEPT", 1)
    snapshot = captioned(photos, endpoint)
    with gallery(snapshot) as client:
        snapshot_id, first = client.get("overview")["snapshot"], client.rows()[0]
        (photos / "00000.jpg").rename(photos / "renamed.jpg")
        captioned(photos, endpoint)
        assert client.keys(q="renamed") == ["renamed.jpg"]
        assert client.edit(first, "A heron.", snapshot=snapshot_id)[0] == 200
        assert client.send("rows?snapshot=99-0")[0] == 409
    assert captions(snapshot)["renamed.jpg"] == ["A heron."]


def test_a_failed_row_can_be_captioned_again_after_a_withdrawal(photos, endpoint):
    endpoint.script = refusing(1)
    snapshot = captioned(photos, endpoint)
    with gallery(snapshot) as client:
        [row] = client.rows(show="failed")
        for text in ("A heron.", None, "An egret."):
            status, row = client.edit(row, text)
            assert status == 200
        assert (row["status"], row["flags"]) == ("captioned", ["by_hand"])
    assert (tally(snapshot).captioned, tally(snapshot).missing) == (3, 0)
    assert exported("set")[1]["captions"] == ["An egret."]


def test_an_edit_of_one_caption_reaches_exports_the_api_and_other_datasets(photos, endpoint):
    prompts = ["One.", "Two.", "Three."]
    snapshot = captioned(photos, endpoint, prompts=prompts)
    with gallery(snapshot) as client:
        _, row = client.edit(client.rows()[0], "Third.", position=2)
        _, row = client.edit(row, " Second. ", position=1)
        assert client.edit(row, "Fourth.", position=3)[0] == 409
        assert client.keys(q="second") == ["00000.jpg"]
    wanted = [MODELS, "Second.", "Third."]
    assert (exported("set")[0]["captions"], exported("set")[0]["edited"]) == (wanted, True)
    assert exported("set", "--prompt-index", 1)[0]["captions"] == ["Second."]
    assert api.load("set").to_arrow(facts=True)["facts"][0].as_py()["captions"] == wanted

    other = captioned(photos, endpoint, name="other", prompts=prompts)
    cli("edit", "other", "--from", "set")
    assert captions(other)["00000.jpg"] == wanted


def test_an_edit_of_one_caption_outlasts_a_resave_a_sidecar_and_fewer_prompts(photos, endpoint):
    snapshot = captioned(photos, endpoint, prompts=["One.", "Two."])
    with gallery(snapshot) as client:
        client.edit(client.rows()[0], "Second.", position=1)
    (photos / "00000.jpg").write_bytes(painted(0) + b"\0")
    captioned(photos, endpoint)
    assert captions(snapshot)["00000.jpg"] == [MODELS, "Second."]
    captioned(photos, endpoint, prompts=["Only."])
    assert captions(snapshot)["00000.jpg"] == [MODELS, "Second."]
    (photos / "00000.txt").write_text("First.", encoding="utf-8")
    cli("edit", "set", "--from-sidecars", photos)
    assert captions(snapshot)["00000.jpg"] == ["First.", "Second."]
    cli("edit", "set", "00000.jpg", "The whole.")
    assert captions(snapshot)["00000.jpg"] == ["The whole."]


def test_search_finds_a_url(endpoint):
    with PictureHost() as host:
        urls = [host.url(1), host.url(22), host.not_found_url(3)]
        Path("urls.txt").write_text("\n".join(urls), encoding="utf-8")
        with gallery(captioned("urls.txt", endpoint, download=OWN_HOSTS)) as client:
            assert [row["name"][1] for row in client.rows(q=urls[1])] == [1]
            assert [row["reason"] for row in client.rows(q=urls[2])] == ["not_found"]


def test_sidecars_follow_edits_of_single_captions(photos, endpoint):
    snapshot = captioned(photos, endpoint, prompts=["One.", "Two."])
    with gallery(snapshot) as client:
        row = client.rows()[0]
        for position, text, first in [
            (1, "Second.", MODELS),
            (0, "First.", "First."),
            (0, "Better.", "Better."),
            (0, None, MODELS),
        ]:
            _, row = client.edit(row, text, position)
            cli("export", "set", "--format", "txt", "--to", photos)
            assert (photos / "00000.txt").read_text(encoding="utf-8").strip() == first
            cli("edit", "set", "--from-sidecars", photos)
            assert captions(snapshot)["00000.jpg"] == [first, "Second."]
