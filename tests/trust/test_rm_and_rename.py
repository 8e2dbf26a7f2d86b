"""`rm` and `rename`, on a folder and on an object store, with an interruption at every step."""

import itertools
import os
import shutil
import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import dagster as dg
import fsspec
import pytest

from caption_assets.store.claims import Claims
from caption_assets.store.datasets import Store
from caption_assets.store.declared import mark_as_declared
from tests.support.cli import cli, exported, status
from tests.support.daemon import checks_are_true, colours, last_check, open_home, plan_run
from tests.support.datasets import captioned, delete_caches
from tests.support.pictures import write_folder
from tests.support.s3 import bucket, s3_server  # noqa: F401

EDIT = "Written by hand."
ALSO_ON_S3 = pytest.mark.parametrize(
    "store", ["folder", "object store", pytest.param("S3", marks=pytest.mark.heavy)], indirect=True
)


@pytest.fixture(params=["folder", "object store"])
def store(request, monkeypatch):
    location = "captions" if request.param == "folder" else f"memory://{uuid.uuid4().hex}"
    if request.param == "S3":
        location = f"{request.getfixturevalue('bucket')}/captions"
    monkeypatch.setenv("CAPTION_ASSETS_STORE", location)
    return Store()


@pytest.fixture
def photos():
    return write_folder(Path("photos"), range(3))


def caption_and_edit(endpoint, name="set"):
    captioned("photos", endpoint, name)
    cli("edit", name, "00001.jpg", EDIT)
    endpoint.reset()


def captions(name):
    return [row["captions"][0] for row in exported(name)]


WHOLE = ["A picture of number 0.", EDIT, "A picture of number 2."]


def files_in(location):
    system, root = fsspec.core.url_to_fs(str(location))
    # Some S3 servers list an empty folder as a file.
    found = set(system.find(root)) - {root}
    return {path.removeprefix(root): system.cat_file(path) for path in found}


def restore(location, files):
    system, root = fsspec.core.url_to_fs(location, auto_mkdir=True)
    if system.exists(root):
        system.rm(root, recursive=True)
    for path, data in files.items():
        system.pipe_file(root + path, data)


def cached_results():
    cache = Path(os.environ["CAPTION_ASSETS_CACHE"])
    return [*cache.rglob("reuse-*"), *cache.rglob("tallies-*")]


class Interrupted(BaseException):
    pass


@contextmanager
def interrupted_at(store, step):
    """Let `step` changes to the store happen, and refuse the rest. Yields a list that is empty
    if none was refused."""
    steps, refused, kind = itertools.count(), [], type(store.storage)

    def counting(real):
        def change(*arguments):
            if next(steps) >= step:
                refused.append(arguments)
                raise Interrupted
            return real(*arguments)

        return change

    def delete(storage, paths, real=counting(kind.delete)):  # noqa: B008
        for path in paths:
            real(storage, [path])

    changes = {name: counting(getattr(kind, name)) for name in ("write", "create", "delete_folder")}
    with (
        mock.patch.multiple(kind, delete=delete, **changes),
        mock.patch("os.rename", counting(os.rename)),
    ):
        try:
            yield refused
        except Interrupted:
            assert refused


def test_rm_says_what_it_will_remove_and_waits_for_yes(store, photos, endpoint):
    captioned(photos, endpoint, prompts=["An earlier prompt."])
    captioned(photos, endpoint, prompts=["Describe it."], options={"limit": 2})
    cli("edit", "set", "00001.jpg", EDIT)
    before = files_in(store.location)

    said = cli("rm", "set", code=1).out
    for words in ("  2 captions\n", "3 captions of 1 earlier recipe", "1 edit that", "--yes"):
        assert words in said
    assert files_in(store.location) == before


@ALSO_ON_S3
def test_rm_leaves_the_source_the_exports_and_other_datasets(store, photos, endpoint):
    caption_and_edit(endpoint)
    cli("export", "set", "--format", "txt", "--to", photos)
    cli("export", "set", "--to", "out/set.jsonl")
    theirs = files_in("photos"), files_in("out")
    assert cached_results()

    cli("rm", "set", "--yes")
    assert files_in(f"{store.location}/set") == {}
    assert not Path("captions/set").exists()
    assert not cached_results()
    assert (files_in("photos"), files_in("out")) == theirs
    assert "no dataset 'set'" in cli("rm", "set", "--yes", code=2).text
    assert not Path("dagster_home").exists()

    caption_and_edit(endpoint, "set")
    caption_and_edit(endpoint, "set2")
    cli("rm", "set", "--yes")
    assert captions("set2") == WHOLE


