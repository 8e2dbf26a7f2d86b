"""The frames of a clip that a model is shown."""

from contextlib import closing

import numpy as np
import simplejpeg
from PIL import Image

from caption_assets.media.image import Prepared
from caption_assets.media.image.flags import BLANK
from caption_assets.media.image.geometry import Fit, fit
from caption_assets.media.image.visibility import is_blank
from caption_assets.media.video import Span
from caption_assets.media.video.reading import Source, Video
from caption_assets.media.video.rendering import Pixels, Renderer
from caption_assets.settings.pictures import PictureSettings
from caption_assets.settings.video import VideoSettings


def sample(
    source: Source, span: Span | None, settings: VideoSettings, pictures: PictureSettings
) -> list[Prepared]:
    """The frames on screen at the middles of equal parts of the clip, each of them once."""
    with closing(Video(source)) as video:
        start, end = video.bounds(span)
        video.check_is_not_cut_to(span)
        length = min(end - start, settings.first_seconds or end)
        count = settings.frame_count(length)
        area = max(min(settings.max_pixels // count, pictures.max_pixels), pictures.min_side**2)
        each = pictures.model_copy(update={"max_pixels": area})
        jpegs: dict[float, bytes] = {}
        renderer, all_blank = None, True
        middles = (start + length * (part + 0.5) / count for part in range(count))
        for seconds, frame in video.frames_at(middles):
            if (since_start := max(seconds - start, 0)) not in jpegs:
                renderer = renderer or Renderer(video.stream, frame)
                target = fit(renderer.size, each)
                pixels = renderer.pixels(frame, target.scaled)
                all_blank = all_blank and is_blank(Image.fromarray(pixels))
                jpegs[since_start] = _encoded(pixels, target, each.jpeg_quality)
    assert renderer
    flags = (BLANK,) if all_blank else ()
    return [
        Prepared(jpeg, "image/jpeg", *renderer.size, video.container.format, flags, seconds=seconds)
        for seconds, jpeg in jpegs.items()
    ]


def _encoded(pixels: Pixels, target: Fit, quality: int) -> bytes:
    if target.padded != target.scaled:
        right, below = np.subtract(target.padded, target.scaled)
        pixels = np.pad(pixels, ((0, below), (0, right), (0, 0)))
    # Nearly every video has its colour at half size already.
    jpeg: bytes = simplejpeg.encode_jpeg(pixels, quality, "RGB", "420")
    return jpeg
