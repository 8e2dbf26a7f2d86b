"""An open video: its length, and its frames by time."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from math import prod
from typing import BinaryIO, NamedTuple, Protocol

import av
from av.container import InputContainer
from av.stream import Discard, Disposition

from caption_assets.errors import RowError
from caption_assets.media.image import looks_like_picture
from caption_assets.media.video import (
    HEAD_BYTES,
    MAX_FRAME_PIXELS,
    MAX_SECONDS,
    Container,
    Span,
    container_of,
    was_cut_at,
)

SLACK = 0.001
"""Spans are in whole milliseconds, so a frame that starts this little after a time is at it."""
_BUFFER_BYTES = 128 << 10
_STEPS_BACK = (0, 2, 16)
"""Seeking without an index can land too late, and is then tried again from earlier."""
_WITHOUT_INDEX = ("mpeg", "mpegts", "ogg")
_WORTH_A_BLIND_SEEK = 10
"""Seconds to the next wanted frame, in a file that has no index of its key frames."""
_BOXES_BEFORE_INDEX = 8
_SAME_LENGTH = 0.15
"""Seconds. A file that was cut to a span is this close to the span's length."""
_IF_CUT_ALREADY = "If the files are cut already, set source.spans to false"
_MATROSKA_SEGMENT = re.compile(rb"\x18\x53\x80\x67(.{8})", re.DOTALL)


class Source(Protocol):
    """The file that a job is about."""

    size: int

    def open(self) -> BinaryIO:
        """A seekable file with a position of its own."""

    def create(self) -> BinaryIO:
        """The seekable file that the job writes, if it writes one."""

    def report_progress(self) -> None:
        """Call it often: a job that stays silent is killed."""


class TimedFrame(NamedTuple):
    seconds: float
    """From the video's first frame."""
    frame: av.VideoFrame