def test_a_new_dataset_under_a_removed_name_starts_clean(photos, endpoint):
    cli("run", photos, "--name", "set", "--endpoint", endpoint.url, "--prompt", "An old prompt.")
    cli("edit", "set", "00001.jpg", EDIT)
    own = dg.AssetKey(["set", "trained_model"])
    with open_home() as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization(own))

    cli("rm", "set", "--yes")
    assert not Path("captions/set").exists()
    assert last_check("files-00000", "complete") is None
    with open_home() as instance:
        assert instance.get_asset_keys() == [own]
        assert instance.get_dynamic_partitions("set:files-00000") == []

    cli("add", "./photos", "--name", "set", "--endpoint", endpoint.url)
    assert colours() == [None]
    assert status("set")["missing"] == 3
    assert checks_are_true()
    cli("run", "set")
    assert EDIT not in captions("set")
    assert endpoint.requests[-1].prompt != "An old prompt."


@ALSO_ON_S3
def test_rename_keeps_everything_and_costs_no_model_call(store, photos, endpoint):
    cli("run", photos, "--name", "set", "--endpoint", endpoint.url)
    cli("edit", "set", "00001.jpg", EDIT)
    cli("export", "set", "--format", "txt", "--to", photos)
    cli("export", "set", "--to", "out.jsonl")
    rows = exported("set")
    endpoint.reset()

    cli("rename", "set", "pets")
    assert store.names() == ["pets"]
    assert files_in(f"{store.location}/set") == {}
    assert colours("pets") == ["green"]
    assert checks_are_true("pets")
    assert last_check("files-00000", "complete") is None

    delete_caches()
    cli("run", "pets")
    assert endpoint.count == 0
    assert exported("pets") == rows
    cli("export", "pets", "--format", "txt", "--to", photos, "--prefix", "sks")
    cli("export", "pets", "--to", "out.jsonl", "--prefix", "sks")
    assert Path("photos/00001.txt").read_text().strip() == f"sks, {EDIT}"
    assert f"sks, {EDIT}" in Path("out.jsonl").read_text()

    cli("rename", "pets", "set")
    assert (captions("set"), colours()) == (WHOLE, ["green"])


def test_rename_refuses_a_name_that_is_taken_or_invalid(store, photos, endpoint):
    caption_and_edit(endpoint)
    caption_and_edit(endpoint, "taken")
    store.storage.write("notes/todo.txt", b"Buy milk.")
    before = files_in(store.location)
    for name, cause in {
        "taken": "already has",
        "set": "already has",
        "notes": "not empty",
        "../out": "cannot be",
        ".exports": "cannot be",
        "": "cannot be",
    }.items():
        assert cause in cli("rename", "set", name, code=2).text
    for name in ("..", ".", "", "notes", "set/results"):
        assert "no dataset" in cli("rm", name, "--yes", code=2).text
    assert files_in(store.location) == before


def test_a_named_exports_receipt_and_a_declarations_mark_are_ours(store, photos, endpoint):
    captioned("photos", endpoint, "set", exports={"table": {"to": os.path.abspath("a.jsonl")}})
    cli("export", "set")
    cli("rename", "set", "pets")
    assert store.dataset("pets").storage.files("receipts")
    mark_as_declared(store.dataset("pets"), "a project", None)
    assert "other files" not in cli("rm", "pets", "--yes").out
    assert files_in(f"{store.location}/set") == files_in(f"{store.location}/pets") == {}


def test_both_refuse_while_a_run_is_live(store, photos, endpoint):
    caption_and_edit(endpoint)
    with closing(Claims(store.dataset("set").storage, "a run")):
        for words in (("rm", "set", "--yes"), ("rename", "set", "pets")):
            assert "under way" in cli(*words, code=2).text

    cli("add", "set")
    plan_run("files-00000", dg.DagsterRunStatus.STARTING)
    for words in (("rm", "set", "--yes"), ("rename", "set", "pets")):
        assert "under way" in cli(*words, code=2).text
    assert captions("set") == WHOLE


