"""The process that decodes. It reads and writes through its parent, and so opens no file itself.

Messages are pickles. The parent sends a job, then answers each `read` until the job's last message.
"""

import io
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, BinaryIO, cast

import av

from caption_assets.errors import RowError
from caption_assets.extras import install_line
from caption_assets.media.video.cutting import cut
from caption_assets.media.video.reading import damaged
from caption_assets.media.video.sampling import sample
from caption_assets.media.video.scenes import find_scenes

_JOBS: dict[str, Callable[..., object]] = {"sample": sample, "scenes": find_scenes, "cut": cut}


class _Parent:
    """The pipes to the parent, and the file of the job in hand: a `reading.Source`."""

    def __init__(self) -> None:
        self.size = 0
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # What a codec prints must not pass for a message.
        self._last_sent = 0.0

    def send(self, *message: object) -> None:
        pickle.dump(message, self._out)
        self._out.flush()
        self._last_sent = time.monotonic()

    def receive(self) -> Any:
        return pickle.load(sys.stdin.buffer)

    def open(self) -> BinaryIO:
        return cast(BinaryIO, _ParentsFile(self))

    def create(self) -> BinaryIO:
        return cast(BinaryIO, _ParentsNewFile(self))

    def report_progress(self) -> None:
        if time.monotonic() - self._last_sent > 0.5:
            self.send("alive")


class _ParentsFile(io.RawIOBase):
    """A seekable file, of which each read is a request to the parent."""

    def __init__(self, parent: _Parent) -> None:
        self._parent, self._position = parent, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._parent.size)[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        if not 0 <= self._position < self._parent.size:
            return b""
        self._parent.send("read", self._position, size)
        data: bytes = self._parent.receive()
        self._position += len(data)
        return data


class _ParentsNewFile(io.RawIOBase):
    """A seekable file, of which each write is a message to the parent."""

    def __init__(self, parent: _Parent) -> None:
        self._parent, self._position, self._size = parent, 0, 0

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def write(self, data: Any) -> int:
        self._parent.send("write", self._position, bytes(data))
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)


def _outcome(parent: _Parent, job: str, arguments: tuple[object, ...]) -> tuple[object, ...]:
    try:
        return "done", _JOBS[job](parent, *arguments)
    except RowError as error:
        failure = error
    except MemoryError:
        failure = RowError("out_of_memory", "while decoding a video", permanent=False)
    except (TypeError, AttributeError) as error:
        fault = f"PyAV {av.__version__} raised {repr(error)[:200]}, which is no fault of the file"
        remedy = f"to get a release that is tested: {install_line('video')}"
        failure = RowError("decoder_error", f"{fault}; {remedy}", permanent=False)
    except Exception as error:  # noqa: BLE001 - Codecs answer damaged input with every kind.
        cause = error.strerror if isinstance(error, av.FFmpegError) else repr(error)
        failure = damaged(f"it is damaged or cut short ({str(cause)[:200]})")
    return "failed", failure.reason, failure.detail, failure.permanent


def _exit_with_parent() -> None:
    """A decoder that hangs would never see that its pipe has closed."""
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(2)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    parent = _Parent()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job, parent.size, arguments = parent.receive()
        parent.send(*_outcome(parent, job, arguments))


if __name__ == "__main__":
    main()
