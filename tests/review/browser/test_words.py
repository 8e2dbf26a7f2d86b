"""In Chromium: no word that a person types in the gallery is lost, or put on another picture."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

from caption_assets.store.edits import load_edits
from tests.review.browser.steps import card, drafts, keys_shown, press, save, told, visit, write
from tests.review.galleries import aside, gallery
from tests.review.replies import captions, held_back, refusing
from tests.support.cli import cli, exported
from tests.support.datasets import added, caption_missing, captioned, tally
from tests.support.pictures import number_in, painted, write_folder
from tests.support.web import PictureHost

pytestmark = pytest.mark.heavy


def test_a_replaced_picture_refuses_the_save_and_gets_its_own_thumbnail(tmp_path, endpoint, page):
    photos = write_folder(tmp_path / "photos", [1])
    snapshot = aside(captioned, photos, endpoint)
    with gallery(snapshot) as client:
        page.goto(client.address)
        keys_shown(page)
        write(page, "00001.jpg", "The first picture.")
        (photos / "00001.jpg").write_bytes(painted(7))
        aside(captioned, photos, endpoint)
        page.keyboard.press("Enter")
        assert "another picture" in page.inner_text("[role=alert]:visible")
        assert drafts(page) == ["The first picture."]
        with page.expect_response("**/small/**") as thumbnail:
            page.reload()
        assert number_in(thumbnail.value.body()) == 7
        keys_shown(page)
        assert drafts(page) == []
        page.get_by_text("1 unsaved draft").click()
        assert "The first picture." in page.inner_text("#drafts")
    assert not load_edits(snapshot.dataset.storage)


def test_two_tabs_keep_their_snapshots_and_never_overwrite_unseen(tmp_path, endpoint, page):
    photos = write_folder(tmp_path / "photos", range(3))
    snapshot = aside(captioned, photos, endpoint)
    with gallery(snapshot) as client, ThreadPoolExecutor(1) as pool:
        other = page.context.new_page()
        for tab in (page, other):
            tab.goto(client.address)
            keys_shown(tab)
        write(other, "00000.jpg", "A stork.")
        with held_back(endpoint):
            run = pool.submit(caption_missing, aside(added, photos, endpoint, prompts=["Again."]))
            page.wait_for_selector("#run")
            assert client.rows() == []
            save(page, "00000.jpg", "A heron.")
            save(page, "00001.jpg", "An egret.")
        run.result()
        page.wait_for_selector("#superseded")

        other.keyboard.press("Enter")
        assert "A heron." in other.inner_text("[role=alert]:visible")
        assert drafts(other) == ["A stork."]
        assert captions(snapshot)["00000.jpg"] == ["A heron."]
        other.keyboard.press("Enter")
        other.wait_for_selector(".editor", state="detached")
    written = [["A stork."], ["An egret."], ["A picture of number 2."]]
    assert [row["captions"] for row in exported("set")] == written


def test_two_tabs_each_keep_their_draft_of_one_caption(tmp_path, endpoint, page):
    with gallery(aside(captioned, write_folder(tmp_path / "photos", [1]), endpoint)) as client:
        visit(page, client.address)
        write(page, "00001.jpg", "A heron.")
        other = page.context.new_page()
        visit(other, client.address)
        assert drafts(other) == ["A heron."]
        write(other, "00001.jpg", "A stork.")
        page.wait_for_function("() => localStorage.length === 2")
        for tab, own, rival in ((page, "A heron.", "A stork."), (other, "A stork.", "A heron.")):
            visit(tab, client.address)
            assert (drafts(tab), tab.text_content("#drafts .text")) == ([own], rival)
        page.close()
        other.get_by_text("1 unsaved draft").click()
        other.get_by_role("button", name="Add to the editor").click()
        expect(other.locator("textarea")).to_have_value("A stork.\nA heron.")
        press(other, "00001.jpg", "e", "Enter")
        other.wait_for_selector(".editor", state="detached")
        assert other.evaluate("localStorage.length") == 0


def test_a_replacement_is_applied_only_as_it_was_previewed(tmp_path, endpoint, page):
    snapshot = aside(captioned, write_folder(tmp_path / "photos", [1, 2]), endpoint)
    with gallery(snapshot) as client:
        visit(page, client.address)
        page.keyboard.type("fnumber 1")
        page.get_by_label("Replace with").fill("a stork")
        page.get_by_text("This changes 1 of 2 rows.").wait_for()
        cli("edit", "set", "00002.jpg", "My number 1 heron.")
        page.keyboard.press("Enter")
        page.get_by_text("nothing was applied. This changes 2 of 2 rows.").wait_for()
        assert captions(snapshot)["00002.jpg"] == ["My number 1 heron."]
        page.keyboard.press("Enter")
        told(page, "in 2 rows")


def test_a_draft_survives_whatever_the_page_does(tmp_path, endpoint, page):
    photos = write_folder(tmp_path / "photos", range(50))
    (photos / "00000-copy.jpg").write_bytes(painted(0))
    snapshot = aside(captioned, photos, endpoint)
    with gallery(snapshot) as client:
        page.goto(client.address)
        keys_shown(page)
        write(page, "00000.jpg", "A her")
        page.get_by_role("img", name="00000.jpg").click()
        assert drafts(page, "dialog") == ["A her"]
        page.keyboard.press("e")
        page.keyboard.type("on")
        page.get_by_role("button", name="Close").click()
        page.wait_for_selector("dialog textarea", state="detached")
        assert drafts(page) == ["A heron"]
        page.keyboard.press("n")
        assert len(keys_shown(page)) == 3
        assert "1 unsaved draft" in page.inner_text("#drafts")
        page.keyboard.press("p")
        keys_shown(page)
        page.reload()
        keys_shown(page)
        assert drafts(page) == ["A heron"]

        # The copy's save is answered only once the person is typing in the first draft again.
        held = []
        page.route("**/edits/**", lambda route: held.append(route))
        write(page, "00000-copy.jpg", "A copy.")
        page.keyboard.press("Enter")
        page.get_by_role("article", name="00000.jpg").focus()
        page.keyboard.press("e")
        while not held:
            page.wait_for_timeout(20)
        held[0].continue_()
        card(page, "00000-copy.jpg").locator(".tag.edited").wait_for()
        card(page, "00000.jpg").locator(".tag.edited").wait_for()
        page.keyboard.type(" on a pond")
        for composing in ({"isComposing": True}, {"keyCode": 229}):
            page.dispatch_event("textarea", "keydown", {"key": "Enter"} | composing)
        assert (drafts(page), len(held)) == (["A heron on a pond"], 1)
        assert page.locator("textarea").is_editable()
        page.keyboard.press("Escape")
        page.reload()
        keys_shown(page)
        assert drafts(page) == []


def test_a_slip_of_the_hand_loses_no_words(tmp_path, endpoint, page):
    snapshot = aside(captioned, write_folder(tmp_path / "photos", [1, 2]), endpoint)
    with gallery(snapshot) as client:
        visit(page, client.address)
        write(page, "00001.jpg", "A heron.")
        page.keyboard.press("Escape")
        assert drafts(page) == []
        page.get_by_role("button", name="Restore").click()
        assert drafts(page) == ["A heron."]
        save(page, "00001.jpg", "A stork.")

        write(page, "00001.jpg", "An egret.")
        page.get_by_role("button", name="Withdraw edit").click()
        page.wait_for_selector(".tag.edited", state="detached")
        assert drafts(page) == ["An egret."]
        press(page, "00001.jpg", "e", "Enter")
        page.wait_for_selector(".editor", state="detached")

        card(page, "00002.jpg").focus()
        page.keyboard.type("away\n")
        assert page.text_content("#question").startswith("Withdraw your edits of 2 rows?")
        card(page, "00002.jpg").focus()
        page.keyboard.type("a cat ")
        assert page.text_content("#question").startswith("Ask the model again about 1 row?")
        save(page, "00002.jpg", "A crane.")
    assert captions(snapshot)["00001.jpg"] == ["An egret."]
    assert tally(snapshot).missing == 0


def test_each_of_three_captions_is_edited_and_withdrawn_alone(tmp_path, endpoint, page):
    photos = write_folder(tmp_path / "photos", [1])
    (photos / "copy.jpg").write_bytes(painted(1))
    snapshot = aside(captioned, photos, endpoint, prompts=["One.", "Two.", "Three."])
    own = "A picture of number 1."
    with gallery(snapshot) as client:
        page.goto(client.address)
        keys_shown(page)
        save(page, "00001.jpg", "Second.", "2")
        save(page, "copy.jpg", "Third.", "3")
        expect(page.locator("#rows .text")).to_have_text([own, "Second.", "Third."] * 2)
        page.get_by_label("Edit caption 2").first.click()
        page.get_by_role("button", name="Withdraw edit").click()
        page.wait_for_selector(".editor", state="detached")
        expect(page.locator("#rows .text")).to_have_text([own, own, "Third."] * 2)
    assert captions(snapshot)["copy.jpg"] == [own, own, "Third."]


def test_a_tab_from_before_a_restart_says_so_and_hands_its_draft_on(tmp_path, endpoint, page):
    snapshot = aside(captioned, write_folder(tmp_path / "photos", [1]), endpoint)
    with gallery(snapshot) as client:
        page.goto(client.address)
        keys_shown(page)
    write(page, "00001.jpg", "A heron.")
    page.keyboard.press("Enter")
    assert "still running" in page.inner_text("[role=alert]:visible")
    with gallery(snapshot) as client:
        page.reload()
        assert page.inner_text("body").startswith("This address is incomplete, or is from an")
        page.goto(client.address)
        keys_shown(page)
        assert drafts(page) == ["A heron."]


def test_a_url_that_serves_another_picture_is_found_and_gets_its_own_thumbnail(endpoint, page):
    settings = {"download": {"allow_private_hosts": True}}
    with PictureHost() as host:
        Path("urls.txt").write_text(f"{host.url(1)}\n{host.url(22)}\n", encoding="utf-8")
        snapshot = aside(captioned, "urls.txt", endpoint, **settings)
        with gallery(snapshot) as client:
            [key] = visit(page, f"{client.address}?q={host.url(1)}")
            write(page, key, "The first picture.")
            host.picture = lambda _: painted(7)
            cli("redo", "set", "--match", "number 1", "--no-run")
            aside(captioned, "urls.txt", endpoint, **settings)
            page.keyboard.press("Enter")
            assert "another picture" in page.inner_text("[role=alert]:visible")
            assert drafts(page) == ["The first picture."]
            with page.expect_response("**/small/**") as thumbnail:
                page.reload()
            assert number_in(thumbnail.value.body()) == 7
            assert page.inner_text("#rows .text") == "A picture of number 7."
    assert not load_edits(snapshot.dataset.storage)


def test_a_failed_row_is_captioned_withdrawn_and_captioned_again(tmp_path, endpoint, page):
    endpoint.script = refusing(1)
    snapshot = aside(captioned, write_folder(tmp_path / "photos", [1, 2]), endpoint)
    with gallery(snapshot) as client:
        visit(page, client.address)
        save(page, "00001.jpg", "A heron.")
        page.keyboard.press("w")
        told(page, "Withdrew")
        card(page, "00001.jpg").get_by_text("to try again").wait_for()
        save(page, "00001.jpg", "An egret.")
        page.get_by_text("2 captioned").wait_for()
    assert tally(snapshot).missing == 0
    assert exported("set")[0]["captions"] == ["An egret."]
