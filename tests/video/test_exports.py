"""Clips and spans as each trainer reads them."""

import csv
import json
import tarfile
from pathlib import Path
from unittest.mock import Mock

import av
import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from caption_assets.host import cache_folder
from caption_assets.media.video import decoders
from tests.support.cli import cli, exported
from tests.support.pictures import painted
from tests.video.clips import (
    captions,
    failures,
    grid,
    numbers_in,
    run,
    write_clip,
    write_frames,
    write_gif,
)
from tests.video.test_sources import clip_bytes, write_tar


def caption_of(video):
    """What the stand-in says of a clip that holds just these frames."""
    numbers = numbers_in(video)
    return f"A clip of {numbers[0]} to {numbers[-1]}."


def export(format, to, *words, code=0):
    return " ".join(
        cli("export", "clips", "--format", format, "--to", to, *words, code=code).text.split()
    )


def names_in(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


def loaded(kind, **where):
    rows = datasets.load_dataset(kind, split="train", cache_dir="hf", **where)
    assert isinstance(rows.features["video"], datasets.Video)
    return rows.cast_column("video", datasets.Video(decode=False))


@pytest.fixture
def whole(endpoint):
    write_clip("in/a.mp4", 1)
    write_clip("in/-b.webm", 3)
    run("in", endpoint)


@pytest.fixture
def spans(endpoint):
    write_clip("in/a.webm", 1, seconds=4)
    write_clip("in/b.mp4", 7)
    Path("in/metadata.csv").write_text("file_name,start,end\na.webm,0,2\na.webm,2,4\n")
    run("in", endpoint)


def listed(path):
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    lines = path.read_text("utf-8").splitlines()
    return list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))


LISTS = [
    ("musubi", "out/a.jsonl", ["video_path", "caption"]),
    ("ltx", "out/b.json", ["video", "caption"]),
    ("ltx", "out/b.jsonl", ["video", "caption"]),
    ("ltx", "out/b.csv", ["video", "caption"]),
    ("videox_fun", "out/c.json", ["file_path", "text", "type"]),
    ("diffsynth", "out/d.csv", ["video", "prompt"]),
]


def test_each_trainers_list_names_cut_files(spans):
    for format, to, fields in LISTS:
        export(format, to)
        lines = listed(Path(to))
        assert [list(line) for line in lines] == [fields] * 3
        for path, text, *kind in map(dict.values, lines):
            assert Path(path).is_absolute() == (format == "musubi")
            assert (caption_of(Path("out", path)), kind) in [(text, []), (text, ["video"])]
    assert names_in("out/d.csv.images") == ["a@0-2.mp4", "a@2-4.mp4", "b.mp4"]


def test_whole_files_are_named_where_they_lie(whole):
    export("diffsynth", "beside.csv")
    assert [line["video"] for line in listed(Path("beside.csv"))] == ["in/-b.webm", "in/a.mp4"]
    export("musubi", "far/a.jsonl")
    assert names_in("far") == ["a.jsonl"]
    assert listed(Path("far/a.jsonl"))[1]["video_path"] == str(Path("in/a.mp4").resolve())
    export("diffusion_pipe", "in/captions.json")
    assert listed(Path("in/captions.json")) == {k: [text] for k, text in captions().items()}
    export("sharegpt", "chat.json")
    sample = listed(Path("chat.json"))[1]
    assert sample["videos"] == ["a.mp4"]
    assert sample["messages"][0]["content"].startswith("<video>\nDescribe this video")


def test_sidecars_in_the_source_come_back_as_edits(whole, endpoint):
    export("txt", "in", "--prefix", "ohwx")
    assert Path("in/a.txt").read_text() == "ohwx, A clip of 1 to 2."
    Path("in/a.txt").write_text("ohwx, My words.")
    cli("edit", "clips", "--from-sidecars", "in")
    run("in", endpoint)
    assert (captions()["a.mp4"], endpoint.count) == ("My words.", 2)


def test_a_sidecar_never_lands_beside_another_clip(whole):
    export("txt", "out", "--pictures")
    assert Path("out/a.mp4").read_bytes() == Path("in/a.mp4").read_bytes()
    write_clip("other/a.mp4", 8)
    assert "another picture has that name" in export("txt", "other", code=None)
    write_clip("in/a.mp4", 8)
    assert "has changed" in export("txt", "in", code=None)
    assert not (Path("other/a.txt").exists() or Path("in/a.txt").exists())


@pytest.mark.parametrize("words", [("in",), ("out",), ("out", "--pictures")], ids=" ".join)
def test_a_clips_sidecar_never_lands_beside_a_picture_of_its_name(endpoint, words):
    for folder in ("in", "out"):
        write_clip(f"{folder}/a.mp4", 1)
        write_clip(f"{folder}/b.mp4", 3)
        Path(folder, "a.png").write_bytes(painted(9))
    run("in", endpoint, media="video")
    assert "rename that picture" in export("txt", *words)
    assert names_in(words[0]) == ["a.mp4", "a.png", "b.mp4", "b.txt"]


