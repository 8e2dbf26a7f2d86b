"""Hard pictures, through the command line: what reaches the model, and what is flagged."""

import io
import runpy
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.pictures.helpers import difference, quarters, saved
from tests.support.cli import cli, exported, status
from tests.support.datasets import delete_caches
from tests.support.endpoint import error
from tests.support.needs import SHARED, need

PHOTOS = Path("photos")


@pytest.fixture(scope="module")
def cases():
    path = SHARED.parent / "cases/inputs.py"
    need(path.exists(), f"{path} is absent")
    return runpy.run_path(str(path))


def run(endpoint, source="./photos"):
    """The pictures of each request."""
    endpoint.script = endpoint.script or (lambda one: f"It has {len(one.pictures)} parts.")
    cli("run", source, "--name", "set", "--endpoint", endpoint.url)
    return [[Image.open(io.BytesIO(data)) for data in one.pictures] for one in endpoint.requests]


def flags():
    return {row["key"]: row["flags"] for row in exported("set")}


def test_camera_raw(cases, endpoint):
    cases["camera_raw"](PHOTOS)
    (PHOTOS / "DSC_0001.JPG").unlink()
    assert [picture.size for (picture,) in run(endpoint)] == [(1182, 886)] * 2
    assert {row["pictures"][0]["width"] for row in exported("set")} == {3000}


def test_white_on_transparent(cases, endpoint):
    ((picture,),) = run(endpoint, cases["white_on_transparent"](PHOTOS))
    letters = np.asarray(Image.open(PHOTOS / "logo-white.png").getchannel("A"), int)
    assert np.abs(np.asarray(picture.convert("L")) - letters).mean() < 1


@pytest.mark.parametrize(("case", "rows"), [("fade_in_gif", 1), ("hdr_pq", 2)])
def test_the_house_is_seen_in_its_colours(cases, endpoint, case, rows):
    PHOTOS.mkdir()
    seen = run(endpoint, cases[case](PHOTOS))
    assert [difference(picture, cases["scene"](1)) < 6 for (picture,) in seen] == [True] * rows


@pytest.mark.heavy
def test_long_screenshot(cases, endpoint):
    (tiles,) = run(endpoint, cases["long_screenshot"](PHOTOS))
    assert len(tiles) == 16 and min(tile.width for tile in tiles) > 700
    assert flags() == {"chat.png": ["tiled_picture"]}


def test_nearly_whole_jpegs(cases, endpoint):
    cases["nearly_whole_jpegs"](PHOTOS)
    (PHOTOS / "half.jpg").write_bytes(cases["jpeg"](4)[:6000])
    cli("run", "./photos", "--name", "set", "--endpoint", endpoint.url, code=None)
    assert (status("set")["captioned"], status("set")["failed"]) == (3, 1)
    assert flags() == {
        "no_end_marker.jpg": ["truncated_picture"],
        "short_by_20.jpg": ["truncated_picture"],
        "whole.jpg": [],
    }


def test_flags_follow_a_caption_that_is_reused(endpoint):
    PHOTOS.mkdir()
    (PHOTOS / "blank.png").write_bytes(saved(Image.new("RGBA", (64, 64)), "PNG"))
    (PHOTOS / "cut.jpg").write_bytes(saved(quarters(), "JPEG")[:-2])
    shutil.copy(PHOTOS / "cut.jpg", PHOTOS / "twin.jpg")
    assert len(run(endpoint)) == 2
    assert status("set")["flags"] == {"blank_picture": 1, "truncated_picture": 2}

    (PHOTOS / "blank.png").rename(PHOTOS / "renamed.png")
    shutil.copy(PHOTOS / "cut.jpg", PHOTOS / "third.jpg")
    delete_caches()
    assert len(run(endpoint)) == 2
    assert status("set")["flags"] == {"blank_picture": 1, "truncated_picture": 3}
    assert "blank_picture" in cli("status", "set").out


def long_picture(number=0):
    return saved(quarters((600, 12_000 + number)), "JPEG")


def test_the_pictures_of_a_row_share_the_tiles_of_one_request(endpoint):
    pq.write_table(pa.table({"images": [[long_picture(n) for n in range(3)]]}), "rows.parquet")
    assert [len(tiles) for tiles in run(endpoint, "rows.parquet")] == [15]


@pytest.mark.parametrize("rows", [1, 12])
def test_a_server_that_refuses_the_tiles_gets_the_whole_picture(endpoint, rows):
    PHOTOS.mkdir()
    for number in range(rows):
        (PHOTOS / f"{number}.jpg").write_bytes(long_picture(number))
    refusal = "At most 1 image(s) may be provided in one prompt."
    endpoint.script = lambda request: error(400, refusal) if len(request.pictures) > 1 else None
    run(endpoint)
    assert status("set")["flags"] == {"illegible_picture": rows}
