"""Splitting a video at its cuts."""

from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caption_assets.media.video.scenes import between_cuts
from tests.support.cli import cli, exported
from tests.video.clips import captions, failures, grid, numbers_in, run, write_frames
from tests.video.test_sources import write_tar

PARTS = {0x00FF: 37, 0xF0F0: 61, 0x0F33: 29, 0xCC0C: 48}
"""The number that each part shows, and how many frames it has."""


def joined(path, parts=PARTS, **options):
    numbers = [number for number, frames in parts.items() for _ in range(frames)]
    return write_frames(
        path, [(n / 25, grid(one)) for n, one in enumerate(numbers)], rate=25, **options
    )


def exported_files():
    cli("export", "clips", "--format", "txt", "--to", "out")
    return sorted(
        Path("out").glob("*.mp4"), key=lambda path: float(path.stem.split("@")[1].split("-")[0])
    )


@pytest.mark.parametrize(("name", "start"), [("a.mp4", 0), ("a.webm", 10), ("a.ts", 3)])
def test_the_exported_files_are_the_parts_that_were_joined(endpoint, name, start):
    joined(f"in/{name}", start=start)
    run("in", endpoint, scenes=True)
    assert list(captions().values()) == [f"A clip of {n} to {n}." for n in PARTS]
    assert [row["metadata"]["start"] for row in exported("clips")] == [0, 1.48, 3.92, 5.08]
    assert list(map(numbers_in, exported_files())) == [[n] * count for n, count in PARTS.items()]


def test_cuts_between_real_shots_are_found_and_motion_is_no_cut(endpoint, shared_data):
    def shot(name, count):
        with av.open(str(shared_data / "video" / name)) as file:
            frames = zip(file.decode(video=0), range(count), strict=False)
            return [frame.to_ndarray(width=320, height=180, format="rgb24") for frame, _ in frames]

    shots = [
        shot("flower.webm", 53),
        shot("bottle-detection.mp4", 140),
        shot("fruit-and-vegetable-detection.gif", 31),
    ]
    frames = [(n / 30, pixels) for n, pixels in enumerate(np.concatenate(shots))]
    write_frames("in/a.mp4", frames, rate=30)
    endpoint.script = lambda _: f"Shot number {endpoint.count}."
    run("in", endpoint, scenes=True)
    assert [round(row["metadata"]["start"] * 30) for row in exported("clips")] == [0, 53, 193]
    for path, own in zip(exported_files(), shots, strict=True):
        with av.open(str(path)) as file:
            cut = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
        assert len(cut) == len(own)
        assert all(np.abs(cut[at].astype(int) - own[at]).mean() < 12 for at in (0, -1))


def test_a_change_of_mind_pays_only_for_new_spans(endpoint):
    joined("in/a.mp4")
    joined("in/one.mp4", {5: 40})
    Path("in/bad.mp4").write_bytes(Path("in/a.mp4").read_bytes()[:900])
    run("in", endpoint, scenes=True)
    assert (endpoint.count, failures()) == (5, {"bad.mp4": "damaged_video"})
    run("in", endpoint, shortest_scene=1.3)
    assert endpoint.count == 6
    assert sorted(captions()) == ["a@0-1.48.mp4", "a@1.48-3.92.mp4", "a@3.92-7.mp4", "one.mp4"]
    run("in", endpoint, scenes=False)
    assert (sorted(captions()), endpoint.count) == (["a.mp4", "one.mp4"], 7)


def test_the_videos_of_a_tar_are_split(endpoint):
    run(write_tar("a.tar", {"a.mp4": joined("a.mp4").read_bytes()}), endpoint, scenes=True)
    assert list(map(numbers_in, exported_files())) == [[n] * count for n, count in PARTS.items()]


@given(st.sets(st.integers(1, 999)), st.integers(1, 50), st.integers(2, 9))
def test_scenes_cover_the_video_within_their_bounds(tenths, shortest, times):
    scenes = between_cuts(sorted(n / 10 for n in tenths), 100, shortest, shortest * times)
    assert (scenes[0].start, scenes[-1].end) == (0, 100)
    assert all(one.end == next_one.start for one, next_one in pairwise(scenes))
    assert all(shortest - 0.01 < end - start < shortest * times + 0.01 for start, end in scenes)
