"""A video that cannot be captioned fails alone, with its reason."""

import sys
import threading
from pathlib import Path

import av
import numpy as np
import pytest

from caption_assets.errors import RowError, UsageError
from caption_assets.media.video import decoders
from caption_assets.sources.clips import files
from tests.support.cli import exported
from tests.video.clips import captions, failures, grid, run, write_clip, write_frames

GOOD = {"good.mp4": "A clip of 1 to 2."}
# The real worker, whose decoder never returns from a file that ends in these words.
HANGING = """
import time
from caption_assets.media.video import reading, worker
usual = reading.Video.__init__
def hanging(self, source, **options):
    if source.open().read(source.size).endswith(b"hang"):
        time.sleep(3600)
    usual(self, source, **options)
reading.Video.__init__ = hanging
worker.main()
"""
# The real worker, with a PyAV whose `open` takes other arguments.
OTHER_PYAV = """
import av
from caption_assets.media.video import worker
av.open = lambda file: None
worker.main()
"""


@pytest.fixture(autouse=True)
def good(own_folder):
    return write_clip("in/good.mp4")


@pytest.fixture
def hanging(good, monkeypatch):
    decoders.stop_idle_workers()
    monkeypatch.setattr(decoders, "_COMMAND", [sys.executable, "-c", HANGING])
    Path("in/hangs.mp4").write_bytes(good.read_bytes() + b"\0\0\0\x0cfreehang")
    yield Path("in/hangs.mp4")
    decoders.stop_idle_workers()


def test_cut_files(endpoint):
    kinds = {
        "a.mp4": {},
        "b.mp4": {"movflags": "faststart"},
        "c.webm": {},
        "d.mkv": {},
        "e.avi": {},
    }
    for name, options in kinds.items():
        path = write_frames(f"in/{name}", [(n / 10, grid(n * 99)) for n in range(80)], **options)
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    Path("in/empty.mp4").touch()
    run("in", endpoint)
    assert failures() == dict.fromkeys(kinds, "damaged_video") | {"empty.mp4": "empty_file"}
    assert captions() == GOOD


def test_a_file_with_only_sound(endpoint):
    with av.open("in/sound.mp4", "w") as file:
        stream = file.add_stream("aac", 48_000)
        frame = av.AudioFrame.from_ndarray(np.zeros((2, 48_000), np.float32), "fltp", "stereo")
        frame.sample_rate = 48_000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    run("in", endpoint)
    (row,) = exported("clips", "--rows", "failed")
    assert (row["reason"], row["detail"], captions()) == ("no_video", "it holds only sound", GOOD)


def test_playlists_are_never_followed(endpoint, videos_on_the_web):
    url, asked = videos_on_the_web
    write_clip("served/a.ts", 7)
    texts = {
        "hls.mp4": f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}/a.ts\n#EXT-X-ENDLIST\n",
        "concat.mkv": "ffconcat version 1.0\nfile good.mp4\n",
        "dash.webm": f'<?xml version="1.0"?><MPD><BaseURL>{url}/a.ts</BaseURL></MPD>',
    }
    for name, text in texts.items():
        Path("in", name).write_text(text)
    run("in", endpoint)
    details = {row["key"]: row["detail"] for row in exported("clips", "--rows", "failed")}
    assert details == dict.fromkeys(texts, "a playlist, which is never followed")
    assert (asked, captions()) == ([], GOOD)


def test_the_limits_on_length_frame_size_and_bytes(endpoint, monkeypatch, good):
    write_frames("in/long.mkv", [(0, grid(1)), (13 * 3600, grid(2))])
    with av.open("in/huge.mov", "w") as file:
        stream = file.add_stream("png", 1, width=8200, height=4400, pix_fmt="monob")
        file.mux([*stream.encode(av.VideoFrame(8200, 4400, "monob")), *stream.encode(None)])
    monkeypatch.setattr(files, "MAX_CLIP_BYTES", 1 << 30)
    with open("in/heavy.mp4", "wb") as file:
        file.write(good.read_bytes())
        file.truncate(2 << 30)
    run("in", endpoint)
    reasons = {"long.mkv": "too_long", "huge.mov": "too_many_pixels", "heavy.mp4": "too_large"}
    assert (failures(), captions()) == (reasons, GOOD)


def test_a_decoder_that_hangs_is_killed(endpoint, hanging, monkeypatch):
    # The good file goes first, so that a slow start of its worker cannot pass for a hang.
    hanging.rename("later")
    run("in", endpoint)
    Path("later").rename(hanging)
    monkeypatch.setattr(decoders, "STALL_SECONDS", 0.5)
    (worker,) = decoders._idle
    run("in", endpoint)
    assert (failures(), captions()) == ({"hangs.mp4": "decoder_hung"}, GOOD)
    assert worker.process.poll() is not None


def test_a_pyav_that_does_not_fit_is_not_blamed_on_the_file(endpoint, monkeypatch):
    decoders.stop_idle_workers()
    with monkeypatch.context() as patch:
        patch.setattr(decoders, "_COMMAND", [sys.executable, "-c", OTHER_PYAV])
        said = run("in", endpoint)
        decoders.stop_idle_workers()
    assert "decoder_error" in said and "[video]" in said and "damaged" not in said
    run("in", endpoint)
    assert captions() == GOOD


def test_tags_that_are_not_utf8(endpoint):
    path = write_clip("in/old.avi", 5, prepare=lambda stream: stream.metadata.update(title="caf?"))
    data = path.read_bytes()
    assert b"caf?" in data
    path.write_bytes(data.replace(b"caf?", b"caf\xe9").replace(b"Lavf", b"L\xe4vf"))
    run("in", endpoint)
    assert captions() == GOOD | {"old.avi": "A clip of 5 to 6."}


def test_a_job_that_is_not_wanted_ends_at_once(hanging):
    (stop := threading.Event()).set()
    with hanging.open("rb") as file, pytest.raises(RowError, match="decoder_crashed"):
        decoders.poster(file, None, stop=stop)


def test_without_pyav_the_extra_is_named(endpoint, monkeypatch):
    decoders.stop_idle_workers()
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UsageError, match=r"needs PyAV.*\[video\]"):
        run("in", endpoint)