def test_a_clips_sidecar_goes_once_a_picture_would_take_it(whole):
    export("txt", "out", "--pictures")
    Path("out/a.png").write_bytes(painted(9))
    export("txt", "out")
    assert names_in("out") == ["-b.txt", "-b.webm", "a.mp4", "a.png"]


def test_spans_sidecars_lie_beside_cut_files_and_follow_the_list(spans, endpoint):
    assert "outside the source" in export("txt", "in", code=2)
    assert "txt --pictures" in export("diffusion_pipe", "captions.json", code=2)
    export("txt", "out")
    assert numbers_in("out/a@2-4.mp4") == [3] * 10 + [4] * 10
    assert Path("out/a@2-4.txt").read_text() == "A clip of 3 to 4."

    Path("out/a@2-4.txt").write_text("My words.")
    cli("edit", "clips", "--from-sidecars", "out")
    assert list(captions().values()) == ["A clip of 1 to 2.", "My words.", "A clip of 7 to 8."]

    Path("in/metadata.csv").write_text("file_name,start,end\na.webm,1,2\na.webm,2,4\n")
    run("in", endpoint)
    export("txt", "out")
    stems = ["a@1-2", "a@2-4", "b"]
    assert names_in("out") == [stem + ending for stem in stems for ending in (".mp4", ".txt")]
    assert Path("out/a@2-4.txt").read_text() == "My words."


def test_a_cut_file_is_upright_starts_at_zero_and_keeps_its_sound_in_step(endpoint):
    frames = [(n / 10, np.rot90(grid(n), -1)) for n in range(40)]
    write_frames("a.mp4", frames, start=5, sound=4, prepare=lambda s: s.set_display_rotation(90))
    Path("list.csv").write_text("video,start,end\na.mp4,1.7,3.2\n")
    run("list.csv", endpoint)
    export("txt", "out")
    assert numbers_in("out/a@1.7-3.2.mp4") == list(range(17, 32))
    with av.open("out/a@1.7-3.2.mp4") as file:
        stream = file.streams.video[0]
        assert (stream.start_time, stream.codec_context.width) == (0, 96)
        wave = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    loud = [abs(tenth[1000:-1000]).max() > 0.1 for tenth in np.split(wave[:72_000], 15)]
    assert loud == [True] * 3 + [False] * 10 + [True] * 2


@pytest.mark.parametrize("name", ["a.mpg", "a.ts"])
def test_a_cut_keeps_mpegs_sound(endpoint, name):
    write_clip(name, seconds=4, rate=25, sound=4, sound_codec="mp2")
    Path("list.csv").write_text(f"video,start,end\n{name},1.5,2.5\n")
    run("list.csv", endpoint)
    export("txt", "out")
    with av.open("out/a@1.5-2.5.mp4") as file:
        wave = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert abs(wave[5_000:15_000]).max() > 0.1 > abs(wave[32_000:44_000]).max()


def test_a_cut_has_no_name_that_a_killed_export_could_leave_behind(spans, monkeypatch):
    before, during, usual = set(cache_folder().iterdir()), set(), decoders._Worker._exchange

    def exchange(worker, message):
        during.update(cache_folder().glob("tmp*"))
        return usual(worker, message)

    monkeypatch.setattr(decoders._Worker, "_exchange", exchange)
    export("txt", "out")
    assert numbers_in("out/a@2-4.mp4")[0] == 3 and during <= before


