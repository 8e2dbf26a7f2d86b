"""The frames that a model is sent: which, when, and how they look."""

import io

import av
import numpy as np
import pytest
from PIL import Image

from caption_assets.errors import UsageError
from caption_assets.media.video import Span, decoders
from caption_assets.settings.pictures import PictureSettings
from caption_assets.settings.video import VideoSettings
from tests.support.pictures import number_in
from tests.video.clips import captions, grid, run, times_in, write_clip, write_frames

UNEVEN = [0, 0.04, 0.08, 0.9, 1.0, 1.7, 2.0, 2.05, 3.0, 3.6, 4.0, 4.9]


def sampled(path, span=None, **settings):
    with open(path, "rb") as file:
        return decoders.sample(file, span, VideoSettings(**settings), PictureSettings())


def seen(path, span=None, **settings):
    return [(round(f.seconds, 2), number_in(f.data)) for f in sampled(path, span, **settings)]


def pixels_of(frame):
    return np.asarray(Image.open(io.BytesIO(frame.data)), int)


@pytest.mark.parametrize("start", [0, 10])
@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".webm", ".mkv", ".ts", ".flv"])
def test_frames_come_from_the_middles_of_equal_parts(suffix, start):
    clip = write_clip(f"a{suffix}", seconds=5, start=start)
    times = [0.2, 0.7, 1.2, 1.7, 2.2, 2.7, 3.2, 3.7, 4.2, 4.7]
    assert seen(clip) == [(time, 1 + int(time)) for time in times]
    assert seen(clip, Span(2.5, 4.5)) == [(0.2, 3), (0.7, 4), (1.2, 4), (1.7, 5)]


@pytest.mark.parametrize("suffix", [".avi", ".mpg", ".wmv"])
def test_older_containers(suffix):
    frames = seen(write_clip(f"a{suffix}", seconds=4, rate=25))
    assert [number for _, number in frames] == [1, 1, 2, 2, 3, 3, 4, 4]
    assert [time for time, _ in frames] == pytest.approx(np.arange(0.25, 4, 0.5), abs=0.09)


@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".mkv"])
def test_at_a_variable_rate_each_frame_has_its_own_time_and_is_sent_once(suffix):
    times = [0.08, 1.0, 1.7, 2.05, 3.0, 3.6, 4.0]
    frames = seen(write_clip(f"a{suffix}", times=UNEVEN))
    # The MP4 gives its last frame nearly a second, and the others a tenth.
    assert frames == [(t, 1 + int(t)) for t in times + [4.9] * (suffix == ".mp4")]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_seeking_through_a_long_clip_finds_the_exact_frames(suffix):
    frames = [(n / 2, grid(n)) for n in range(640)]
    clip = write_frames(f"a{suffix}", frames, rate=2, start=3)
    assert seen(clip) == [(time, 2 * time) for time in range(10, 320, 20)]


def test_sound_that_outlasts_the_pictures_does_not_stretch_the_clip():
    clip = write_clip("a.mkv", seconds=2, sound=5)
    assert [number for _, number in seen(clip)] == [1, 1, 2, 2]


def test_a_live_recording_with_no_length_and_no_index():
    clip = write_clip("a.webm", seconds=3, live="1")
    assert [number for _, number in seen(clip)] == [1, 1, 2, 2, 3, 3]


def test_the_number_of_frames_and_the_opening_seconds_are_settings():
    clip = write_clip("a.mp4", seconds=12)
    assert len(seen(clip)) == 16
    assert len(seen(clip, Span(0, 1))) == 4
    assert len(seen(clip, frames_per_second=0.5)) == 6
    assert seen(clip, max_frames=2) == [(3, 4), (9, 10)]
    assert seen(clip, first_seconds=2) == [(0.2, 1), (0.7, 1), (1.2, 2), (1.7, 2)]
    assert [number for _, number in seen(clip, Span(10, 99))] == [11, 11, 12, 12]


def test_frames_share_the_pixel_budget():
    clip = write_frames("a.mp4", [(n / 10, grid(5, (640, 360))) for n in range(4)])
    frames = sampled(clip, max_pixels=4 * 320 * 180)
    assert [pixels_of(frame).shape for frame in frames] == [(180, 320, 3)] * 4
    assert (frames[0].width, frames[0].height) == (640, 360)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_upright_and_unmirrored(turns, mirrored):
    # A player turns the stored frame anticlockwise, and then mirrors it.
    stored = np.rot90(grid(11)[:, ::-1] if mirrored else grid(11), -turns)
    clip = write_frames(
        "a.mp4", [(0, stored)], prepare=lambda s: s.set_display_rotation(90 * turns, mirrored)
    )
    (frame,) = sampled(clip)
    assert (number_in(frame.data), frame.width, frame.height) == (11, 96, 64)