class Video:
    """The main picture stream of a file. It raises RowError, or one of PyAV's errors."""

    def __init__(self, source: Source, *, threads: bool = False) -> None:
        self._source, self._threads = source, threads
        head = source.open().read(HEAD_BYTES)
        self.container = _listed_container(head)
        if self.container.demuxer == "mov":
            _check_index_is_whole(source)
        self._open()
        assert self.stream.time_base
        self._tick = float(self.stream.time_base)
        self._first_tick = self.stream.start_time or 0
        try:
            self._check_is_whole(head)
            self._last_frame, self.seconds = self._measure()
        except BaseException:
            self.close()
            raise

    @property
    def origin(self) -> float:
        """The first frame's time on the file's own clock, which need not start at zero."""
        return self._first_tick * self._tick

    def open_file(self, **options: str) -> InputContainer:
        """The demuxer is named, so FFmpeg cannot take the file for a playlist."""
        return av.open(
            self._source.open(),
            "r",
            self.container.demuxer,
            options={"max_pixels": str(MAX_FRAME_PIXELS), **options},
            container_options={"protocol_whitelist": "none"},
            buffer_size=_BUFFER_BYTES,
        )

    def close(self) -> None:
        self._file.close()

    def bounds(self, span: Span | None) -> tuple[float, float]:
        """The span's start and end, within the video. A file that we cut to it is all of it."""
        start, end = span if span and not self._was_cut_at(span) else (0, None)
        if start >= self.seconds:
            raise RowError(
                "bad_span",
                f"it starts at {start:g} s, and the video ends at {self.seconds:g} s. "
                + _IF_CUT_ALREADY,
            )
        return start, min(end or self.seconds, self.seconds)

    def check_is_not_cut_to(self, span: Span | None) -> None:
        """A span that runs past the end, and is as long as the file, may be where it came from."""
        if not (span and span.end) or span.start < 3 * _SAME_LENGTH or self._was_cut_at(span):
            return
        if abs(span.end - span.start - self.seconds) <= _SAME_LENGTH:
            raise RowError(
                "bad_span",
                f"it ends at {span.end:g} s, past the video's end, and is just as long as the "
                f"video. {_IF_CUT_ALREADY}; otherwise leave its end empty",
            )

    def frames_at(self, times: Iterable[float]) -> Iterator[TimedFrame]:
        """The frame that is on screen at each of these rising times."""
        frames: Iterator[TimedFrame] = iter(())
        shown = upcoming = None
        for time in times:
            if shown is None or (upcoming and self._is_worth_a_seek(upcoming.seconds, time)):
                frames = self._from_key_frame_before(time)
                shown, upcoming = next(frames), next(frames, None)
            while upcoming and upcoming.seconds <= time + SLACK:
                shown, upcoming = upcoming, next(frames, None)
            yield shown

    def frames_between(self, start: float, end: float) -> Iterator[TimedFrame]:
        """Every frame, from the one that is on screen at `start`."""
        frames = self._from_key_frame_before(start)
        shown = next(frames)
        for upcoming in frames:
            if upcoming.seconds + SLACK >= end:
                break
            if upcoming.seconds > start + SLACK:
                yield shown
            shown = upcoming
        yield shown

    def _was_cut_at(self, span: Span) -> bool:
        return was_cut_at(self._file.metadata.get("comment", ""), span)

    def _open(self) -> None:
        self._file = self.open_file()
        streams = self._file.streams
        moving = [one for one in streams.video if not one.disposition & Disposition.attached_pic]
        if not moving:
            raise RowError("no_video", "it holds only sound" if streams.audio else "it is empty")
        if not (known := [one for one in moving if one.codec_context]):
            raise RowError("unsupported_codec", "FFmpeg has no decoder for it; convert it to H.264")
        self.stream = max(
            known,
            key=lambda one: (bool(one.disposition & Disposition.default), prod(_size_of(one))),
        )
        width, height = self._frame_size()
        if width * height > MAX_FRAME_PIXELS:
            size = f"{width:,} x {height:,} pixels"
            raise RowError("too_many_pixels", f"{size}; the limit is {MAX_FRAME_PIXELS:,} a frame")
        for other in streams:
            if other is not self.stream:
                other.discard = Discard.all
        decoder = self.stream.codec_context
        decoder.options["max_pixels"] = str(MAX_FRAME_PIXELS)
        decoder.thread_type, decoder.thread_count = "AUTO", 0 if self._threads else 1

    def _frame_size(self) -> tuple[int, int]:
        if self.stream.codec_context.width:
            return _size_of(self.stream)
        # A decoder wipes a size that is over its limit. With none allowed, the header's is kept.
        with self.open_file(codec_whitelist="none") as file:
            stream = next(one for one in file.streams.video if one.index == self.stream.index)
            return _size_of(stream)

    def _reopen(self) -> None:
        self.close()
        self._open()

    def _check_is_whole(self, head: bytes) -> None:
        """FFmpeg plays what there is of a cut file, and a caption of that would be wrong."""
        needed = 0
        if self.container.demuxer == "mov" and (index := self.stream.index_entries):
            last = index[len(index) - 1]
            needed = last.pos + last.size
        elif self.container.demuxer == "avi" and head[4:8] != b"\xff" * 4:
            needed = int.from_bytes(head[4:8], "little")
        elif self.container.demuxer == "matroska" and (found := _MATROSKA_SEGMENT.search(head)):
            # The number's length is given by its leading zeros. All ones mean "not known".
            length = 9 - found[1][0].bit_length()
            ones = (1 << 7 * length) - 1
            size = int.from_bytes(found[1][:length]) & ones
            needed = 0 if size == ones else found.start(1) + length + size
        _check_size(self._source, needed)

    def _measure(self) -> tuple[float, float]:
        """When the last frame starts and ends. Headers leave that out, or count the sound too."""
        with suppress(av.FFmpegError):
            self._seek(MAX_SECONDS)
            if (found := self._last_packet()) and self.container.demuxer in _WITHOUT_INDEX:
                # That was the last packet alone, and frames are not stored in the order shown.
                self._seek(max(found[0] - 2, 0))
                found = self._last_packet()
            if found:
                return found
        self._reopen()
        if found := self._last_packet():
            return found
        raise damaged("it has no frames")

    def _last_packet(self) -> tuple[float, float] | None:
        usual, last = 1 / float(self.stream.average_rate or 25), None
        for packet in self._packets():
            if (tick := packet.dts if packet.pts is None else packet.pts) is None:
                continue
            start = (tick - self._first_tick) * self._tick
            if start > MAX_SECONDS:
                raise RowError("too_long", f"the limit is {MAX_SECONDS // 3600} hours")
            if not packet.is_discard and (last is None or start > last[0]):
                last = start, start + ((packet.duration or 0) * self._tick or usual)
        # An MP4 gives packets' lengths in the order stored, so at a variable rate they mislead.
        declared = (self.stream.duration or 0) * self._tick
        return (last[0], declared) if last and last[0] < declared < last[1] else last

    def _is_worth_a_seek(self, position: float, time: float) -> bool:
        """A seek saves work only if a key frame lies between."""
        index = self.stream.index_entries
        if self.container.demuxer in _WITHOUT_INDEX or not len(index):
            return time - position > _WORTH_A_BLIND_SEEK
        found = index.search_timestamp(self._tick_at(time))
        return found >= 0 and index[found].timestamp > self._tick_at(position)

    def _tick_at(self, seconds: float) -> int:
        return self._first_tick + int((seconds + SLACK) / self._tick)

    def _seek(self, seconds: float) -> None:
        self._file.seek(self._tick_at(seconds), stream=self.stream)

    def _from_key_frame_before(self, time: float) -> Iterator[TimedFrame]:
        """There is at least one frame."""
        for back in _STEPS_BACK:
            with suppress(av.FFmpegError, StopIteration):
                self._seek(max(time - back, 0))
                frames = self._decoded(lambda packet: packet.is_keyframe)
                if (first := next(frames)).seconds <= time + SLACK:
                    return chain([first], frames)
        self._reopen()
        frames = self._decoded(lambda _: True)
        for first in frames:
            return chain([first], frames)
        raise damaged("none of its frames can be decoded")

    def _decoded(
        self, can_start: "Callable[[av.Packet[av.VideoStream]], bool]"
    ) -> Iterator[TimedFrame]:
        has_started, seconds = False, None
        for packet in self._packets():
            has_started = has_started or can_start(packet)
            for frame in packet.decode() if has_started else ():
                if (tick := frame.best_effort_timestamp) is not None:
                    seconds = (tick - self._first_tick) * self._tick
                    yield TimedFrame(seconds, frame)
        if seconds is not None and seconds + 1 < self._last_frame:
            raise damaged(f"its frames end at {seconds:.1f} of {self.seconds:.1f} s")

    def _packets(self) -> "Iterator[av.Packet[av.VideoStream]]":
        for packet in self._file.demux(self.stream):
            self._source.report_progress()
            yield packet


