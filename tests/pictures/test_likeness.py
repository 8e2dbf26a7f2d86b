"""A likeness knows a photograph's other versions, and no other photograph."""

import itertools
import random

import pytest
from PIL import Image, ImageEnhance, ImageOps

from caption_assets.media.image import prepare
from caption_assets.media.image.likeness import Likeness
from caption_assets.settings.pictures import PictureSettings
from tests.support.scenes import saved


def likeness(picture):
    return Likeness.of(prepare(saved(picture), PictureSettings()))


def versions(picture, chance):
    width, height = (round(side * chance.uniform(0.55, 0.95)) for side in picture.size)
    left, top = chance.randrange(picture.width - width), chance.randrange(picture.height - height)
    yield picture.crop((left, top, left + width, top + height))
    yield picture.resize((200, 200))
    yield ImageEnhance.Brightness(ImageOps.mirror(picture)).enhance(1.3)


@pytest.mark.heavy
def test_versions_are_alike_and_distinct_photographs_are_not(shared_data):
    files = sorted(shared_data.glob("photos/coco_*.jpg"))[:6]
    pictures, chance = [Image.open(file).convert("RGB") for file in files], random.Random(0)
    for file, picture in zip(files, pictures, strict=True):
        found = [likeness(picture).resembles(likeness(one)) for one in versions(picture, chance)]
        assert found == [True] * 3, file.name
    pairs = itertools.combinations(map(likeness, pictures), 2)
    assert [one.resembles(other) for one, other in pairs] == [False] * 15
