"""The model sees what a person sees."""

import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from caption_assets.media.image import PICTURE_SUFFIXES, looks_like_picture, prepare
from caption_assets.media.image.geometry import MAX_ASPECT, fit
from caption_assets.settings.pictures import PictureSettings
from tests.pictures.helpers import (
    DEFAULTS,
    difference,
    exif,
    quarters,
    saved,
    segment,
    sent,
    srgb_curve,
)

RAMP = np.tile(np.linspace(0, 1, 64), (64, 1))
RAMP_AS_SEEN = Image.fromarray((RAMP * 255).astype(np.uint8))
LINEAR_AS_SEEN = [round(255 * srgb_curve(level / 255).item()) for level in range(256)]
GROUNDS = {"star.avifs": "black", "tbbn3p08.png": "black"}
"""The sample files whose outline would be lost on white."""


def as_a_viewer_shows(path):
    if path.suffix in (".heic", ".heif"):
        picture = pillow_heif.open_heif(path).to_pillow()
    elif path.suffix == ".jxl":
        picture = Image.fromarray((imagecodecs.jpegxl_decode(path.read_bytes()) >> 8).astype("u1"))
    else:
        picture = ImageOps.exif_transpose(Image.open(path))
    is_linear = picture.info.get("gamma") == 1
    if picture.mode == "I;16":
        picture = Image.fromarray((np.asarray(picture) >> 8).astype("u1"))
    if is_linear:
        picture = picture.convert("RGBA").point(LINEAR_AS_SEEN * 3 + list(range(256)))
    if picture.mode in ("RGB", "CMYK") and (profile := picture.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        picture = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB")
    ground = Image.new("RGBA", picture.size, GROUNDS.get(path.name, "white"))
    return Image.alpha_composite(ground, picture.convert("RGBA"))


def test_every_sample_file(shared_data):
    paths = sorted((shared_data / "formats").iterdir())
    assert len(paths) >= 29
    for path in paths:
        data, expected = path.read_bytes(), as_a_viewer_shows(path)
        assert path.suffix in PICTURE_SUFFIXES and looks_like_picture(data[:32]), path.name
        prepared = prepare(data, DEFAULTS)
        picture = Image.open(io.BytesIO(prepared.data))
        assert prepared.media_type == picture.get_format_mimetype()
        assert (prepared.width, prepared.height) == expected.size, path.name
        assert picture.width * picture.height <= DEFAULTS.max_pixels and min(picture.size) >= 32
        assert difference(picture, expected.resize(picture.size)) < 5, path.name


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(format, orientation):
    """taggui#47"""
    stored = quarters()
    stored.info["exif"] = exif(orientation)
    expected = ImageOps.exif_transpose(stored)
    data = saved(quarters(), format, exif=exif(orientation))
    prepared = prepare(data, DEFAULTS)
    assert (prepared.format, prepared.width, prepared.height) == (format, *expected.size)
    assert sent(data).size == expected.size
    assert difference(sent(data), expected) < 12


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "AVIF", "MPO"])
def test_the_first_frame_is_sent(format):
    later = [Image.new("RGB", (96, 64), "black")] * 2
    data = saved(quarters(), format, save_all=True, append_images=later)
    assert difference(sent(data), quarters()) < 12


@pytest.mark.parametrize(
    ("mode", "format"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("YCbCr", "TIFF"), ("LAB", "TIFF"), ("P", "BMP")],
)
def test_other_colour_spaces(mode, format):
    picture = quarters().quantize() if mode == "P" else quarters().convert(mode)
    options = {"compression": "tiff_lzw"} if format == "TIFF" else {}
    assert difference(sent(saved(picture, format, **options)), quarters()) < 8


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("RGBA", "TIFF", {}),
        ("RGB", "PNG", {"transparency": (0, 0, 0)}),
        ("L", "PNG", {"transparency": 0}),
        ("1", "PNG", {"transparency": 0}),
        ("I;16", "PNG", {"transparency": 0}),
        ("P", "GIF", {"transparency": 0}),
    ],
)
def test_what_is_transparent_is_white(mode, format, options):
    data = saved(Image.new(mode, (40, 40)), format, **options)
    assert sent(data).getextrema() == ((255, 255),) * 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_profile_is_applied(format):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    data = saved(quarters(), format, icc_profile=swapped)
    assert difference(sent(data), Image.merge("RGB", quarters().split()[::-1])) < 12


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(
    ("encode", "kind", "low", "high"),
    [
        (imagecodecs.png_encode, "u2", 0, 65535),
        (imagecodecs.png_encode, "u2", 0, 4095),
        (imagecodecs.png_encode, "u2", 30000, 30200),
        (imagecodecs.tiff_encode, "u2", 0, 1023),
        (imagecodecs.tiff_encode, "i2", -1000, 3000),
        (imagecodecs.tiff_encode, "f4", 0, 1),
        (imagecodecs.tiff_encode, "f4", -40, 900),
        (imagecodecs.tiff_encode, "f8", 0, 0.001),
    ],
)
def test_deep_samples_show_their_range(encode, kind, low, high, colour):
    samples = (low + RAMP * (high - low)).astype(kind)
    options = {"photometric": "rgb"} if encode is imagecodecs.tiff_encode and colour else {}
    data = encode(np.dstack([samples] * 3) if colour else samples, **options)
    assert difference(sent(bytes(data)), RAMP_AS_SEEN) < 4


