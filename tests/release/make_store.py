"""Writes stores/VERSION: a small store, its sources, and what this version reads from it.

python -m tests.release.make_store
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from caption_assets.store.results import Results
from tests.support.cli import cli, exported, status
from tests.support.endpoint import StandIn
from tests.support.hub import Hub
from tests.support.pictures import write_folder, write_parquet

STORES = Path(__file__).with_name("stores")
REPO = "fixture/table"
MODIFIED = 1_700_000_000
"""A local file's version includes its time, which git does not keep."""
OLD_PROMPT, PROMPT = "Describe it.", "Name the number."

_TWO_STAGES = """
where: number != 101
chunk_size: 4
stages:
  - {name: long, preset: detailed}
  - {name: short, text_only: true, prompt: "Sum up: {column:long}"}
"""


def lay_out_sources(hub):
    """Make the files of ./photos and ./table what the store was written from."""
    for file in Path("photos").iterdir():
        os.utime(file, (MODIFIED, MODIFIED))
    hub.commit(REPO, {file.name: file.read_bytes() for file in Path("table").iterdir()})


def _reply(request):
    return "I'm sorry, but I can't help with that request." if request.numbers == [3] else None


def _never_seal(results, _chunk, records=()):
    return results.commit(records) if records else None


def _write(endpoint, hub):
    write_folder(Path("photos"), range(7))
    Path("photos/broken.jpg").write_bytes(b"not a picture")
    write_parquet(Path("table/train-0.parquet"), range(100, 110))
    lay_out_sources(hub)
    endpoint.script = _reply

    # Complete, under two recipes, with failed rows, a removed picture, an edit and a redone row.
    cli("run", "./photos", "--endpoint", endpoint.url, "--chunk-size", 4, "--prompt", OLD_PROMPT)
    Path("photos/00006.jpg").unlink()
    cli("run", "photos", "--prompt", PROMPT)
    cli("edit", "photos", "00001.jpg", "Un café, written by hand.")
    cli("redo", "photos", "--key", "00002.jpg")
    cli("export", "photos", "--format", "txt", "--to", "photos", "--prefix", "ohwx")

    # As after a crash, its rows are in parts. It has two stages, a skipped row and missing ones.
    Path("stages.yaml").write_text(_TWO_STAGES, encoding="utf-8")
    source = f"hf://datasets/{REPO}"
    with mock.patch.object(Results, "seal", _never_seal):
        cli("run", source, "--endpoint", endpoint.url, "--config", "stages.yaml", "--limit", 5)

    names = ("photos", "table")
    return {n: {"status": status(n, "--partitions"), "export": exported(n)} for n in names}


def _forget_this_folder():
    for file in (*Path("captions").rglob("*.json"), *Path("captions").rglob("*.yaml")):
        file.write_bytes(file.read_bytes().replace(os.getcwd().encode(), b"/data"))


def main():
    target = STORES / version("caption-assets")
    if target.exists():
        sys.exit(f"{target} exists, and must stay as that version wrote it.")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        StandIn() as endpoint,
        Hub() as hub,
        mock.patch("socket.gethostname", return_value="fixture"),
    ):
        os.environ.update(hub.env, CAPTION_ASSETS_CACHE=f"{folder}/cache")
        os.environ.update(CAPTION_ASSETS_STORE="captions", DAGSTER_HOME=f"{folder}/dagster_home")
        expected = _write(endpoint, hub)
        _forget_this_folder()
        for name, kept in (("captions", "store"), ("photos", "photos"), ("table", "table")):
            shutil.copytree(name, target / kept, ignore=shutil.ignore_patterns(".*"))
    text = json.dumps(expected, indent=1, ensure_ascii=False)
    (target / "expected.json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
