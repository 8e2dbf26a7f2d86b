"""In Chromium: finishing a dataset, from its worst caption to the files that a trainer reads."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from caption_assets.steps.text import clip_tokens
from tests.judges.helpers import CAPTION, CHECKED, MATCH, dragon_on_even, judging
from tests.review.browser.steps import card, keys_shown, press, save, told, visit, write
from tests.review.galleries import aside, gallery
from tests.review.replies import captions, held_back
from tests.skipping import helpers as pictures
from tests.support.cli import cli, finish, start
from tests.support.datasets import added, caption_missing, captioned
from tests.support.pictures import painted, write_folder

pytestmark = pytest.mark.heavy


@contextmanager
def view():
    """The command itself, in a process of its own."""
    process = start("view", "set", "--no-open")
    try:
        yield process.stdout.readline().strip()
    finally:
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in finish(process)


def sidecars(folder):
    return {path.stem: path.read_text(encoding="utf-8") for path in Path(folder).glob("*.txt")}


def test_from_the_worst_caption_through_a_restart_to_the_export(endpoint, siglip, page):
    def caption(number):
        return (
            "A blue teapot." if number == 17 else f"A {'cat' if number > 30 else 'dog'}, {number}."
        )

    photos = write_folder(Path("photos"), range(1, 35))
    (photos / "twin.jpg").write_bytes(painted(33))
    (photos / "00035.jpg").write_bytes(painted(35))
    endpoint.script = lambda request: caption(request.numbers[0])
    aside(captioned, photos, endpoint, stages=[CAPTION, MATCH], chunk_size=10)
    cli("export", "set", "--format", "txt", "--to", photos)
    with view() as address:
        visit(page, address)
        page.get_by_label("Sort by").select_option(label="Lowest match")
        assert keys_shown(page)[0] == "00017.jpg"
        expect(card(page, "00017.jpg")).to_contain_text("match 0")
        save(page, "00017.jpg", "My dog, asleep.")
        expect(card(page, "00017.jpg")).not_to_contain_text("match")

        page.keyboard.press("f")
        page.keyboard.type("dog")
        page.keyboard.press("Tab")
        page.keyboard.type("terrier")
        page.get_by_text("This changes 30 of 36 rows.").wait_for()
        expect(page.locator("#rewrite ins").first).to_have_text("terrier")
        page.keyboard.press("Enter")
        told(page, "in 30 rows")
        expect(card(page, "00001.jpg")).to_contain_text("match 0.2 before the edit")
        save(page, "00005.jpg", "A terrier on a lawn.")

        page.get_by_label("Show").select_option("duplicates")
        assert keys_shown(page) == ["00033.jpg", "twin.jpg"]
        press(page, "twin.jpg", "x")
        expect(page.locator(".card.out .key")).to_have_text(["twin.jpg"])
    with view() as address:
        visit(page, address)
        page.get_by_role("button", name="History").click()
        page.locator(".event", has_text="Replaced").get_by_text("Undo").click()
        told(page, "Kept the later change of 1 row.")
        expect(card(page, "00017.jpg")).to_contain_text("My dog, asleep.")
    cli("export", "set", "--format", "txt", "--to", photos)
    wanted = {f"{number:05}": caption(number) for number in range(1, 36)}
    assert sidecars(photos) == wanted | {
        "00017": "My dog, asleep.",
        "00005": "A terrier on a lawn.",
    }


def test_doubtful_sentences_are_marked_until_a_person_rewrites_them(endpoint, page):
    endpoint.script = judging(dragon_on_even)
    photos = write_folder(Path("photos"), range(1, 5))
    with gallery(aside(captioned, photos, endpoint, stages=[CAPTION, CHECKED])) as client:
        visit(page, client.address)
        page.get_by_label("Sort by").select_option(label="Most unverified")
        assert keys_shown(page)[:2] == ["00002.jpg", "00004.jpg"]
        expect(page.locator(".doubt")).to_have_text(["A dragon flies over it."] * 2)
        save(page, "00002.jpg", "It is true. A dragon flies over it.")
        expect(page.locator(".doubt")).to_have_count(1)
        page.get_by_label("Flag").select_option("unverified")
        assert keys_shown(page) == ["00004.jpg"]
        press(page, "00004.jpg", "Enter")
        expect(page.locator("#detail dt", has_text="prompt")).to_have_text(["caption: prompt"])
        expect(page.locator("#detail dl")).to_contain_text(" · A dragon flies over it.")


def test_near_duplicates_stand_side_by_side_and_the_blurriest_comes_first(endpoint, page):
    snapshot = aside(captioned, pictures.mixed_folder(), endpoint, skip=["duplicate"])
    with gallery(snapshot) as client:
        assert visit(page, f"{client.address}?show=duplicates") == ["b-best.jpg", "a-copy.jpg"]
        best, copy = (one.bounding_box() for one in page.locator(".card").all())
        assert best["y"] == copy["y"]
        assert visit(page, f"{client.address}?sort=sharpness")[0] == "d-soft.jpg"
        page.get_by_text("More filters").click()
        page.get_by_label("Column").select_option("width")
        page.get_by_label("Value").fill("100")
        page.keyboard.press("Enter")
        assert keys_shown(page) == ["e-icon.jpg"]


def test_a_key_takes_the_sidecar_or_the_model_and_the_export_follows(endpoint, page):
    photos = write_folder(Path("photos"), [1, 2, 3])
    for number in (1, 2, 3):
        (photos / f"0000{number}.txt").write_text(f"My words on {number}.", encoding="utf-8")
    with gallery(aside(captioned, photos, endpoint)) as client:
        visit(page, client.address)
        expect(card(page, "00001.jpg").locator(".sidecar .said")).to_have_text("My words on 1.")
        press(page, "00001.jpg", "s", "j", "m")
        expect(page.locator(".sidecar")).to_have_count(1)
        expect(page.locator(".model .said")).to_have_text("A picture of number 1.")

        page.get_by_role("button", name="Export").click()
        page.get_by_label("Prefix").fill("ohwx")
        page.get_by_label("Token budget").fill("9")
        texts = ["ohwx, My words on 1.", *(f"ohwx, A picture of number {n}." for n in (2, 3))]
        expect(page.locator(".exported .said")).to_have_text(texts)
        expect(page.locator(".tokens.over")).to_have_count(sum(clip_tokens(t) > 9 for t in texts))
        write(page, "00003.jpg", "cat " * 20)
        expect(page.locator(".editor .tokens.over")).to_have_text(f"{clip_tokens('ohwx,') + 20}/9")

        cli("export", "set", "--format", "txt", "--to", photos, "--prefix", "ohwx")
        assert sidecars(photos) == {"00001": texts[0], "00002": texts[1], "00003": "My words on 3."}
        press(page, "00002.jpg", "Enter")
        expect(page.locator(".history .said")).to_have_text("My words on 2.")


def test_a_tag_is_found_in_the_panel_and_changed_in_all_that_match(endpoint, page):
    endpoint.script = lambda request: f"cat, {['red hat', 'hat'][request.numbers[0] % 2]}, mat"
    snapshot = aside(captioned, write_folder(Path("photos"), range(1, 7)), endpoint)
    with gallery(snapshot) as client:
        visit(page, client.address)
        page.get_by_role("button", name="hat 3", exact=True).click()
        assert keys_shown(page) == ["00001.jpg", "00003.jpg", "00005.jpg"]
        press(page, "00003.jpg", "a", "Space", "t")
        page.keyboard.type("ohwx")
        page.get_by_label("What to do").select_option("first")
        page.get_by_role("button", name="Apply").click()
        told(page, "Added the tag 'ohwx' to 2 rows.")
        tagged = [
            key for key, [text] in captions(snapshot).items() if text == "ohwx, cat, hat, mat"
        ]
        assert tagged == ["00001.jpg", "00005.jpg"]
        page.keyboard.press("w")
        page.get_by_role("button", name="Go ahead").focus()
        for key, said, count in (("Enter", "Withdrew", 0), ("u", "Undid", 2), ("U", "Redid", 0)):
            page.keyboard.press(key)
            told(page, said)
            expect(page.locator(".card .tag.edited")).to_have_count(count)


def test_reviewing_goes_on_across_pages_and_passes_over_no_row(endpoint, page):
    snapshot = aside(captioned, write_folder(Path("photos"), range(1, 51)), endpoint)
    with gallery(snapshot) as client:
        page.route("**/small/**", lambda route: route.fulfill(body=painted(0)))
        visit(page, f"{client.address}?show=unreviewed")
        press(page, "00047.jpg", "r")
        write(page, "00048.jpg", "Mine.")
        page.keyboard.press("Control+Enter")
        card(page, "00049.jpg").locator("textarea:focus").wait_for()
        page.keyboard.press("Control+Enter")
        card(page, "00050.jpg").locator("textarea:focus").wait_for()
        page.get_by_text("3 reviewed").wait_for()
        reviewed = visit(page, f"{client.address}?show=reviewed")
        assert reviewed == ["00047.jpg", "00048.jpg", "00049.jpg"]


def test_a_run_shows_its_progress_and_rows_are_captioned_again(endpoint, page):
    snapshot = aside(added, write_folder(Path("photos"), [1, 2]), endpoint)
    with view() as address, ThreadPoolExecutor(1) as pool:
        assert visit(page, address) == []
        with held_back(endpoint):
            pool.submit(caption_missing, snapshot)
            page.get_by_text("Captioning: 0 of 2").wait_for()
        expect(page.locator("#rows .key")).to_have_count(2)

        endpoint.script = lambda _: "A second look."
        press(page, "00002.jpg", "c", "Enter")
        expect(page.locator("#rows .text")).to_have_text(
            ["A picture of number 1.", "A second look."]
        )
        page.keyboard.press("u")
        expect(card(page, "00002.jpg")).to_contain_text("A picture of number 2.")
        page.wait_for_selector("#run", state="hidden")
