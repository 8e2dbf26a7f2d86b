"""How well and how fast `--skip` judges.

python -m benchmarks.duplicates hashes 1000000    # time and memory, on made-up hashes
python -m benchmarks.duplicates photos FOLDER...  # what becomes of real photos' copies
"""

import argparse
import hashlib
import io
import resource
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageFilter

from caption_assets.intake.judging import Judge
from caption_assets.media.image import as_viewed, prepare
from caption_assets.media.image.duplicates import KEPT, find_duplicates
from caption_assets.media.image.measures import AS_MEASURED, HASH_BYTES, SIGNATURE_BYTES, measure
from caption_assets.settings.dataset import Settings

SETTINGS = Settings(source={"location": "."}, skip=["duplicate"])
BLOCK, COPIES, CROWD = 1000, 200, 50
"""In each block of rows, this many are copies, and this many are versions of one placeholder."""
DISTANCES = (0, 4, 8, 15, 20)


def changed(signatures, bits, chance):
    """Each with exactly its number of hash bits flipped."""
    flips = chance.permuted(np.arange(8 * HASH_BYTES) < bits[:, None], axis=1)
    copies = signatures.copy()
    copies[:, :HASH_BYTES] ^= np.packbits(flips, axis=1)
    return copies


def hashes(count):
    chance, blocks = np.random.default_rng(0), max(1, count // BLOCK)
    judge, distances = Judge(SETTINGS, blocks * BLOCK), np.resize(DISTANCES, COPIES)
    placeholder = np.tile(chance.integers(0, 256, HASH_BYTES, np.uint8), (CROWD, 1))
    for _ in range(blocks):
        signatures = np.zeros((BLOCK, SIGNATURE_BYTES), np.uint8)
        signatures[:, :HASH_BYTES] = chance.integers(0, 256, (BLOCK, HASH_BYTES), np.uint8)
        signatures[COPIES : 2 * COPIES] = changed(signatures[:COPIES], distances, chance)
        signatures[-CROWD:, :HASH_BYTES] = changed(placeholder, np.full(CROWD, 4), chance)
        columns = dict.fromkeys(("width", "height", "file_bytes"), chance.integers(99, 999, BLOCK))
        columns |= {"sharpness": np.ones(BLOCK), "signature": list(map(bytes, signatures))}
        judge.add(pa.table(columns))
    began, cpu = time.monotonic(), time.process_time()
    _, leaders = judge.verdicts()
    took, cpu = time.monotonic() - began, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{blocks * BLOCK:,} hashes: {took:.1f} s ({cpu:.1f} s of CPU), peak {peak:,.0f} MiB")
    is_copy = (leaders != KEPT).reshape(blocks, BLOCK)
    found = is_copy[:, :COPIES] | is_copy[:, COPIES : 2 * COPIES]
    for bits in DISTANCES:
        print(f"  pairs found at {bits} bits: {found[:, distances == bits].mean():.2%}")
    print(f"  placeholders kept, of {blocks * CROWD:,}: {(~is_copy[:, -CROWD:]).sum()}")
    print(f"  distinct hashes taken for copies: {is_copy[:, 2 * COPIES : -CROWD].sum()}")


def jpeg(picture, quality=90):
    picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


def blurred(picture, radius):
    """`radius` is in pixels of a picture 640 pixels long."""
    return jpeg(picture.filter(ImageFilter.GaussianBlur(radius * max(picture.size) / 640)))


def resized(picture, share):
    size = [round(side * share) for side in picture.size]
    return jpeg(picture.resize(size, Image.Resampling.LANCZOS))


VERSIONS = {
    "half size": lambda picture: resized(picture, 0.5),
    "quarter size": lambda picture: resized(picture, 0.25),
    "JPEG quality 75": lambda picture: jpeg(picture, 75),
    "JPEG quality 20": lambda picture: jpeg(picture, 20),
    "blur 1 px": lambda picture: blurred(picture, 1),
    "blur 2 px": lambda picture: blurred(picture, 2),
    "blur 3 px": lambda picture: blurred(picture, 3),
    "blur 8 px": lambda picture: blurred(picture, 8),
    "1% off each edge": lambda p: jpeg(p.crop([s * at for at in (0.01, 0.99) for s in p.size])),
}


def measured(data):
    found = measure([prepare(data, AS_MEASURED)], hashlib.sha256(data).hexdigest())
    return found._asdict() | {"file_bytes": len(data)}


def photos(folders):
    files = list(dict.fromkeys(p.read_bytes() for f in folders for p in sorted(f.iterdir())))
    began = time.process_time()
    originals = list(map(measured, files))
    each = (time.process_time() - began) / len(files)
    signatures = np.array([list(one["signature"]) for one in originals], np.uint8)
    order, limit = np.arange(len(files), dtype=np.int32), SETTINGS.skip_thresholds
    pairs = signatures[:, None, :HASH_BYTES] ^ signatures[:, :HASH_BYTES]
    nearest = np.bitwise_count(pairs).sum(axis=2)[np.triu_indices(len(files), 1)].min()
    copies = (find_duplicates(signatures, order, limit.duplicate) != KEPT).sum()
    softest = min(one["sharpness"] or 1 for one in originals)
    print(f"{len(files)} distinct files, {each * 1000:.0f} ms of CPU each to measure")
    print(f"  taken for copies: {copies}; nearest pair: {nearest} bits; softest: {softest}")
    pictures = list(map(as_viewed, files))
    for name, make in VERSIONS.items():
        versions = [measured(make(picture)) for picture in pictures]
        judge = Judge(SETTINGS, 2 * len(files))
        judge.add(pa.Table.from_pylist([*versions, *originals]))
        leaders = judge.verdicts()[1]
        lost, won = leaders[order] == order + len(files), leaders[len(files) :] == order
        blurry = sum(v["sharpness"] is not None and v["sharpness"] < limit.blurry for v in versions)
        print(f"  {name}: found {(lost | won).sum()}, original kept {lost.sum()}, blurry {blurry}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    modes = parser.add_subparsers(dest="mode", required=True)
    modes.add_parser("hashes").add_argument("count", type=int)
    modes.add_parser("photos").add_argument("folders", type=Path, nargs="+")
    given = parser.parse_args()
    hashes(given.count) if given.mode == "hashes" else photos(given.folders)
