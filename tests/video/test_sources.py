"""Clips and spans from each kind of source, and which media a source is read for."""

import io
import json
import os
import tarfile
import zipfile
from pathlib import Path

import datasets
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from caption_assets.errors import RowError
from caption_assets.sources.clips.spans import span_in
from tests.support.cli import cli, exported, status
from tests.support.pictures import painted
from tests.video.clips import captions, failures, run, write_clip, write_gif


def clip_bytes(first, suffix=".mp4", seconds=2):
    return write_clip(f"made/{first}{suffix}", first, seconds).read_bytes()


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as zip:
        for name, data in members.items():
            zip.writestr(name, data)
    return path


def test_a_folder_of_videos_and_animated_gifs_is_video(endpoint):
    write_clip("in/a.mp4", 1)
    write_clip("in/deep/b.MKV", 3)
    write_gif("in/c.gif", [5, 6, 7])
    Path("in/a.txt").write_text("old words")
    said = run("in", endpoint, prompt="Was: {column:txt}")
    assert "Not read" not in said
    assert captions() == {
        "a.mp4": "A clip of 1 to 2.",
        "c.gif": "A clip of 5 to 7.",
        "deep/b.MKV": "A clip of 3 to 4.",
    }
    assert any(request.prompt.endswith("Was: old words") for request in endpoint.requests)

    Path("in/still.jpg").write_bytes(painted(9))
    assert "To caption the pictures too, pass --media all." in run("in", endpoint)
    assert (status("clips")["total"], endpoint.count) == (3, 3)


@pytest.mark.parametrize("still", ["b.jpg", "b.gif"])
def test_a_mixed_folder_stays_pictures_until_asked(endpoint, still):
    write_clip("in/a.mp4", 1)
    Path("in", still).write_bytes(painted(9, format="GIF" if "gif" in still else "JPEG"))
    assert "To caption the videos too, pass --media all." in run("in", endpoint)
    assert captions() == {still: "A picture of 9 to 9."}

    run("in", endpoint, media="all")
    assert captions() == {"a.mp4": "A clip of 1 to 2.", still: "A picture of 9 to 9."}
    assert endpoint.count == 2, "the picture is not paid for again"

    run("in", endpoint, media="video")
    assert (list(captions()), endpoint.count) == (["a.mp4"], 2)


def test_a_dataset_of_gifs_gains_no_rows_and_can_become_clips(endpoint):
    Path("in").mkdir()
    write_gif("in/a.gif", [5, 6])
    run("in", endpoint)
    write_clip("in/b.mp4", 1)
    run("in", endpoint)
    assert captions() == {"a.gif": "A picture of 5 to 5."}

    Path("in/b.mp4").unlink()
    run("in", endpoint, media="video")
    assert captions() == {"a.gif": "A clip of 5 to 6."}


def test_a_demo_video_beside_a_table_of_pictures_changes_nothing(endpoint):
    write_clip("in/demo.mp4")
    pq.write_table(pa.table({"image": [painted(9)], "video": [clip_bytes(3)]}), "in/a.parquet")
    run("in", endpoint)
    assert list(captions().values()) == ["A picture of 9 to 9."]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_tar(endpoint, name):
    gif = write_gif("c.gif", [5, 6]).read_bytes()
    members = {"a.txt": b"one", "a.mp4": clip_bytes(1), "b.webm": clip_bytes(3, ".webm")}
    members |= {"b.json": b'{"start": 60, "end": 62}', "c.gif": gif}
    run(write_tar(name, members, "w:gz" if "gz" in name else "w"), endpoint)
    assert captions() == {
        "a": "A clip of 1 to 2.",
        "b": "A clip of 3 to 4.",
        "c": "A clip of 5 to 6.",
    }
    assert [row["metadata"].get("txt") for row in exported("clips")] == ["one", None, None]


def test_a_tar_of_videos_with_posters(endpoint):
    tar = write_tar("a.tar", {"a.jpg": painted(9), "a.mp4": clip_bytes(1), "b.jpg": painted(8)})
    assert "--media all" in run(tar, endpoint)
    assert captions() == {"a": "A picture of 9 to 9.", "b": "A picture of 8 to 8."}
    run(tar, endpoint, media="all")
    assert captions() == {"a": "A clip of 1 to 2.", "b": "A picture of 8 to 8."}