def test_a_full_cache_stops_an_export_and_costs_no_earlier_clip(spans, monkeypatch):
    export("videofolder", "out")
    before = names_in("out/train")

    def full(**_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("caption_assets.sources.clips.files.tempfile", Mock(TemporaryFile=full))
    assert "set CAPTION_ASSETS_CACHE" in export("videofolder", "out", code=1)
    assert names_in("out/train") == before


def test_times_are_not_applied_again_to_files_that_are_cut_already(endpoint):
    write_clip("a.mp4", 1, seconds=6)
    Path("list.csv").write_text("video,start,end\na.mp4,1,4\na.mp4,4,6\na.mp4,2,\n")
    run("list.csv", endpoint)
    export("parquet", "cut.parquet", "--pictures")
    run("cut.parquet", endpoint, name="ours")
    wanted = ["A clip of 2 to 4.", "A clip of 5 to 6.", "A clip of 3 to 6."]
    assert [row["captions"][0] for row in exported("ours")] == wanted

    Path("theirs.csv").write_text("video,start,end\na.mp4,1,7\na.mp4,1,8\n")
    assert "source.spans" in run("theirs.csv", endpoint, name="theirs")
    assert failures("theirs") == {"a@1-7.mp4": "bad_span"}


def test_musubi_says_that_pictures_and_clips_need_a_file_each(endpoint):
    write_clip("in/a.mp4")
    Path("in/b.png").write_bytes(painted(5, format="PNG"))
    run("in", endpoint, media="all")
    assert "never both" in export("musubi", "a.jsonl")
    assert "never both" not in export("musubi", "a.jsonl", "--where", "key LIKE '%.mp4'")


def test_datasets_loads_a_videofolder_with_each_caption_beside_its_clip(endpoint):
    for first, name in enumerate(["a.mp4", "a.webm", "test/b.MOV", "c.ts", "d.avi", "e.mkv"]):
        write_clip(f"in/{name}", 10 * first + 1)
    write_gif("in/f.gif", [71, 72])
    Path("in/metadata.csv").write_text("file_name,start,end\ne.mkv,0,1\ne.mkv,1,2\n")
    run("in", endpoint)
    export("videofolder", "out")
    for rows in (loaded("videofolder", data_dir="out"), loaded("out")):
        assert {row["key"]: row["text"] for row in rows} == captions()
        assert [caption_of(row["video"]["path"]) for row in rows] == list(rows["text"])
        assert len(rows) == 8


def test_a_mixed_dataset_goes_to_each_folder_format_in_part(endpoint):
    write_clip("in/a.mp4", 1)
    Path("in/b.jpg").write_bytes(painted(9))
    run("in", endpoint, media="all")
    assert "--format imagefolder" in export("videofolder", "clips", code=None)
    assert "--format videofolder" in export("imagefolder", "stills", code=None)
    assert names_in("clips/train") == ["a.mp4", "metadata.jsonl"]
    assert names_in("stills/train") == ["b.jpg", "metadata.jsonl"]
    export("videox_fun", "both.json")
    assert [line["type"] for line in listed(Path("both.json"))] == ["video", "image"]


@pytest.mark.parametrize("words", [(), ("--pictures",), ("--no-pictures",)], ids=str)
def test_lists_of_pictures_leave_clips_out(endpoint, words):
    write_clip("in/a.mp4", 1)
    Path("in/b.jpg").write_bytes(painted(9))
    run("in", endpoint, media="all")
    for format, to in (("coco", "coco.json"), ("kohya", "kohya.json"), ("kohya", "kohya.jsonl")):
        said, text = export(format, to, *words), Path(to).read_text()
        assert "--format txt" in said and "Exported 1 row" in said
        assert "b.jpg" in text and "a.mp4" not in text
    assert not list(Path().glob("*.images/*.mp4"))


def test_parquet_and_webdataset_hold_the_cut_clips(spans):
    export("parquet", "a.parquet", "--pictures")
    rows = loaded("parquet", data_files="a.parquet")
    assert [caption_of(row["video"]["bytes"]) for row in rows] == list(captions().values())
    export("parquet", "own.parquet", "--pictures", "--column", "text=caption")
    assert pq.read_schema("own.parquet").names == ["video", "text"]

    export("webdataset", "tars")
    with tarfile.open("tars/shard-000000.tar") as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    for key in ("a@0-2", "a@2-4", "b"):
        assert caption_of(members[f"{key}.mp4"]) == members[f"{key}.txt"].decode()


def test_the_sources_own_shards_gain_captions(endpoint):
    table = pa.table({"video": [clip_bytes(1)] * 2, "start": [0, 1], "end": [1, 2]})
    pq.write_table(table, "a.parquet")
    run("a.parquet", endpoint)
    export("shards", "out")
    assert pq.read_table("out/a.parquet")["caption"].to_pylist() == [
        "A clip of 1 to 1.",
        "A clip of 2 to 2.",
    ]
    run(write_tar("a.tar", {"a.mp4": clip_bytes(3)}), endpoint, name="tar")
    cli("export", "tar", "--format", "shards", "--to", "tars")
    with tarfile.open("tars/a.tar") as tar:
        assert tar.extractfile("a.txt").read() == b"A clip of 3 to 4."


def test_the_only_copies_of_a_dead_links_clips_stay(endpoint, videos_on_the_web):
    url, _ = videos_on_the_web
    write_clip("served/a.mp4", 1)
    Path("list.csv").write_text(f"url,start,end\n{url}/a.mp4,,\n{url}/a.mp4,1,2\n")
    run("list.csv", endpoint, allow_private_hosts=True)
    formats = ("txt", "videofolder", "webdataset")
    for format in formats:
        export(format, format)
    before = {
        path: path.read_bytes() for format in formats for path in Path(format).rglob("[!.]*.*")
    }
    assert sum(path.suffix == ".mp4" for path in before) == 4
    Path("served/a.mp4").unlink()
    for format in formats:
        export(format, format, code=None)
    assert {path: path.exists() and path.read_bytes() for path in before} == before
