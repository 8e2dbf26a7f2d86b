"""The clips under `train/`, with a `metadata.jsonl`, as `datasets` loads them."""

from dataclasses import replace

from caption_assets.exports.base import Export
from caption_assets.exports.formats import imagefolder

# The only endings that `datasets` knows. A WebM file is a Matroska file, so it is just renamed.
_SUFFIXES = {
    "MP4": ".mp4",
    "MOV": ".mov",
    "AVI": ".avi",
    "MPEG-PS": ".mpeg",
    **dict.fromkeys(("MKV", "WEBM"), ".mkv"),
}


def write(export: Export) -> None:
    export.rows.clip_suffixes = _SUFFIXES
    imagefolder.write(export, clips=True)


FORMAT = replace(imagefolder.FORMAT, write=write, folder="videofolder")
