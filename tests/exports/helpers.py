import io
import json
import re
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from caption_assets.store.edits import EditBatch, save_batch
from caption_assets.store.records import content_hash
from caption_assets.store.table import entries
from tests.support.cli import cli
from tests.support.pictures import painted


def export(format, to, *words, code=0, name="set"):
    return cli("export", name, "--format", format, "--to", to, *words, code=code)


def says(number):
    return f"A picture of number {number}."


def number_said(caption):
    return int(re.search(r"number (\d+)", caption)[1])


def folder_of(*names, root="photos"):
    """Each file shows its position in `names`."""
    for number, name in enumerate(names):
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(painted(number, format="PNG" if name.endswith("png") else "JPEG"))
    return Path(root).absolute()


def table_of(keys, path="table.parquet", first=0, **columns):
    pictures = [painted(first + number) for number in range(len(keys))]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": pictures, "key": keys, **columns}), path)
    return Path(path).absolute()


def tar_of(path, members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def files_in(folder, pattern="*"):
    paths = (path for path in Path(folder).rglob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def texts_in(folder, pattern="*.txt"):
    return {name: data.decode() for name, data in files_in(folder, pattern).items()}


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def edit(snapshot, position, text):
    record = list(entries(snapshot))[position].record
    save_batch(snapshot.dataset.storage, EditBatch(captions={content_hash(record.pictures): text}))
