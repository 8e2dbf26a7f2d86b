"""The CPU time of sampling a clip against bare PyAV's, and the memory that a large file needs.

    python -m benchmarks.video [--rounds 5] [--gigabytes 2] [--only cpu|memory]

The bare ways decode on one thread, and scale and encode the same frames as we do. One reads the
clip in a pass; the other seeks for each frame. Ours counts both this process and its worker, which
has started already, as it has for all but a run's first clip.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import av
import numpy as np
import psutil
import simplejpeg
from av.video.reformatter import VideoReformatter
from PIL import Image

from benchmarks import bench
from caption_assets.media.video import decoders
from caption_assets.settings.pictures import PictureSettings
from caption_assets.settings.video import VideoSettings
from tests.support.endpoint import StandIn

RATE = 25
PICTURES = PictureSettings()


def write_pan(path, size, seconds, grain=0):
    """H.264 of a pan over a texture, with one key frame. Grain makes the file large."""
    random, (width, height) = np.random.default_rng(0), size
    wide = (width + 2 * RATE * seconds, height)
    scene = sum(
        np.asarray(Image.fromarray(random.integers(0, top, shape, np.uint8)).resize(wide))
        for top, shape in [(170, (18, 40, 3)), (50, (180, 400, 3))]
    )
    with av.open(str(path), "w") as file:
        options = {"preset": "veryfast", "crf": "16" if grain else "23"}
        stream = file.add_stream("libx264", RATE, options, width=width, height=height)
        for number in range(RATE * seconds):
            pixels = scene[:, 2 * number : 2 * number + width].copy()
            if grain:
                pixels += random.integers(0, grain, (height, width, 1), np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode(None))
    return path


def repeated(part, times, path):
    with av.open(str(path), "w") as file, av.open(str(part)) as source:
        video = source.streams.video[0]
        stream = file.add_stream_from_template(video)
        for turn in range(times):
            source.seek(0)
            for packet in filter(lambda packet: packet.size, source.demux(video)):
                packet.pts += turn * video.duration
                packet.dts += turn * video.duration
                packet.stream = stream
                file.mux(packet)
    return path


def ours(path):
    with path.open("rb") as file:
        return decoders.sample(file, None, VideoSettings(), PICTURES)


def bare(path, times, size, *, seek):
    scaler, jpegs = VideoReformatter(), []
    with av.open(str(path)) as file:
        stream = file.streams.video[0]
        stream.codec_context.thread_count = 1
        frames = file.decode(stream)
        for seconds in times:
            if seek:
                file.seek(int(seconds / stream.time_base), stream=stream)
                frames = file.decode(stream)
            frame = next(frame for frame in frames if frame.time >= seconds - 0.001)
            scaled = scaler.reformat(frame, *size, "rgb24", interpolation="BICUBIC", threads=1)
            pixels = np.ascontiguousarray(scaled.to_ndarray())
            jpegs.append(simplejpeg.encode_jpeg(pixels, PICTURES.jpeg_quality, "RGB", "420"))
    return jpegs


def cpu_of(work, repeats=1):
    def used():
        workers = psutil.Process().children()
        return time.process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)

    before = used()
    for _ in range(repeats):
        work()
    return {"CPU s": (used() - before) / repeats}


def compare_cpu(title, path, rounds, *, is_short):
    frames = ours(path)
    height, width, *_ = simplejpeg.decode_jpeg_header(frames[0].data)
    same = partial(bare, path, [frame.seconds for frame in frames], (width, height))
    # A worker's CPU time comes in hundredths of a second, so a short clip is sampled four times.
    timed = partial(cpu_of, repeats=4 if is_short else 1)
    trials = {
        "ours": partial(timed, partial(ours, path)),
        "seeking": partial(timed, partial(same, seek=True)),
    }
    one_pass = {"one pass": partial(timed, partial(same, seek=False))}
    if is_short:
        medians = bench.interleaved(trials | one_pass, rounds)
    else:
        medians = bench.interleaved(trials, rounds) | bench.interleaved(one_pass, 1)
    best = min(medians[name]["CPU s"] for name in ("seeking", "one pass"))
    medians["ours"]["of the best"] = medians["ours"]["CPU s"] / best
    bench.report(f"{title}, {len(frames)} frames of {width}x{height}", medians, None)


def peak_megabytes(source):
    """Of `run` and all its processes together, looked at 20 times a second."""
    with StandIn() as engine, bench.workplace() as place:
        engine.script = lambda _: "The camera pans over a texture."
        peak = 0
        line = bench.client_line("run", source, engine.url, 4)
        with subprocess.Popen(line, stdout=sys.stderr, **place) as run:
            while run.poll() is None:
                with suppress(psutil.Error):
                    parent = psutil.Process(run.pid)
                    processes = itertools.chain([parent], parent.children(recursive=True))
                    peak = max(peak, sum(one.memory_info().rss for one in processes))
                time.sleep(0.05)
        assert (run.returncode, engine.count) == (0, 1)
    return peak / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--only", choices=["cpu", "memory"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if options.only != "memory":
            short = write_pan(folder / "short.mp4", (1280, 720), 5)
            compare_cpu("5 s of 720p", short, options.rounds, is_short=True)
            long = repeated(short, 120, folder / "long.mp4")
            compare_cpu("10 minutes of 720p", long, options.rounds, is_short=False)
        if options.only != "cpu":
            part = write_pan(folder / "part.mp4", (1920, 1080), 1, grain=30)
            times = int(options.gigabytes * 1e9 / part.stat().st_size) + 1
            (source := folder / "large").mkdir()
            size = repeated(part, times, source / "large.mp4").stat().st_size
            print(f"{size / 1e9:.2f} GB of 1080p: `run` peaks at {peak_megabytes(source):,.0f} MB")
