"""What is taken for a copy or for blur, and what is not."""

import hashlib
import random
import string

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from caption_assets.intake.judging import REASONS, Judge
from caption_assets.media.image import prepare
from caption_assets.media.image.duplicates import KEPT, find_duplicates
from caption_assets.media.image.measures import AS_MEASURED, HASH_BYTES, SIGNATURE_BYTES, measure
from caption_assets.settings.dataset import Settings
from caption_assets.store.measures import MeasuredRow, measures_table
from tests.skipping.helpers import ALL, blurred, sharp, shrunk
from tests.support.pictures import painted
from tests.support.scenes import opened, saved


def judged(rows, skip=ALL):
    """Each row's reason and the place of the row that it repeats. A row is a file, or a list."""
    measured = []
    for row in rows:
        files = row if isinstance(row, list) else [row]
        content = hashlib.sha256(b"".join(files)).hexdigest()
        found = measure([prepare(data, AS_MEASURED) for data in files], content)._asdict()
        measured.append(MeasuredRow(row=0, key="", file_bytes=sum(map(len, files)), **found))
    judge = Judge(Settings(source={"location": "."}, skip=skip), len(rows))
    judge.add(measures_table(measured))
    return [(REASONS[code], leader) for code, leader in zip(*judge.verdicts(), strict=True)]


def test_copies_of_the_shared_photos_are_skipped_and_no_distinct_photo_is(shared_data):
    photos = [path.read_bytes() for path in sorted((shared_data / "photos").iterdir())]
    coco = [path.read_bytes() for path in sorted((shared_data / "coco/images").iterdir())]
    distinct = list(dict.fromkeys([*photos, *coco]))
    copies, expected = [], []
    for place, data in enumerate(photos):
        radius = max(opened(data).size) / 150
        again = saved(opened(data).convert("RGB"), quality=40)
        copies += [shrunk(data, 0.5), again, blurred(data, radius)]
        expected += [("duplicate", 3 * len(photos) + place)] * 2 + [("blurry", KEPT)]

    assert judged([*copies, *distinct]) == expected + [(None, KEPT)] * len(distinct)


def test_shallow_focus_and_darkness_are_not_blur(shared_data):
    rows = []
    for name in ("astronaut.png", "chelsea.png", "coffee.png"):
        picture = Image.open(shared_data / "photos" / name).convert("RGB")
        subject = Image.new("L", picture.size)
        ImageDraw.Draw(subject).ellipse(
            [side * at for at in (0.35, 0.6) for side in picture.size], 255
        )
        soft = picture.filter(ImageFilter.GaussianBlur(8))
        focused = Image.composite(picture, soft, subject.filter(ImageFilter.GaussianBlur(6)))
        rows += [saved(focused), saved(ImageEnhance.Brightness(picture).enhance(0.15))]

    assert judged(rows) == [(None, KEPT)] * 6


def test_a_sharp_copy_beats_a_larger_blurred_one():
    large = blurred(shrunk(sharp(1), 3), 9)
    assert judged([large, sharp(1)], ["duplicate"]) == [("duplicate", 1), (None, KEPT)]


def test_flat_pictures_are_neither_blurry_nor_alike_unless_they_are_the_same_file():
    ramp = Image.linear_gradient("L")
    flats = [Image.new("RGB", (200, 150), shade) for shade in ("white", "#fefefe", "black", "red")]
    flats += [ramp, ramp.point(lambda shade: shade * 0.95), ramp.rotate(90)]
    rows = [saved(picture, format) for picture in flats for format in ("PNG", "JPEG")]

    assert judged([*rows, rows[0]]) == [(None, KEPT)] * len(rows) + [("duplicate", 0)]


def test_pictures_that_only_share_a_layout_are_distinct():
    chance, rows = random.Random(0), [painted(number) for number in range(1, 200)]
    for _ in range(20):
        page = Image.new("L", (300, 400), 255)
        lines = ("".join(chance.choices(string.ascii_lowercase + "    ", k=50)) for _ in range(25))
        ImageDraw.Draw(page).multiline_text((15, 15), "\n".join(lines))
        rows.append(saved(page, "PNG"))
    for colour in ("#b02020", "#2040c0", "#207020"):
        product = Image.new("RGB", (300, 300), "white")
        ImageDraw.Draw(product).polygon([(110, 100), (200, 115), (185, 205), (120, 190)], colour)
        rows.append(saved(product))

    assert judged(rows) == [(None, KEPT)] * len(rows)


def test_rows_of_several_pictures_are_copies_only_if_all_match_in_order():
    clip = [sharp(number) for number in range(8)]
    rows = [clip, list(map(shrunk, clip)), clip[::-1], clip[:2], [clip[0], sharp(9)], clip[0]]

    assert judged(rows) == [(None, KEPT), ("duplicate", 0), *[(None, KEPT)] * 4]


def _signatures(bits):
    signatures = np.zeros((len(bits), SIGNATURE_BYTES), np.uint8)
    signatures[:, :HASH_BYTES] = np.packbits(bits, axis=1)
    return signatures


def _changed(bits, count, chance):
    bits = bits.copy()
    bits[chance.choice(256, count, replace=False)] ^= True
    return bits


def test_every_copy_within_15_bits_is_given_to_the_best_of_its_group():
    chance = np.random.default_rng(0)
    centres = chance.random((300, 256)) < 0.5
    bits = [_changed(centre, count, chance) for centre in centres for count in (7, 7, 7, 8)]
    order = chance.permutation(len(bits)).astype(np.int32)

    leaders = find_duplicates(_signatures(np.array(bits)), order, 15)

    best = {place // 4: place for place in order[::-1]}
    assert leaders.tolist() == [KEPT if best[n // 4] == n else best[n // 4] for n in range(1200)]


def test_a_crowd_of_versions_of_one_picture_keeps_only_the_best():
    chance = np.random.default_rng(2)
    centre = chance.random(256) < 0.5
    bits = np.array([_changed(centre, 4, chance) for _ in range(5000)])

    leaders = find_duplicates(_signatures(bits), np.arange(5000, dtype=np.int32), 20)

    assert leaders.tolist() == [KEPT] + [0] * 4999


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_chain_of_small_changes_does_not_collapse(shuffled):
    chance = np.random.default_rng(1)
    chain = [chance.random(256) < 0.5]
    for _ in range(999):
        chain.append(_changed(chain[-1], 6, chance))
    bits = np.array(chain)
    order = (chance.permutation(1000) if shuffled else np.arange(1000)).astype(np.int32)

    leaders = find_duplicates(_signatures(bits), order, 20)

    copies, rank = np.flatnonzero(leaders != KEPT), order.argsort()
    assert 600 < len(copies) < 900
    assert (leaders[leaders[copies]] == KEPT).all()
    assert (rank[leaders[copies]] < rank[copies]).all()
    assert (bits[copies] != bits[leaders[copies]]).sum(axis=1).max() <= 20