def test_deep_colour_in_separate_planes():
    planes = np.moveaxis(np.asarray(quarters(), "u2") * 257, -1, 0)
    data = imagecodecs.tiff_encode(planes, photometric="rgb", planarconfig="separate")
    assert difference(sent(bytes(data)), quarters()) < 4


def test_the_first_frame_of_a_jpeg_xl_is_sent():
    frames = np.stack([np.asarray(quarters()), np.zeros((64, 96, 3), "u1")])
    assert difference(sent(bytes(imagecodecs.jpegxl_encode(frames, effort=1))), quarters()) < 8


def test_a_hot_pixel_or_a_gap_does_not_set_the_range():
    hot, gap = (RAMP * 1023).astype("u2"), RAMP.astype("f4") * 50
    hot[0, 0], gap[0, :2] = 65535, (np.nan, np.inf)
    for samples in (hot, gap):
        assert difference(sent(saved(Image.fromarray(samples), "TIFF")), RAMP_AS_SEEN) < 7


def test_a_dim_or_flat_deep_picture_is_not_stretched():
    for samples in (RAMP * 0.5, RAMP * 0 + 0.5):
        data = saved(Image.fromarray((samples * 65535).astype("u2")), "PNG")
        assert difference(sent(data), Image.fromarray((samples * 255).astype("u1"))) < 3


def png_with(kind, body, checksum=None):
    png = saved(quarters(), "PNG")
    checksum = zlib.crc32(kind + body) if checksum is None else checksum
    return png[:33] + struct.pack(">I", len(body)) + kind + body + checksum.to_bytes(4) + png[33:]


def jpeg_with(extra):
    jpeg = saved(quarters(), "JPEG")
    return jpeg[:20] + extra + jpeg[20:]


ODD_METADATA = {
    "cut EXIF": lambda: jpeg_with(segment(0xE1, b"Exif\0\0MM\0*\0\0\0\x08\xff\xff")),
    "orientation 0": lambda: saved(quarters(), "JPEG", exif=exif(0)),
    "junk profile": lambda: saved(quarters(), "JPEG", icc_profile=b"junk" * 99),
    "junk MPO index": lambda: jpeg_with(segment(0xE2, b"MPF\0junk")),
    "short Adobe segment": lambda: jpeg_with(segment(0xEE, b"Adobe")),
    "bytes between segments": lambda: jpeg_with(b"\0junk\xff\xff"),
    "no end marker": lambda: saved(quarters(), "JPEG")[:-2],
    "bytes before the end": lambda: saved(quarters(), "JPEG")[:-2] + b"junk" * 9 + b"\xff\xd9",
    "long text": lambda: png_with(b"zTXt", b"k\0\0" + zlib.compress(bytes(5_000_000))),
    "wrong checksum": lambda: png_with(b"tEXt", b"k\0v", checksum=1),
    "PNG profile": lambda: png_with(b"iCCP", b"k\0\0junk"),
    "PNG EXIF": lambda: png_with(b"eXIf", b"II"),
    "PNG with no end": lambda: saved(quarters(), "PNG")[:-12],
    "WebP EXIF": lambda: saved(quarters(), "WEBP", exif=b"junk"),
    "TIFF orientation": lambda: saved(quarters(), "TIFF", exif=exif(99)),
    "TIFF XMP": lambda: saved(quarters(), "TIFF", tiffinfo={700: b"\xff<junk"}),
    "TIFF EXIF pointer": lambda: saved(quarters(), "TIFF", tiffinfo={34665: 2**31}),
    "AVIF EXIF": lambda: saved(quarters(), "AVIF", exif=exif(1)).replace(b"MM\0*", b"junk"),
}


@pytest.mark.parametrize("make", ODD_METADATA.values(), ids=ODD_METADATA)
def test_odd_metadata_fails_no_picture(make):
    assert difference(sent(make()), quarters()) < 12


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(1, 1), (3, 5), (3000, 2), (1, 60_000), (5000, 40)])
def test_a_tiny_picture_or_a_strip_is_enlarged_or_padded(size, format):
    """vllm#15080"""
    data = saved(Image.new("L", size, 0), format)
    picture, prepared = sent(data), prepare(data, DEFAULTS)
    assert min(picture.size) >= 32 and max(picture.size) <= MAX_ASPECT * min(picture.size)
    assert picture.convert("L").getextrema()[0] < 30
    assert (prepared.width, prepared.height) == size


@given(st.integers(1, 10**6), st.integers(1, 10**6), st.integers(1, 64), st.integers(4096, 10**8))
def test_any_size_is_fitted_within_the_settings(width, height, min_side, max_pixels):
    scaled, padded = fit((width, height), PictureSettings(min_side=min_side, max_pixels=max_pixels))
    assert padded[0] * padded[1] <= max_pixels
    assert min_side <= min(padded) and max(padded) <= min(65_500, MAX_ASPECT * min(padded))
    assert abs(scaled[0] * height - scaled[1] * width) <= max(width, height)


def test_settings_that_contradict_each_other_are_refused():
    with pytest.raises(ValueError, match="needs max_pixels of at least 16384"):
        PictureSettings(min_side=128, max_pixels=4096)


def test_threads_get_the_same_bytes(shared_data):
    paths = [path for path in (shared_data / "formats").iterdir() if path.stat().st_size < 50_000]
    files = [path.read_bytes() for path in paths] * 3
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda data: prepare(data, DEFAULTS), files))
    assert together == [prepare(data, DEFAULTS) for data in files]