@pytest.mark.parametrize(("subject", "ground"), [(0, 255), (255, 0)])
def test_a_subject_shows_against_what_was_transparent(subject, ground):
    pixels = np.full((64, 96, 4), (subject, subject, subject, 0), np.uint8)
    pixels[10:40, 10:40, 3] = 255
    with av.open("a.mov", "w") as file:
        stream = file.add_stream("qtrle", 10, width=96, height=64, pix_fmt="argb")
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")), *stream.encode(None)])
    first, second = (Image.fromarray(np.roll(pixels, step, 1)) for step in (0, 4))
    first.save("a.gif", save_all=True, append_images=[second], duration=500, disposal=2)
    for frame in map(pixels_of, sampled("a.mov") + sampled("a.gif")):
        assert np.allclose([frame[25, 25], frame[55, 80]], [[subject], [ground]], atol=8)


def test_pixels_are_made_square():
    def anamorphic(stream):
        stream.codec_context.sample_aspect_ratio = 2

    (frame,) = sampled(write_frames("a.mp4", [(0, grid(11, (48, 64)))], prepare=anamorphic))
    assert (number_in(frame.data), pixels_of(frame).shape) == (11, (64, 96, 3))


def one_colour(path, yuv, size=(64, 64), **tags):
    with av.open(path, "w") as file:
        stream = file.add_stream("ffv1", 10, width=size[0], height=size[1], pix_fmt="yuv444p")
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        planes = np.broadcast_to(np.uint8(yuv)[:, None, None], (3, *size[::-1]))
        frame = av.VideoFrame.from_ndarray(planes.copy(), "yuv444p")
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return pixels_of(sampled(path)[0])[0, 0]


def test_colours_follow_the_files_matrix_and_range():
    red_601, red_709 = (81, 90, 240), (63, 102, 240)
    red = pytest.approx([255, 0, 0], abs=5)
    assert one_colour("sd.mkv", red_601) == red
    assert one_colour("hd.mkv", red_709, (1280, 720)) == red
    assert one_colour("tagged.mkv", red_709, colorspace=1) == red
    assert one_colour("full.mkv", (30, 128, 128), color_range=2) == pytest.approx([30] * 3, abs=2)


@pytest.mark.parametrize(("transfer", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdr_is_mapped_to_standard_colour(transfer, grey, white):
    """The signals are ITU-R BT.2408's for a grey card and for paper white."""
    tags = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9}
    shown = [one_colour("a.mkv", (16 + 219 * level, 128, 128), **tags) for level in (grey, white)]
    assert shown[0] == pytest.approx([100] * 3, abs=6)
    assert shown[1] == pytest.approx([232] * 3, abs=8)


def test_the_real_files(shared_data):
    def first(name):
        return sampled(shared_data / "video" / name)[0]

    roofs = pixels_of(first("dolbyVision-hdr.MOV"))
    assert roofs.shape == (1280, 720, 3)
    assert roofs[:400].mean() > roofs[-400:].mean() + 40, "the sky is at the top"
    assert pixels_of(first("sample_rotate_and_reflect.mp4")).shape == (1080, 720, 3)
    assert first("nasa_13013.mp4").width == 480, "it is the larger of two streams"
    assert len(sampled(shared_data / "video" / "sample_android_slow_motion.mp4")) == 3


def test_a_request_has_each_frame_after_its_time(endpoint):
    write_clip("in/a.webm", first=7, seconds=3)
    run("in", endpoint)
    (request,) = endpoint.requests
    assert request.numbers == [7, 7, 8, 8, 9, 9]
    assert times_in(request) == [0.2, 0.7, 1.2, 1.7, 2.2, 2.7]
    assert request.body["messages"][-1]["content"][-1]["text"].startswith("\nDescribe this video")
    assert captions() == {"a.webm": "A clip of 7 to 9."}


def test_settings_that_disagree_are_refused(endpoint):
    write_clip("in/a.mp4")
    with pytest.raises(UsageError, match="min_frames 9 is over max_frames 8"):
        run("in", endpoint, video={"min_frames": 9, "max_frames": 8})
