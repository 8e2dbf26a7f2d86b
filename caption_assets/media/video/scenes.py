"""Finds a video's cuts, and the scenes between them."""

import math
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise

import av
import av.filter
from av.video.reformatter import VideoReformatter

from caption_assets.media.video import Span
from caption_assets.media.video.reading import SLACK, Source, Video

_SIZE = (160, 90)
"""Frames are compared at this size, which averages grain away."""


def find_scenes(source: Source, threshold: float, shortest: float, longest: float) -> list[Span]:
    """Spans that follow one another, and together cover the video."""
    with closing(Video(source, threads=True)) as video:
        cuts = list(_cuts(video, threshold))
    return between_cuts(cuts, video.seconds, shortest, longest)


def between_cuts(cuts: list[float], seconds: float, shortest: float, longest: float) -> list[Span]:
    """A scene that is too short joins its neighbour, and one too long is divided equally."""
    edges = [0.0]
    for cut in cuts:
        if min(cut - edges[-1], seconds - cut) >= shortest - SLACK:
            edges.append(cut)
    times = []
    for start, end in pairwise([*edges, seconds]):
        parts = max(1, math.ceil((end - start - SLACK) / longest))
        times += [start + (end - start) * part / parts for part in range(parts)]
    return [Span(round(start, 3), round(end, 3)) for start, end in pairwise([*times, seconds])]


def _cuts(video: Video, threshold: float) -> Iterator[float]:
    """The time of each shot's first frame."""
    graph, scaler = av.filter.Graph(), VideoReformatter()
    # With RGB, a change of colour counts too. Of YUV, the filter compares only the brightness.
    frames = graph.add_buffer(None, *_SIZE, "rgb24", time_base=video.stream.time_base)
    graph.link_nodes(frames, graph.add("scdet"), graph.add("buffersink")).configure()
    for seconds, frame in video.frames_between(0, math.inf):
        graph.vpush(scaler.reformat(frame, *_SIZE, "rgb24", interpolation="AREA", threads=1))
        if float(graph.vpull().metadata.get("lavfi.scd.score", 0)) >= threshold:
            yield seconds
