"""Writes a clip as a file of its own, which starts at zero and looks as the model saw it."""

import heapq
import math
from collections.abc import Iterator
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain
from typing import Any, NamedTuple

import av
import av.filter
from av.container import InputContainer, OutputContainer
from av.video.reformatter import Colorspace, VideoReformatter

from caption_assets.media.video import Span
from caption_assets.media.video.reading import Source, TimedFrame, Video
from caption_assets.media.video.rendering import Renderer

_SOUND_RATE = 48_000
_BT709 = 1

_Timed = tuple[float, "av.Packet[Any]"]


class _Encoding(NamedTuple):
    """How one kind of file is written."""

    video: str
    options: dict[str, str]
    sound: str
    most_pixels: float


_ENCODINGS = {
    # For trainers. Cutting without encoding again could start only at a key frame.
    "mp4": _Encoding("libx264", {"crf": "16", "preset": "veryfast"}, "aac", math.inf),
    # For a browser, with someone waiting.
    "webm": _Encoding(
        "libvpx", {"deadline": "realtime", "cpu-used": "8", "b": "3M"}, "libopus", 960 * 540
    ),
}


def cut(source: Source, span: Span | None, format: str, comment: str) -> None:
    encoding = _ENCODINGS[format]
    with (
        closing(Video(source, threads=True)) as video,
        video.open_file() as for_sound,
        av.open(source.create(), "w", format) as output,
    ):
        output.metadata["comment"] = comment
        start, end = video.bounds(span)
        frames = video.frames_between(start, end)
        first = next(frames)
        found = video.stream.guessed_rate or video.stream.average_rate or Fraction(25)
        rate = Fraction(found.numerator, found.denominator)
        if start - first.seconds < 1 / rate:
            start = first.seconds  # So that the first frame lasts as long as the others.
        tracks = [_pictures(video, first, frames, start, end, output, encoding, rate)]
        if any(stream.codec_context for stream in for_sound.streams.audio):
            times = (video.origin + start, video.origin + end)
            tracks.append(_sound(for_sound, *times, output, encoding))
        for _, packet in heapq.merge(*tracks, key=lambda timed: timed[0]):
            source.report_progress()
            output.mux(packet)


def _pictures(
    video: Video,
    first: TimedFrame,
    others: Iterator[TimedFrame],
    start: float,
    end: float,
    output: OutputContainer,
    encoding: _Encoding,
    rate: Fraction,
) -> Iterator[_Timed]:
    renderer, to_yuv = Renderer(video.stream, first.frame), VideoReformatter()
    scale = min(1, math.sqrt(encoding.most_pixels / math.prod(renderer.size)))
    width, height = (max(2, int(side * scale) // 2 * 2) for side in renderer.size)
    stream: Any = output.add_stream(encoding.video, rate, dict(encoding.options))
    encoder, tick = stream.codec_context, video.stream.time_base
    assert tick
    encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
    encoder.colorspace = encoder.color_primaries = encoder.color_trc = _BT709
    encoder.time_base = tick
    lengths: dict[int, int] = {}

    def encoded(frame: av.VideoFrame | None) -> Iterator[_Timed]:
        for packet in stream.encode(frame):
            packet.duration = lengths.pop(packet.pts, 0)
            yield float(packet.pts * tick), packet

    shown = first
    for upcoming in chain(others, [None]):
        begins = round(max(shown.seconds - start, 0) / tick)
        ends = upcoming.seconds if upcoming else max(end, shown.seconds + 1 / rate)
        if (length := round((ends - start) / tick) - begins) > 0:
            rgb = av.VideoFrame.from_ndarray(renderer.pixels(shown.frame, (width, height)), "rgb24")
            frame = to_yuv.reformat(
                rgb,
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range="MPEG",
                threads=1,
            )
            frame.pts, frame.time_base, lengths[begins] = begins, tick, length
            yield from encoded(frame)
        if upcoming and upcoming.seconds > shown.seconds:
            shown = upcoming
        elif upcoming:  # An encoder refuses a time that does not rise.
            shown = upcoming._replace(seconds=shown.seconds)
    yield from encoded(None)


def _sound(
    file: InputContainer, start: float, end: float, output: OutputContainer, encoding: _Encoding
) -> Iterator[_Timed]:
    """`start` and `end` are by the file's own clock."""
    source = next(stream for stream in file.streams.audio if stream.codec_context)
    layout = "mono" if source.codec_context.channels == 1 else "stereo"
    stream: Any = output.add_stream(encoding.sound, _SOUND_RATE, layout=layout)
    with suppress(av.FFmpegError):
        file.seek(int(max(start - 1, 0) * av.time_base))
    for frame in chain(_trimmed(_decoded_sound(file, source), start, end), [None]):
        yield from ((packet.pts / _SOUND_RATE, packet) for packet in stream.encode(frame))


def _decoded_sound(file: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    """Damaged sound costs no clip. After a seek in MPEG, the first packets are only parts."""
    with suppress(av.FFmpegError):
        for packet in file.demux(stream):
            with suppress(av.FFmpegError):
                yield from packet.decode()


def _trimmed(
    frames: Iterator[av.AudioFrame], start: float, end: float
) -> Iterator[av.AudioFrame | av.VideoFrame]:
    """The sound between these times, starting at zero."""
    if (first := next(frames, None)) is None:
        return
    graph = av.filter.Graph()
    graph.link_nodes(
        # A stream's header may name another sample format than its decoder gives.
        graph.add_abuffer(
            sample_rate=first.sample_rate,
            format=first.format.name,
            layout=first.layout.name,
            time_base=first.time_base,
        ),
        graph.add("atrim", f"start={start:f}:end={end:f}"),
        graph.add("asetpts", f"PTS-({start:f})/TB"),
        # It fills any gap with silence, so that the sound stays in step with the pictures.
        graph.add("aresample", f"{_SOUND_RATE}:async=1:first_pts=0"),
        graph.add("abuffersink"),
    ).configure()
    with suppress(av.FFmpegError):  # The filter says EOF once it is past `end`.
        for frame in chain([first], frames, [None]):
            graph.push(frame)
            with suppress(BlockingIOError):
                while True:
                    yield graph.pull()
