"""In Chromium: finding rows, keeping one's place, and reading the pages on a phone."""

import unicodedata
from pathlib import Path

import pytest

from tests.review.browser.steps import keys_shown
from tests.review.galleries import aside, gallery
from tests.support.cli import cli, finish, start
from tests.support.datasets import captioned
from tests.support.pictures import painted, write_folder

pytestmark = pytest.mark.heavy


def test_the_address_holds_the_place_with_totals_and_a_jump(tmp_path, endpoint, page):
    photos = write_folder(tmp_path / "photos", range(110))

    def is_at(first_key, totals):
        assert keys_shown(page)[0] == first_key
        page.get_by_text(totals, exact=True).wait_for()

    with gallery(aside(captioned, photos, endpoint, chunk_size=25)) as client:
        page.route("**/small/**", lambda route: route.fulfill(body=painted(0)))
        page.goto(f"{client.address}?q=number")
        is_at("00000.jpg", "1\N{EN DASH}48 of 110 rows")
        page.keyboard.press("g")
        page.keyboard.type("9\n")
        is_at("00096.jpg", "97\N{EN DASH}110 of 110 rows")
        page.reload()
        is_at("00096.jpg", "97\N{EN DASH}110 of 110 rows")
        assert page.locator(".card:focus").get_attribute("aria-label") == "00109.jpg"
        assert (page.input_value("#page"), page.inner_text("#page-count")) == ("3", "of 3")
        page.keyboard.press("p")
        is_at("00048.jpg", "49\N{EN DASH}96 of 110 rows")
        page.get_by_label("Search").fill("number 10")
        is_at("00010.jpg", "11 rows")
        page.go_back()
        page.wait_for_selector("[aria-label='00096.jpg']")
        assert page.get_by_label("Search").input_value() == "number"


def test_accents_are_found_and_mistakes_get_a_sentence(tmp_path, endpoint, page):
    photos = write_folder(tmp_path / "photos", [1])
    (photos / unicodedata.normalize("NFD", "café.jpg")).write_bytes(painted(2))
    (photos / "notes.jpg").write_bytes(b"Dear diary, today")
    with gallery(aside(captioned, photos, endpoint)) as client:
        page.goto(f"{client.address}?q=café")
        assert keys_shown(page) == ["café.jpg"]
        assert page.inner_text("mark") == "café"
        page.get_by_label("Search").fill("notes")
        keys_shown(page)
        assert 'starts with the text "Dear diary,"' in page.inner_text(".own")
        assert page.inner_text(".frame span").startswith("This file is not a picture")
        page.get_by_text("More filters").click()
        page.get_by_label("Fewest words").fill("-1")
        assert keys_shown(page) == []
        assert page.inner_text("#state") == "A number of words must be a whole number, 0 or more."


def test_a_comparison_follows_a_rename_and_says_what_differs(tmp_path, endpoint, page):
    photos = write_folder(tmp_path / "photos", range(2))
    old = aside(captioned, photos, endpoint, sampling={"temperature": 0.2})
    (photos / "00000.jpg").rename(photos / "z.jpg")
    with gallery(aside(captioned, photos, endpoint, sampling={"temperature": 0.9})) as client:
        page.goto(f"{client.address}?compare={old.manifest.recipe_id}")
        shown = dict(zip(keys_shown(page), page.locator(".other").all_inner_texts(), strict=True))
        assert shown == {"00001.jpg": "A picture of number 1.", "z.jpg": "A picture of number 0."}
        differences = page.locator("#legend .differs").all_inner_texts()
        assert differences == ["temperature: 0.9", "temperature: 0.2"]


@pytest.fixture
def written_pages(tmp_path, endpoint):
    aside(captioned, write_folder(tmp_path / "photos", range(2)), endpoint)
    cli("report", "set")
    finish(start("try", "set", "--prompt", "One.", "--prompt", "Two."))


def test_try_and_report_are_readable_at_390_pixels(written_pages, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(Path("set-try.html").absolute().as_uri())
    for text in page.locator("article .text").all():
        box = text.bounding_box()
        assert 300 < box["width"] < box["x"] + box["width"] <= 390
    page.goto(Path("set-report.html").absolute().as_uri())
    labels = page.locator("#lengths text")
    assert {"Captions", "Words in a caption"} <= set(labels.all_text_contents())
    assert min(label.bounding_box()["height"] for label in labels.all()) >= 12
    assert page.evaluate("document.documentElement.scrollWidth") == 390