@pytest.mark.parametrize("words", [("rm", "set", "--yes"), ("rename", "set", "pets")], ids=" ".join)
def test_an_interruption_at_any_step_is_mended_by_the_same_command(store, photos, endpoint, words):
    captioned(photos, endpoint, prompts=["An earlier prompt."], options={"limit": 1})
    captioned(photos, endpoint, prompts=["Describe it."])
    cli("edit", "set", "00001.jpg", EDIT)
    start, wanted = files_in(store.location), ["pets"] if "rename" in words else []

    def assert_whole():
        for name in store.names():
            assert captions(name) == WHOLE

    for step in itertools.count():
        restore(store.location, start)
        Path(".set-export.jsonl").unlink(missing_ok=True)
        with interrupted_at(store, step) as refused:
            cli(*words)
        if not refused:
            break
        assert store.names() or not wanted
        assert_whole()
        cli(*words)
        assert store.names() == wanted
        assert_whole()
        assert files_in(f"{store.location}/set") == files_in(f"{store.location}/.leaving") == {}
    assert step > 10


@pytest.fixture
def half_renamed(store, photos, endpoint):
    """The copy is whole, and the original is still there."""
    caption_and_edit(endpoint)
    stop = mock.patch("caption_assets.maintenance.renaming.rename_dataset", side_effect=Interrupted)
    with stop, pytest.raises(Interrupted):
        cli("rename", "set", "pets")
    assert store.names() == ["pets", "set"]


@pytest.mark.parametrize("store", ["object store"], indirect=True)
def test_an_edit_to_the_old_name_during_a_rename_is_kept(half_renamed):
    cli("edit", "set", "00002.jpg", "Written later.")
    cli("rename", "set", "pets")
    assert captions("pets")[1:] == [EDIT, "Written later."]


@pytest.mark.parametrize("store", ["object store"], indirect=True)
def test_edits_to_both_names_stop_the_rename_and_both_are_kept(half_renamed):
    for name in ("set", "pets"):
        cli("edit", name, "00002.jpg", f"For {name}.")
    assert "Both are whole" in cli("rename", "set", "pets", code=2).text
    assert [captions(name)[2] for name in ("set", "pets")] == ["For set.", "For pets."]
    cli("rm", "set", "--yes")
    assert captions("pets")[2] == "For pets."


@pytest.mark.parametrize("store", ["object store"], indirect=True)
def test_an_abandoned_rename_leaves_no_partial_copy(store, photos, endpoint):
    caption_and_edit(endpoint)
    with interrupted_at(store, 3):
        cli("rename", "set", "typo")
    assert files_in(f"{store.location}/typo")
    cli("rename", "set", "pets")
    assert files_in(f"{store.location}/typo") == {}
    assert captions("pets") == WHOLE


def test_a_users_files_in_the_datasets_folder_are_never_moved_or_removed(photos, endpoint):
    caption_and_edit(endpoint)
    Path("captions/set/notes.txt").write_text("Buy milk.")
    assert "notes.txt" in cli("rename", "set", "pets", code=2).text
    assert "notes.txt" in cli("rm", "set", "--yes").out
    assert files_in("captions/set") == {"/notes.txt": b"Buy milk."}


def test_a_source_among_the_datasets_own_files_is_never_removed(endpoint):
    write_folder(Path("photos/results"), range(2))
    cli("add", "./photos/results", "--name", "photos", "--store", ".", "--endpoint", endpoint.url)
    assert "lies among" in cli("rm", "photos", "--store", ".", "--yes", code=2).text

    shutil.move("photos/results", "pictures")
    cli("add", "./pictures", "--name", "photos", "--store", ".")
    cli("rm", "photos", "--store", ".", "--yes")
    assert len(files_in("pictures")) == 2


def test_a_damaged_dataset_can_be_removed(photos, endpoint):
    caption_and_edit(endpoint)
    max(Path("captions/set/manifests").glob("*.json")).write_bytes(b"{")
    assert "cannot be counted" in cli("rm", "set", "--yes").out
    assert not Path("captions/set").exists()
