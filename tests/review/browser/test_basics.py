from pathlib import Path

import pytest

from tests.review.browser.steps import keys_shown
from tests.review.galleries import aside, gallery
from tests.review.replies import refusing
from tests.support.cli import cli, exported, finish, start
from tests.support.datasets import captioned
from tests.support.pictures import painted, write_folder

pytestmark = pytest.mark.heavy

CAPTION = 'A sign: </p><script>window.ran = 1</script><img src="http://a.invalid/b">.'
NAME = "<script>window.ran = 1<script>\"'.jpg"


def test_search_and_edit_from_the_keyboard_reach_the_next_export(tmp_path, endpoint, page):
    snapshot = aside(
        captioned, write_folder(tmp_path / "photos", range(60)), endpoint, chunk_size=25
    )
    with gallery(snapshot) as client:
        page.goto(client.address)
        assert len(keys_shown(page)) == 48
        page.keyboard.press("n")
        assert keys_shown(page) == [f"{number:05}.jpg" for number in range(48, 60)]
        page.keyboard.press("/")
        page.keyboard.type("NUMBER 5\n")
        assert keys_shown(page) == [f"{number:05}.jpg" for number in (5, *range(50, 60))]
        for key in ("ArrowRight", "ArrowRight", "e", "ControlOrMeta+a"):
            page.keyboard.press(key)
        page.keyboard.type("A heron, seen up close.\n")
        page.wait_for_selector(".card:focus .tag.edited")
        edited = [(row["key"], row["captions"]) for row in exported("set") if row["edited"]]
        assert edited == [("00051.jpg", ["A heron, seen up close."])]

        page.keyboard.press("Enter")
        assert "A picture of number 51." in page.inner_text("dialog dl")
        page.keyboard.press("e")
        page.get_by_role("button", name="Withdraw edit").click()
        page.wait_for_selector(".tag.edited", state="detached")
        page.wait_for_selector(".editor", state="detached")
        page.keyboard.press("Escape")
        page.wait_for_selector(".card:focus")
        assert not any(row["edited"] for row in exported("set"))


def test_failures_and_another_recipe_are_shown(tmp_path, endpoint, page):
    photos = write_folder(tmp_path / "photos", range(3))
    old = aside(captioned, photos, endpoint)
    endpoint.script = refusing(1)
    with gallery(aside(captioned, photos, endpoint, prompts=["Look again."])) as client:
        page.goto(client.address)
        keys_shown(page)
        page.get_by_label("Reason").select_option("refusal")
        page.get_by_label("Compare with").select_option(old.manifest.recipe_id)
        assert keys_shown(page) == ["00001.jpg"]
        page.reload()
        assert keys_shown(page) == ["00001.jpg"]
        assert "refusal" in page.inner_text(".own")
        assert page.inner_text(".other") == "A picture of number 1."


def test_markup_in_a_caption_or_a_file_name_stays_text(tmp_path, endpoint, page):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / NAME).write_bytes(painted(1))
    endpoint.script = lambda _: CAPTION
    snapshot = aside(
        captioned, tmp_path / "photos", endpoint, prompts=["<script>window.ran = 1</script>"]
    )
    cli("report", "set")
    finish(start("try", "set"))
    with gallery(snapshot) as client:
        pages = [Path(name).absolute().as_uri() for name in ("set-report.html", "set-try.html")]
        for address in (*pages, f"{client.address}?q=<script>"):
            page.goto(address)
            picture = page.wait_for_selector(".frame img")
            assert picture.evaluate("img => img.decode().then(() => img.naturalWidth)") == 96
            assert CAPTION in page.inner_text("main")
            assert NAME in page.inner_text("main")
            assert page.locator("body script").count() == 0
            assert page.evaluate("window.ran") is None
