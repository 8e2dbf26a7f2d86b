"""Writes stores/VERSION-sources: a store with a dataset from each kind of local source.

python -m tests.release.make_sources_store
"""

import contextlib
import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from caption_assets.digests import digest
from tests.support.cli import cli, exported, status
from tests.support.endpoint import StandIn
from tests.support.pictures import painted, write_folder, write_parquet
from tests.support.web import PictureHost
from tests.video.clips import write_clip

STORES = Path(__file__).with_name("stores")
SOURCES = {"folder": "folder", "parquet": "parquet", "tars": "tars", "urls": "urls/list.csv"}
"""Each dataset's source, by the dataset's name. Its files are in a folder of that name."""
CURATED = "curated"
"""One more dataset and its folder, from 0.2.0 on: see `_curate`."""
SIDECAR_FOLDERS = {"folder": "folder", "urls": "training"}
"""Where sidecars were exported to, by the dataset's name."""
PICTURE_PORT = 18461
"""The URL list names this port. It is below the range from which free ports are handed out."""
FOLDER_MARK, ENDPOINT_MARK = "/PROJECT", "http://ENDPOINT/v1"
"""The fixture's settings hold these in place of the project's folder and the model's address."""
_MODIFIED = 1_700_000_000
_REFUSED = (3, 103, 203)


def restore_times():
    """A local file's version includes its time, which git does not keep."""
    for name in SOURCES:
        for file in Path(name).iterdir():
            os.utime(file, (_MODIFIED, _MODIFIED))


def relocate(old_folder, new_folder, old_endpoint, new_endpoint):
    """Make ./captions what it would be had it been written in `new_folder`."""
    for file in (*Path("captions").rglob("*.json"), *Path("captions").rglob("*.yaml")):
        text = file.read_bytes().replace(old_folder.encode(), new_folder.encode())
        file.write_bytes(text.replace(old_endpoint.encode(), new_endpoint.encode()))
    for target in SIDECAR_FOLDERS.values():
        # Version 0.1.0 named a ledger after its target's absolute path.
        old, new = digest(f"{old_folder}/{target}"), digest(f"{new_folder}/{target}")
        for ledger in Path("captions/.exports").glob(f"*-{old}.*"):
            ledger.rename(ledger.with_name(ledger.name.replace(old, new)))


def _write_tar(path, numbers):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for number in numbers:
            members = {"jpg": painted(number), "json": json.dumps({"number": number}).encode()}
            for suffix, data in members.items():
                member = tarfile.TarInfo(f"{number}.{suffix}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))


def _write_sources(host):
    write_folder(Path("folder"), range(5))
    Path("folder/00004.txt").write_text("A person's own sidecar.", encoding="utf-8")
    write_parquet(Path("parquet/train-0.parquet"), range(100, 104))
    write_parquet(Path("parquet/train-1.parquet"), range(104, 106))
    _write_tar(Path("tars/0.tar"), range(200, 204))
    _write_tar(Path("tars/1.tar"), range(204, 206))
    rows = [f"{host.url(n) if n != 303 else host.not_found_url(n)},{n}\n" for n in range(300, 305)]
    Path("urls").mkdir()
    Path("urls/list.csv").write_text("url,number\n" + "".join(rows), encoding="utf-8")
    restore_times()


def _reply(request):
    refuses = request.numbers[0] in _REFUSED
    return "I'm sorry, but I can't help with that request." if refuses else None


def _curate(endpoint):
    """A clip, a skipped copy, a price, a replacement, a tag and a row that is left out."""
    write_folder(Path(CURATED), range(400, 403))
    shutil.copy(f"{CURATED}/00400.jpg", f"{CURATED}/copy.jpg")
    write_clip(Path(CURATED, "clip.mp4"), first=410)
    Path("priced.yaml").write_text("engine: {price: {input: 1, output: 2}}", encoding="utf-8")
    flags = ["--media", "all", "--skip", "duplicate", "--config", "priced.yaml"]
    cli("run", f"./{CURATED}", "--endpoint", endpoint.url, *flags)
    cli("replace", CURATED, "picture", "view")
    cli("tag", CURATED, "favourite", "--key", "00401.jpg")
    cli("leave-out", CURATED, "--key", "00402.jpg")


def _write_store(endpoint):
    """Each of `SOURCES` is complete, with one failed row and one edit."""
    _curate(endpoint)
    endpoint.script = _reply
    for name, source in SOURCES.items():
        flags = ["--allow-private-hosts"] if name == "urls" else []
        cli("run", source, "--name", name, "--endpoint", endpoint.url, "--chunk-size", 3, *flags)
        cli("edit", name, exported(name)[1]["job_id"], f"Un café in the {name}, by hand.")
    cli("export", "folder", "--format", "txt", "--to", "folder", "--prefix", "ohwx", code=None)
    cli("export", "urls", "--format", "txt", "--to", "training", "--pictures")
    return {
        name: {
            "status": status(name, "--partitions"),
            "export": exported(name),
            "failed": cli("status", name, "--failed", code=None).out,
        }
        for name in [*SOURCES, CURATED]
    }


def main():
    target = STORES.absolute() / f"{version('caption-assets')}-sources"
    if target.exists():
        sys.exit(f"{target} exists, and must stay as that version wrote it.")
    host = PictureHost()
    host.port = PICTURE_PORT
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        StandIn() as endpoint,
        host,
        mock.patch("socket.gethostname", return_value="fixture"),
    ):
        os.environ.update(CAPTION_ASSETS_CACHE=f"{folder}/cache", CAPTION_ASSETS_STORE="captions")
        os.environ.update(DAGSTER_HOME=f"{folder}/dagster_home")
        _write_sources(host)
        expected = _write_store(endpoint)
        relocate(os.getcwd(), FOLDER_MARK, endpoint.url, ENDPOINT_MARK)
        for name in {"captions", CURATED, *SOURCES, *SIDECAR_FOLDERS.values()}:
            shutil.copytree(name, target / name)
    text = json.dumps(expected, indent=1, ensure_ascii=False)
    (target / "expected.json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
