import os
import shutil
import sys
from pathlib import Path

import pytest

from caption_assets.exports import naming
from caption_assets.exports.draft import StagedFiles
from caption_assets.exports.sidecars import changed_by_hand
from tests.exports.helpers import edit, export, files_in, folder_of, says, table_of, texts_in
from tests.support.datasets import captioned
from tests.support.pictures import number_in, painted


def changes(snapshot, folder, **options):
    return {entry.record.key: text for entry, text in changed_by_hand(snapshot, folder, **options)}


def test_a_sidecar_is_one_line_of_utf8_and_never_empty(endpoint):
    snapshot = captioned(folder_of("a.jpg", "deep/b.v2.jpg", "c.jpg"), endpoint)
    edit(snapshot, 0, "\ufeffUn café.\r\n\r\nDeux\u2028chats.")
    edit(snapshot, 1, " \n")
    assert "empty_caption (1): c.jpg" in export("txt", "out", "--extension", "caption").err
    assert files_in("out") == {
        "a.caption": "Un café. Deux chats.".encode(),
        "deep/b.v2.caption": says(1).encode(),
    }


def test_a_persons_file_is_kept_and_ours_is_updated(endpoint):
    photos = folder_of("a.jpg", "b.jpg", "c.jpg", "d.jpg")
    (photos / "a.txt").write_text("Mine from the start.")
    (photos / "d.txt").touch()
    captioned(photos, endpoint)
    export("txt", photos)
    (photos / "b.txt").write_text("Mine later.")
    shutil.rmtree(os.environ["CAPTION_ASSETS_CACHE"])

    assert "--overwrite replaces it (2): a.txt, b.txt" in export("txt", photos, "--prefix=k").err
    assert texts_in(photos) == {
        "a.txt": "Mine from the start.",
        "b.txt": "Mine later.",
        "c.txt": f"k, {says(2)}",
        "d.txt": f"k, {says(3)}",
    }
    assert len(list(photos.iterdir())) == 8
    assert not export("txt", photos, "--overwrite").err
    assert sorted(texts_in(photos).values()) == [says(number) for number in range(4)]


def test_a_sidecar_that_a_person_saves_during_the_export_is_kept(endpoint, monkeypatch):
    photos = folder_of("a.jpg")
    captioned(photos, endpoint)
    export("txt", photos)
    publish = StagedFiles.publish

    def after_a_save(self, **options):
        (photos / "a.txt").write_text("Mine, just now.")
        return publish(self, **options)

    monkeypatch.setattr(StagedFiles, "publish", after_a_save)
    assert "a.txt" in export("txt", photos, "--prefix=k").err
    assert texts_in(photos) == {"a.txt": "Mine, just now."}


def test_sidecars_are_still_ours_after_their_folder_moves(endpoint):
    captioned(folder_of("a.jpg"), endpoint)
    export("txt", "out")
    Path("out").rename("moved")
    export("txt", "moved", "--prefix", "k")
    assert texts_in("moved") == {"a.txt": f"k, {says(0)}"}


def test_sidecars_in_the_source_cost_no_model_call(endpoint):
    photos = folder_of("a.jpg", "a.png", "b.jpg")
    before = captioned(photos, endpoint, prompts=["Describe it. Notes: {column:txt}"])
    export("txt", photos, "--pictures")
    export("txt", photos, "--extension", "tags")
    endpoint.reset()
    assert captioned(photos, endpoint).manifest == before.manifest
    assert not endpoint.requests


def test_two_pictures_that_want_one_sidecar_each_get_their_own(endpoint):
    captioned(folder_of("a.jpg"), endpoint)
    export("txt", "photos")
    captioned(folder_of("a.jpg", "a.png"), endpoint)
    assert "a.jpg as a.jpg, a.png as a.png" in export("txt", "photos").err
    assert texts_in("photos") == {"a.jpg.txt": says(0), "a.png.txt": says(1)}


@pytest.mark.parametrize("ignores_case", [False, True])
def test_names_that_differ_in_case(endpoint, monkeypatch, ignores_case):
    if naming.ignores_case(Path.cwd()) and not ignores_case:
        pytest.skip("this disk ignores case")
    monkeypatch.setattr(naming, "ignores_case", lambda _: ignores_case)
    captioned(table_of(["Cat.jpg", "cat.png", "Dog.jpg", "dog.jpg"]), endpoint)
    said = export("txt", "out")
    found = texts_in("out")
    assert sorted(found.values()) == [says(number) for number in range(4)]
    assert len({name.lower() for name in found}) == (4 if ignores_case else 2)
    assert ("want the same name" in said.err) == ignores_case


@pytest.mark.parametrize("flags", [[], ["--pictures"]])
def test_no_key_leaves_the_target_or_loses_its_caption(tmp_path, endpoint, flags):
    keys = ["../x", str(tmp_path / "y"), "a/../../z", "..\\w", "..", "n\0l", "é" * 300, "k", "k"]
    table_of(keys, "data/1.parquet")
    table_of(["k", "v1.2", "v1.3", "con", "a:b?"], "data/2.parquet", first=len(keys))
    captioned("data", endpoint)
    export("txt", "deep/out", *flags)
    found = texts_in("deep/out")
    assert set(found.values()) == {says(number) for number in range(14)}
    assert len(texts_in(tmp_path)) == 14
    assert {"v1.2.txt", "v1.3.txt"} <= found.keys()
    for name, text in found.items() if flags else ():
        assert says(number_in(Path("deep/out", name[:-4] + ".jpg").read_bytes())) == text


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' names are always text")
def test_a_name_that_is_not_utf8_gets_a_sidecar_of_the_same_bytes(endpoint):
    photos = folder_of("back\\slash.jpg")
    (photos / os.fsdecode(b"caf\xe9.jpg")).write_bytes(painted(1))
    captioned(photos, endpoint)
    export("txt", photos)
    export("txt", photos, "--prefix", "k")
    assert texts_in(photos) == {
        "back\\slash.txt": f"k, {says(0)}",
        os.fsdecode(b"caf\xe9.txt"): f"k, {says(1)}",
    }


def test_changes_by_hand_are_found_without_their_trigger_words(endpoint):
    photos = folder_of(*(f"{name}.jpg" for name in "abcdef"))
    (photos / "a.txt").write_text("Never ours.")
    snapshot = captioned(photos, endpoint)
    export("txt", photos, "--prefix", "ohwx", "--suffix", "zxc", "--max-words", 5)
    (photos / "b.txt").write_bytes("ohwx,\xa0A café. zxc\r\n".encode("utf-8-sig"))
    (photos / "c.txt").write_text(says(2) + "\n")
    (photos / "d.txt").write_bytes("A café.".encode("cp1252"))
    (photos / "e.txt").write_text("")
    told = []
    assert changes(snapshot, photos, notify=told.append) == {
        "a.jpg": "Never ours.",
        "b.jpg": "A café.",
    }
    assert ["not UTF-8" in told[0], "no caption" in told[1]] == [True, True]

    edit(snapshot, 1, "A café.")
    assert "b.jpg" not in changes(snapshot, photos)
    export("txt", photos, "--prefix", "sks")
    assert (photos / "b.txt").read_text("utf-8") == "sks, A café."
    assert (photos / "c.txt").read_text() == f"sks, {says(2)}"
    assert (photos / "e.txt").read_text() == ""
