"""Pictures and their lesser copies, and a short view of what became of each row."""

from pathlib import Path

from PIL import Image, ImageFilter

import caption_assets as ca
from tests.support.scenes import opened, saved, scene

ALL = ["tiny", "blurry", "duplicate"]


def sharp(number):
    return scene(number, (160, 108))


def shrunk(data, share=0.75):
    picture = opened(data).convert("RGB")
    size = round(picture.width * share), round(picture.height * share)
    return saved(picture.resize(size, Image.Resampling.LANCZOS), quality=90)


def blurred(data, radius=4):
    return saved(opened(data).convert("RGB").filter(ImageFilter.GaussianBlur(radius)), quality=90)


def write(files, folder="photos"):
    Path(folder).mkdir(exist_ok=True)
    for name, data in files.items():
        Path(folder, name).write_bytes(data)
    return folder


def mixed_folder():
    """The lesser copy comes before the best one."""
    return write(
        {
            "a-copy.jpg": shrunk(sharp(1)),
            "b-best.jpg": sharp(1),
            "c-other.jpg": sharp(2),
            "d-soft.jpg": blurred(sharp(3)),
            "e-icon.jpg": shrunk(sharp(4), 0.3),
        }
    )


def outcomes(name="set"):
    """By key: the status, or for a skipped row its reason and any row that it repeats."""
    rows = ca.load(name).to_arrow().to_pylist()
    return {
        row["key"]: " ".join(filter(None, [row["reason"], row.get("duplicate_of")]))
        if row["status"] == "skipped"
        else row["status"]
        for row in rows
    }


def calls(endpoint):
    """Since this was last asked."""
    count = len(endpoint.requests)
    endpoint.reset()
    return count
