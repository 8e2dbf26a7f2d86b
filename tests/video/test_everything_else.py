"""What works for pictures works for clips: reuse, edits, judges, `try`, Dagster and the API."""

import base64
import re
from pathlib import Path

import datasets
import pytest

import caption_assets as ca
from caption_assets.steps.chat.presets import PRESETS
from tests.judges.conftest import siglip  # noqa: F401
from tests.judges.helpers import CAPTION, CHECKED, MATCH, calls, judging, sentence_in
from tests.support.cli import cli, exported, status
from tests.support.pictures import number_in, painted
from tests.video.clips import captions, describe, numbers_in, run, write_clip


def write_spans(*lines):
    Path("in/metadata.csv").write_text("\n".join(["file_name,start,end", *lines]))


@pytest.fixture
def source(endpoint):
    endpoint.script = describe
    write_clip("in/a.mp4", 1, seconds=4)
    write_clip("in/b.webm", 7)
    write_spans("a.mp4,0,2", "a.mp4,2,4")
    return "in"


def thumbnails_in(page):
    found = re.findall(r"data:image/jpeg;base64,([^\"]+)", Path(page).read_text("utf-8"))
    return {number_in(base64.b64decode(one)) for one in found}


def test_captions_and_edits_follow_a_files_hash_and_span(source, endpoint):
    run(source, endpoint)
    cli("edit", "clips", "a@2-4.mp4", "My words.")
    Path("in/a.mp4").rename("in/z.mp4")
    write_spans("z.mp4,0:00:02,0:00:04", "z.mp4,0,2", "z.mp4,1,3")
    run(source, endpoint)
    assert captions() == {
        "b.webm": "A clip of 7 to 8.",
        "z@0-2.mp4": "A clip of 1 to 2.",
        "z@1-3.mp4": "A clip of 2 to 3.",
        "z@2-4.mp4": "My words.",
    }
    assert endpoint.count == 4

    run(source, endpoint, video={"first_seconds": 1})
    assert (captions()["z@0-2.mp4"], captions()["z@2-4.mp4"]) == ("A clip of 1 to 1.", "My words.")
    run(source, endpoint, video={"first_seconds": None})
    assert (captions()["z@0-2.mp4"], endpoint.count) == ("A clip of 1 to 2.", 8)


def test_try_shows_clips_and_its_captions_are_not_paid_for_again(source, endpoint):
    said = cli("try", source, "--name", "clips", "--endpoint", endpoint.url, "--to", "try.html")
    assert "A clip of 3 to 4." in said.out
    assert thumbnails_in("try.html") == {2, 4, 8}
    run(source, endpoint)
    assert endpoint.count == 3


@pytest.mark.parametrize("command", ["try", "run"])
def test_the_help_lists_every_preset(command):
    assert set(PRESETS) <= set(re.findall(r"[\w-]+", cli(command, "--help").out))


@pytest.mark.parametrize("preset", ["motion", "camera", "events"])
def test_a_picture_among_clips_is_not_asked_about_as_a_video(endpoint, preset):
    write_clip("in/a.mp4")
    Path("in/b.png").write_bytes(painted(5, format="PNG"))
    run("in", endpoint, media="all", preset=preset)
    asked = {len(request.pictures): request.prompt for request in endpoint.requests}
    assert PRESETS[preset]["prompts"][0] in asked[4]
    assert "this image" in asked[1] and "video" not in asked[1]


def test_a_run_through_dagster_then_report_and_redo(source, endpoint):
    Path("recipe.yaml").write_text("exports:\n  train: {format: videofolder, to: out}\n")
    cli("run", source, "--name", "clips", "--endpoint", endpoint.url, "--config", "recipe.yaml")
    assert status("clips")["captioned"] == 3
    cli("export", "clips")
    assert numbers_in("out/train/a@2-4.mp4") == [3] * 10 + [4] * 10
    cli("report", "clips", "--to", "report.html")
    assert thumbnails_in("report.html") == {2, 4, 8}
    cli("redo", "clips", "--key", "a@2-4.mp4")
    assert [request.numbers for request in endpoint.requests[3:]] == [[3, 3, 4, 4]]


def test_match_and_verify_see_the_spans_frames(source, endpoint, siglip):  # noqa: F811
    endpoint.script = judging(lambda _: "It starts at 3. A dragon flies by.")
    stages = [CAPTION, MATCH, CHECKED | {"on_fail": "drop"}]
    run(source, endpoint, stages=stages)
    assert set(captions().values()) == {"It starts at 3."}
    assert ca.load("clips").to_arrow()["match"].to_pylist() == [0, 0.2, 0]
    seen = {(1, 1, 2, 2), (3, 3, 4, 4), (7, 7, 8, 8)}
    assert {tuple(numbers) for batch in siglip.batches for numbers, _ in batch} == seen
    questions = [request for request in endpoint.requests if sentence_in(request)]
    assert {tuple(request.numbers) for request in questions} == seen
    assert all("match the video?" in request.prompt for request in questions)
    assert calls(endpoint) == (3, 6)

    endpoint.script = judging(lambda _: "It starts at 3. A dragon flies by.")
    run(source, endpoint, video={"max_frames": 1})
    assert calls(endpoint) == (3, 6), "other frames are judged anew"
    assert ca.load("clips").to_arrow()["match"].to_pylist() == [0, 0, 0]


@ca.step(version="1")
def frames(row) -> int:
    return len(row.images)


def test_the_api_takes_and_gives_a_dataset_of_videos(source, endpoint):
    run(source, endpoint, stages=[CAPTION, {"name": "frames", "python": f"{__name__}:frames"}])
    rows = ca.load("clips").to_dataset().cast_column("video", datasets.Video(decode=False))
    held = [numbers_in(row["video"]["bytes"] or row["video"]["path"]) for row in rows]
    assert [(numbers[0], numbers[-1]) for numbers in held] == [(1, 2), (3, 4), (7, 8)]
    assert list(rows["frames"]) == [4, 4, 4]

    run(rows.select_columns("video"), endpoint, name="again")
    assert [row["captions"][0] for row in exported("again")] == list(rows["caption"])
    assert isinstance(ca.load("again").to_dataset().features["video"], datasets.Video)