@pytest.mark.parametrize("method", [0, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip(endpoint, method):
    # Its padding unpacks to several pieces.
    padded = clip_bytes(1, seconds=4) + (3 << 20).to_bytes(4) + b"free" + bytes((3 << 20) - 8)
    table = "file_name,start,end\nset/a.mp4,0,2\nset/a.mp4,2,4\n"
    members = {"set/a.mp4": padded, "set/b.mp4": clip_bytes(7), "metadata.csv": table}
    run(write_zip("a.zip", members, method), endpoint)
    assert captions() == {
        "set/a@0-2.mp4": "A clip of 1 to 2.",
        "set/a@2-4.mp4": "A clip of 3 to 4.",
        "set/b.mp4": "A clip of 7 to 8.",
    }


def test_a_damaged_member_of_a_zip_fails_alone(endpoint):
    zip = Path(write_zip("a.zip", {"a.mp4": clip_bytes(1), "b.mp4": clip_bytes(3)}))
    data = bytearray(zip.read_bytes())
    data[200] ^= 1
    zip.write_bytes(data)
    run(zip, endpoint)
    assert (failures(), list(captions())) == ({"a.mp4": "damaged_member"}, ["b.mp4"])


def test_a_remote_folder_and_remote_tars(endpoint, tmp_path):
    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.pipe(f"{root}/loose/a.mp4", clip_bytes(1))
    members = {f"{n}.mp4": clip_bytes(3) for n in range(20)}
    memory.pipe(f"{root}/tars/a.tar", Path(write_tar("a.tar", members)).read_bytes())
    run(f"{root}/loose", endpoint)
    run(f"{root}/tars", endpoint, name="tars")
    assert captions() == {"a.mp4": "A clip of 1 to 2."}
    assert list(captions("tars").values()) == ["A clip of 3 to 4."] * 20


def test_parquet_with_the_video_feature(endpoint):
    cells = [{"bytes": clip_bytes(n), "path": f"{n}.mp4"} for n in (1, 3)]
    table = pa.table({"video": cells, "url": ["https://example.invalid/watch?v=1"] * 2})
    features = {"video": datasets.Video(decode=False), "url": datasets.Value("string")}
    schema = datasets.Features(features).arrow_schema
    pq.write_table(table.cast(schema), "a.parquet")
    run("a.parquet", endpoint)
    assert captions() == {"1.mp4": "A clip of 1 to 2.", "3.mp4": "A clip of 3 to 4."}


def test_a_videofolder_with_spans(endpoint):
    write_clip("in/train/a.mp4", 1, seconds=4)
    write_clip("in/train/b.mp4", 7)
    url = "https://example.invalid/1.jpg"
    lines = [
        {"file_name": "a.mp4", "start": 0, "end": 2.0, "url": url},
        {"file_name": "a.mp4", "start": "0:00:02", "end": None, "url": url},
        {"file_name": "b.mp4", "url": url},
    ]
    Path("in/train/metadata.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert "not there" not in run("in", endpoint)
    assert captions() == {
        "train/a@0-2.mp4": "A clip of 1 to 2.",
        "train/a@2.mp4": "A clip of 3 to 4.",
        "train/b.mp4": "A clip of 7 to 8.",
    }


def test_a_folder_in_diffsynths_layout_points_to_its_list(endpoint):
    write_clip("in/a.mp4")
    Path("in/metadata.csv").write_text("video,prompt\na.mp4,Old words.\n")
    assert "this list itself" in cli("add", "in", "--endpoint", endpoint.url, code=2).text
    run("in/metadata.csv", endpoint)
    assert captions() == {"a.mp4": "A clip of 1 to 2."}


def test_a_list_of_paths_with_spans(endpoint):
    write_clip("v/a.mp4", 1, seconds=6)
    Path("list.csv").write_text(
        "video,Start,End\n"
        "v/a.mp4,1,3\nv/a.mp4,0:00:03.000,0:00:05.000\nv/a.mp4,00:04,\nv/a.mp4,,\n"
        "v/a.mp4,5,4\nv/a.mp4,1+1,4\nv/a.mp4,60,70\nv/gone.mp4,0,1\n../out.mp4,0,1\n"
    )
    run("list.csv", endpoint)
    assert captions() == {
        "v/a@1-3.mp4": "A clip of 2 to 3.",
        "v/a@3-5.mp4": "A clip of 4 to 5.",
        "v/a@4.mp4": "A clip of 5 to 6.",
        "v/a.mp4": "A clip of 1 to 6.",
    }
    reasons = [row["reason"] for row in exported("clips", "--rows", "failed")]
    assert reasons == ["bad_span"] * 3 + ["file_not_found", "path_not_allowed"]


def test_times_as_spreadsheets_and_subtitles_spell_them():
    def start(cell):
        return span_in({"a": cell, "b": 9000}, ("a", "b")).start

    for cell in ("1.5", " 1,5 ", "1.5E+00", "00:00:01,500", "0:01.5"):
        assert start(cell) == 1.5
    with pytest.raises(RowError, match=r"write it as 1\.200 or 1200"):
        start("1,200")


def test_times_that_are_not_spans_can_be_switched_off(endpoint):
    write_clip("a.mp4", 1)
    Path("list.csv").write_text("path,start,end\na.mp4,60,62\n")
    run("list.csv", endpoint)
    assert "source.spans" in exported("clips", "--rows", "failed")[0]["detail"]
    run("list.csv", endpoint, spans=False)
    assert captions() == {"a.mp4": "A clip of 1 to 2."}


def test_a_mixed_list_names_the_flag(endpoint):
    write_clip("a.mp4", 1)
    Path("b.jpg").write_bytes(painted(9))
    Path("list.txt").write_text("a.mp4\nb.jpg\n")
    run("list.txt", endpoint)
    assert "--media all" in exported("clips", "--rows", "failed")[0]["detail"]
    run("list.txt", endpoint, media="all")
    assert captions() == {"a.mp4": "A clip of 1 to 2.", "b.jpg": "A picture of 9 to 9."}


def test_a_list_of_urls_fetches_a_video_once_for_its_spans(endpoint, videos_on_the_web):
    url, asked = videos_on_the_web
    write_clip("served/a.mp4", 1, seconds=4)
    rows = [f"{url}/a.mp4,0,2", f"{url}/a.mp4,2,4", f"{url}/gone.mp4,0,1"]
    Path("list.csv").write_text("\n".join(["url,start,end", *rows]))
    run("list.csv", endpoint, allow_private_hosts=True)
    assert list(captions().values()) == ["A clip of 1 to 2.", "A clip of 3 to 4."]
    assert list(failures().values()) == ["not_found"]
    assert asked.count("/a.mp4") == 1

    Path("list.csv").write_text("\n".join(["url,start,end", rows[1], f"{url}/a.mp4,1,3", rows[0]]))
    run("list.csv", endpoint)
    assert [text[-7:] for text in captions().values()] == ["3 to 4.", "2 to 3.", "1 to 2."]
    assert endpoint.count == 3


@pytest.mark.parametrize("source", ["in", "in/list.csv"])
def test_spans_follow_their_files_contents(endpoint, source):
    size = max(len(clip_bytes(first)) for first in (1, 5)) + 8

    def write(first):
        data = clip_bytes(first)
        rest = size - len(data)
        Path("in/a.mp4").write_bytes(data + rest.to_bytes(4) + b"free" + bytes(rest - 8))
        os.utime("in/a.mp4", (1e9, 1e9))

    Path("in").mkdir()
    table = "in/metadata.csv" if source == "in" else source
    Path(table).write_text("file_name,start,end\na.mp4,0,1\na.mp4,1,2\n")
    write(1)
    run(source, endpoint)
    write(1)
    cli("add", "clips")
    assert status("clips")["missing"] == 0
    write(5)
    run(source, endpoint)
    assert list(captions().values()) == ["A clip of 5 to 5.", "A clip of 6 to 6."]
