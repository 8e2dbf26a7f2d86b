"""The pictures under `train/`, with a `metadata.jsonl`, as `datasets` loads them."""

import re

from caption_assets.exports.base import Export, ExportFormat
from caption_assets.exports.described import write_lines
from caption_assets.store.table import most_pictures

_SPLIT = re.compile(
    r"(?<![^-._ 0-9/])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)(?=[-._ 0-9/])"
)


def write(export: Export, *, clips: bool = False) -> None:
    snapshot = export.rows.snapshot
    several = most_pictures(snapshot) > 1
    with export.draft.path("train/metadata.jsonl").open("wb") as file:
        # `datasets` loads a folder as pictures or as videos, and never as both.
        other = "imagefolder" if clips else "videofolder"
        items = export.rows.of_one_kind(clips=clips, others_need=other)
        copied = export.copied(export.names(respell=_no_split), "train/", items)
        lines = (
            ({"file_names": files} if several else {"file_name": files[0]})
            | {"text": item.line, "key": item.key, "job_id": item.entry.job_id}
            for item, _, files in copied
        )
        write_lines(file, lines)


def _no_split(stem: str) -> str:
    """`datasets` takes a folder such as `test` or `val_2` for a split, and passes over `__x`.

    Files' own names are safe: it looks at them only if no folder names a split.
    """
    folder, slash, name = stem.rpartition("/")
    return re.sub(r"(?<![^/])__", "x__", _SPLIT.sub(r"\1s", folder + slash)) + name


FORMAT = ExportFormat(
    write=write,
    folder="imagefolder",
    always_pictures=True,
    one_caption=True,
    claims=("train/metadata.*",),
)