def damaged(cause: str) -> RowError:
    return RowError("damaged_video", f"{cause}; copy or download it again")


def _size_of(stream: av.VideoStream) -> tuple[int, int]:
    return stream.codec_context.width, stream.codec_context.height


def _check_size(source: Source, needed: int) -> None:
    if needed > source.size:
        raise damaged(f"it is cut short, at {source.size:,} of {needed:,} bytes")


def _check_index_is_whole(source: Source) -> None:
    """FFmpeg opens an MP4 that ends inside its index, and finds an unknown codec or few frames."""
    file, position = source.open(), 0
    for _ in range(_BOXES_BEFORE_INDEX):
        file.seek(position)
        box = file.read(16)
        size = int.from_bytes(box[:4])
        position += int.from_bytes(box[8:]) if size == 1 else size
        if box[4:8] == b"moov":
            _check_size(source, position)
            return


def _listed_container(head: bytes) -> Container:
    if container := container_of(head):
        return container
    if not head:
        raise RowError("empty_file", "the file has no bytes")
    what = "not MP4, MOV, WebM, MKV, AVI, MPEG, FLV, WMV, Ogg or GIF"
    if looks_like_picture(head):
        what = "a still picture; --media all captions both"
    elif head.startswith(b"version https://git-lfs"):
        what = "a Git LFS pointer; fetch the videos with `git lfs pull`"
    elif b"<html" in head.lower() or b"<!doctype html" in head.lower():
        what = "an HTML page; give the address of the video file itself"
    elif head.lstrip().startswith((b"#EXTM3U", b"ffconcat")) or b"<MPD" in head:
        what = "a playlist, which is never followed"
    raise RowError("not_a_video", what)
