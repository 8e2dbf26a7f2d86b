from pathlib import Path
from unittest import mock

import pytest
from playwright.sync_api import expect

import caption_assets as ca
from tests.review.browser.steps import keys_shown
from tests.review.galleries import aside, gallery
from tests.support.pictures import number_in
from tests.video import clips

pytestmark = pytest.mark.heavy

# Chromium may report a seek a moment before it shows the new frame. So we wait, and look again.
SHOWN_AT = """async (video, seconds) => {
  video.pause();
  await new Promise((done) => Object.assign(video, { onseeked: done, currentTime: seconds }));
  await new Promise((done) => setTimeout(done, 200));
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return [...new Uint8Array(await (await canvas.convertToBlob()).arrayBuffer())];
}"""


def played(page):
    """Once it plays: the kind of address, its length, and the numbers near its end and start."""
    video = page.locator("dialog video")
    expect(video).to_have_js_property("readyState", 4)
    expect(video).not_to_have_js_property("videoWidth", 0)
    expect(video).not_to_have_js_property("currentTime", 0)
    address, seconds = video.evaluate("video => [video.src, video.duration]")
    numbers = [number_in(bytes(video.evaluate(SHOWN_AT, at))) for at in (seconds - 0.3, 0.3)]
    return address.split("/")[4], round(seconds), numbers[::-1]


def test_files_spans_and_codecs_that_the_browser_lacks_all_play(endpoint, page):
    clips.write_clip("in/a.mp4", 1, seconds=3)
    clips.write_clip("in/b.webm", 11, seconds=6, sound=6)
    with mock.patch.dict(clips.CODECS, {".mkv": "ffv1"}):
        clips.write_clip("in/c.mkv", 21, rate=25)
        clips.write_clip("in/d.mkv", 31, rate=25, sound=2)
    clips.write_gif("in/e.gif", [41, 42])
    clips.write_clip("in/f.mp4", 51)
    Path("in/metadata.csv").write_text("file_name,start,end\nb.webm,2,4\n")
    aside(clips.run, "in", endpoint)
    with gallery(ca.load("clips").snapshot) as client:
        page.goto(client.address)
        assert len(keys_shown(page)) == page.locator(".card .frame.clip img").count() == 6
        Path("in/f.mp4").unlink()
        page.locator(".card .frame").first.click()
        for expected in [
            ("clip", 3, [1, 3]),
            ("clip", 2, [13, 14]),
            ("converted", 2, [21, 22]),
            ("converted", 2, [31, 32]),
            ("clip", 2, [41, 42]),
        ]:
            assert expected in (played(page) for _ in range(5))
            page.keyboard.press("j")
        expect(page.locator(".player span")).to_contain_text("The clip cannot be played")
        page.keyboard.press("Escape")
        expect(page.locator("video")).to_have_count(0)
