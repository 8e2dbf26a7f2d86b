"""Videos with a number painted into each frame, and ways to read what was sent and exported."""

import io
import re
from contextlib import redirect_stderr
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

import caption_assets as ca
from tests.support.cli import exported
from tests.support.pictures import COLUMNS, ROWS, number_in

SIZE = (96, 64)
CODECS = {".webm": "libvpx", ".avi": "mpeg4", ".mpg": "mpeg2video", ".wmv": "wmv2"}


def grid(number, size=SIZE):
    cells = bytes(255 * (number >> bit & 1) for bit in range(COLUMNS * ROWS))
    picture = Image.frombytes("L", (COLUMNS, ROWS), cells).resize(size, Image.Resampling.NEAREST)
    return np.asarray(picture.convert("RGB"))


def write_frames(
    path, frames, *, rate=10, start=0, sound=0, sound_codec=None, prepare=None, **options
):
    """`frames` are pairs of a time and RGB pixels. `sound` is how many seconds of it to add."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = CODECS.get(path.suffix, "libx264")
    tick = Fraction(1, rate if path.suffix in (".avi", ".mpg") else 1000)
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(codec, rate, {"g": "15", "b": "300k"})
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0][1].shape[:2]
        encoder.time_base, encoder.thread_count = tick, 1
        sound_codec = sound_codec or ("libopus" if codec == "libvpx" else "aac")
        audio = sound and file.add_stream(sound_codec, 48_000)
        if prepare:
            prepare(stream)
        for seconds, pixels in frames:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = round((start + seconds) / tick), tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
        if audio:
            # A tone in each odd second, and silence in the others.
            times = np.arange(int(sound * 48_000)) / 48_000
            wave = (np.sin(times * 2764) * (times.astype(int) % 2) / 2).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(np.stack([wave, wave]), "fltp", "stereo")
            frame.sample_rate, frame.pts = 48_000, int(start * 48_000)
            file.mux([*audio.encode(frame), *audio.encode(None)])
    return path


def write_clip(path, first=1, seconds=2, *, rate=10, times=None, **options):
    """Its opening second shows the number `first`, the next `first + 1`, and so on."""
    times = times or [n / rate for n in range(round(seconds * rate))]
    return write_frames(path, [(t, grid(first + int(t))) for t in times], rate=rate, **options)


def write_gif(path, numbers):
    first, *others = (Image.fromarray(grid(number)) for number in numbers)
    first.save(path, save_all=True, append_images=others, duration=1000)
    return Path(path)


def numbers_in(video):
    """Of each frame of a file, or of its bytes."""
    numbers = []
    with av.open(io.BytesIO(video) if isinstance(video, bytes) else str(video)) as file:
        for frame in file.decode(video=0):
            frame.to_image().save(buffer := io.BytesIO(), "BMP")
            numbers.append(number_in(buffer.getvalue()))
    return numbers


def times_in(request):
    """The time that stands before each picture."""
    parts = request.body["messages"][-1]["content"]
    before = [parts[at - 1] for at, part in enumerate(parts) if part["type"] == "image_url"]
    return [float(re.fullmatch(r"\nAt ([\d.]+) s:", part["text"])[1]) for part in before]


def describe(request):
    """A script for the stand-in, which names the first and last numbers that it is shown."""
    if not request.pictures:
        return None
    kind = "clip" if "frames of one video" in request.prompt else "picture"
    return f"A {kind} of {request.numbers[0]} to {request.numbers[-1]}."


def run(source, endpoint, name="clips", **keywords):
    """Caption through the API, which spares Dagster's start, and return what was said."""
    endpoint.script = endpoint.script or describe
    with redirect_stderr(io.StringIO()) as said:
        ca.caption(source, name=name, endpoint=endpoint.url, **keywords)
    return " ".join(said.getvalue().split())


def captions(name="clips", *words):
    return {row["key"]: row["captions"][0] for row in exported(name, *words)}


def failures(name="clips"):
    return {row["key"]: row["reason"] for row in exported(name, "--rows", "failed")}


REAL_SUBJECTS = {"flower.webm": "flower|bud", "bottle-detection.mp4": "bottle"}
SOUND_ONLY = "sample_audio_only.mp4"


def link_real_clips(shared_data, folder):
    """Few, since a real model takes seconds of CPU over each frame."""
    Path(folder).mkdir(exist_ok=True)
    for name in [*REAL_SUBJECTS, SOUND_ONLY]:
        Path(folder, name).symlink_to(shared_data / "video" / name)


def check_real_clips(captions, said):
    assert f"no_video: {SOUND_ONLY}" in said and SOUND_ONLY not in captions
    for key, subject in REAL_SUBJECTS.items():
        assert re.search(subject, captions[key], re.IGNORECASE), captions[key]
