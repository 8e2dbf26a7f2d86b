import hashlib
import html
import re
from collections import Counter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from caption_assets.review.report import histogram
from tests.review.replies import refusing
from tests.support.cli import cli
from tests.support.datasets import added, captioned, tally
from tests.support.pictures import painted, write_folder
from tests.support.web import PictureHost


def section(page, name):
    inside = re.search(rf'id="{name}">(.*?)</section>', page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", inside)).split())


def reported(*words):
    cli("report", "set", *words)
    return Path("set-report.html").read_text(encoding="utf-8")


def test_the_report_counts_what_is_there(tmp_path, endpoint):
    endpoint.script = lambda r: "The same old words again here." if r.numbers[0] > 15 else None
    photos = write_folder(tmp_path / "photos", range(19))
    (photos / "broken.jpg").write_bytes(painted(7)[:300])
    captioned(photos, endpoint, chunk_size=6)
    cli("edit", "set", "00000.jpg", "Heron.")
    page = reported()
    assert "19 captioned 95.0% 1 failed 5.0%" in section(page, "coverage")
    assert "damaged_picture 1 5.0% damaged_picture , as in broken.jpg" in section(page, "failures")
    assert "shortest 1, median 5, 95th percentile 6, longest 6" in section(page, "lengths")
    assert "A picture of 15 78.9% The same old 3 15.8%" in section(page, "openings")
    assert section(page, "repeated").endswith("captions The same old words again here. 3 15.8%")
    assert "No picture was found" in section(page, "placeholders")
    assert page.count("data:image/jpeg") == 12
    assert "data:image/jpeg" not in reported("--no-pictures")


def test_a_dataset_with_no_captions_has_a_report_too(tmp_path, endpoint):
    added(write_folder(tmp_path / "photos", range(2)), endpoint)
    assert "2 missing 100.0%" in section(reported(), "coverage")
    assert "is a folder" in cli("report", "set", "--to", "photos", code=2).text
    assert "Cannot write" in cli("report", "set", "--to", "photos/00000.jpg/a.html", code=2).text


def test_one_picture_behind_many_urls_is_reported_and_can_be_failed_by_its_hash(endpoint):
    """openimages/dataset#9"""
    unavailable = hashlib.sha256(painted(999)).hexdigest()
    endpoint.script = refusing(3)
    with PictureHost(picture=lambda number: painted(999 if number >= 10 else number)) as host:
        urls = [*map(host.url, range(40)), *[host.url(1)] * 8, *map(host.html_url, range(6))]
        Path("urls.txt").write_text("\n".join(urls), encoding="utf-8")
        snapshot = captioned("urls.txt", endpoint, download={"allow_private_hosts": True})
        page = reported()
        assert "30 rows A picture of number 999." in section(page, "placeholders")
        setting = html.unescape(re.search("<pre>(.*)</pre>", page, re.DOTALL)[1])
        assert re.findall("[0-9a-f]{64}", setting) == [unavailable]

        with open(snapshot.dataset.settings_path, "a", encoding="utf-8") as settings:
            settings.write(setting)
        endpoint.reset()
        after = tally(captioned("urls.txt", endpoint))
        assert (after.reasons["placeholder"], after.captioned, endpoint.count) == (30, 17, 0)
        assert "No picture was found" in section(reported(), "placeholders")


@given(st.lists(st.integers(0, 5000), min_size=1))
def test_the_histogram_holds_every_caption(lengths):
    made = histogram(Counter(lengths))
    assert sum(made.bins) == len(lengths)
    assert len(made.bins) <= 40
    assert made.median == sorted(lengths)[(len(lengths) - 1) // 2]
