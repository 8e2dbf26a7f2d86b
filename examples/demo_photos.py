"""Copy some public-domain photographs that scikit-image ships into a folder, for `make demo`."""

import shutil
import sys
from importlib.resources import files
from pathlib import Path

PHOTOS = (
    "astronaut.png",
    "brick.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "hubble_deep_field.jpg",
    "rocket.jpg",
)

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for name in PHOTOS:
    shutil.copy2(str(files("skimage") / "data" / name), folder / name)
