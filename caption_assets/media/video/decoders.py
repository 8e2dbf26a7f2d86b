"""Runs each job on a video in a worker process, which is killed if it hangs or is not wanted.

The functions here block, and may be called from any thread. They raise RowError for a fault of
the file. Callers limit how many run at once, and a worker is kept for the next job.
"""

import atexit
import importlib.util
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, Literal

from caption_assets.errors import RowError, UsageError
from caption_assets.extras import install_line
from caption_assets.media.image import Prepared
from caption_assets.media.video import Span
from caption_assets.settings.pictures import PictureSettings
from caption_assets.settings.source import SourceSettings
from caption_assets.settings.video import VideoSettings

WriteAt = Callable[[int, bytes], None]
"""Takes a position in a new file, and the bytes that belong there."""

STALL_SECONDS = 120.0
"""A worker that gets through no packet for this long has hung."""
_COMMAND = [sys.executable, "-P", "-m", "caption_assets.media.video.worker"]
_POSTER = PictureSettings(max_pixels=1920 * 1080, min_side=1)
_idle: list["_Worker"] = []


def sample(
    file: BinaryIO,
    span: Span | None,
    video: VideoSettings,
    pictures: PictureSettings,
    stop: threading.Event | None = None,
) -> list[Prepared]:
    """The frames to show a model, in order. Setting `stop` ends the job."""
    frames: list[Prepared] = _run("sample", file, (span, video, pictures), stop)
    return frames


def poster(
    file: BinaryIO,
    span: Span | None,
    first_seconds: float | None = None,
    stop: threading.Event | None = None,
) -> Prepared:
    """The frame in the middle of those that a model is shown, which stands for the clip."""
    one = VideoSettings(max_frames=1, max_pixels=_POSTER.max_pixels, first_seconds=first_seconds)
    return sample(file, span, one, _POSTER, stop)[0]


def scenes(
    file: BinaryIO, settings: SourceSettings, stop: threading.Event | None = None
) -> list[Span]:
    bounds = (settings.scene_threshold, settings.shortest_scene, settings.longest_scene)
    spans: list[Span] = _run("scenes", file, bounds, stop)
    return spans


def cut(
    file: BinaryIO,
    span: Span | None,
    write: WriteAt,
    format: Literal["mp4", "webm"],
    comment: str,
    stop: threading.Event | None = None,
) -> None:
    """Write the clip as a video of its own."""
    _run("cut", file, (span, format, comment), stop, write)


def check_installed() -> None:
    if importlib.util.find_spec("av") is None:
        raise UsageError(f"Reading video needs PyAV: {install_line('video')}")


def _run(
    job: str,
    file: BinaryIO,
    arguments: object,
    stop: threading.Event | None,
    write: WriteAt | None = None,
) -> Any:
    worker = _take_worker()
    try:
        kind, *rest = worker.run(job, file, arguments, stop or threading.Event(), write)
    except BaseException:
        worker.kill()
        raise
    _idle.append(worker)
    if kind == "failed":
        raise RowError(rest[0], rest[1], permanent=rest[2])
    return rest[0]


def _take_worker() -> "_Worker":
    with suppress(IndexError):
        while (worker := _idle.pop()).process.poll() is not None:
            worker.kill()
        return worker
    check_installed()
    return _Worker()


@atexit.register
def stop_idle_workers() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().kill()


class _Worker:
    """One process, and our side of the protocol that `worker` describes."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            _COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C must not look like a crash of the decoder.
        )
        self._silent_seconds = 0.0
        self._has_hung = False

    def run(
        self,
        job: str,
        file: BinaryIO,
        arguments: object,
        stop: threading.Event,
        write: WriteAt | None,
    ) -> Any:
        """The job's last message."""
        done = threading.Event()
        threading.Thread(target=self._watch, args=(stop, done), daemon=True).start()
        try:
            message = self._exchange((job, file.seek(0, os.SEEK_END), arguments))
            while message[0] in ("read", "write", "alive"):
                data = None
                if message[0] == "read":
                    file.seek(message[1])
                    data = file.read(message[2])
                elif message[0] == "write" and write:
                    write(message[1], message[2])
                message = self._exchange(data)
            return message
        finally:
            done.set()

    def kill(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:  # This closes the pipes, and waits.
            pass

    def _exchange(self, message: object) -> Any:
        """Send the message unless it is None, and return the worker's next."""
        assert self.process.stdin and self.process.stdout
        self._silent_seconds = 0
        try:
            if message is not None:
                pickle.dump(message, self.process.stdin)
                self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.kill()
        if self._has_hung:
            detail = f"the decoder made no progress for {STALL_SECONDS:g} s, and was stopped"
            raise RowError("decoder_hung", detail)
        detail = f"the decoder ended with status {self.process.returncode}"
        raise RowError("decoder_crashed", detail, permanent=False)

    def _watch(self, stop: threading.Event, done: threading.Event) -> None:
        # Counted in steps, so that the time in which this process was suspended is left out.
        step = 0.25
        while not done.wait(step):
            self._silent_seconds += step
            self._has_hung = self._silent_seconds > STALL_SECONDS
            if self._has_hung or stop.is_set():
                self.process.kill()
                return
