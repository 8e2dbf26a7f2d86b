"""A person's words outlast changes to the picture, and never land on another picture."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from PIL import Image

from tests.support.cli import cli, exported, status
from tests.support.datasets import delete_caches
from tests.support.scenes import cropped, opened, rated, saved, scene

MINE = "My own words."


@pytest.fixture
def photos(endpoint):
    Path("photos").mkdir()
    for number, name in enumerate("abc"):
        Path(f"photos/{name}.jpg").write_bytes(scene(number))
    cli("run", "./photos", "--name", "set", "--endpoint", endpoint.url)
    cli("edit", "set", "a.jpg", MINE)
    return Path("photos")


def edited():
    return {row["key"]: (row["captions"], row["flags"]) for row in exported("set") if row["edited"]}


@pytest.mark.parametrize(
    "change",
    [
        cropped,
        rated,
        lambda data: saved(opened(cropped(data, 0.6)).resize((240, 160))),
        lambda data: saved(opened(data).transpose(Image.Transpose.ROTATE_90)),
    ],
    ids=["cropped", "rated", "zoomed", "turned"],
)
def test_an_edit_stays_with_a_new_version_of_its_picture(photos, change):
    cli("export", "set", "--format", "txt", "--to", photos)
    (photos / "a.jpg").write_bytes(change(scene(0)))
    assert "review_edit" in cli("run", "set").out
    cli("export", "set", "--format", "txt", "--to", photos)

    assert (photos / "a.txt").read_text() == MINE
    assert edited() == {"a.jpg": ([MINE], ["review_edit"])}
    assert cli("edit", "set", "--lost").out == ""


def test_it_follows_a_rename_a_conversion_and_a_second_crop_until_it_is_reviewed(photos):
    (photos / "a.jpg").rename(photos / "z.jpg")
    cli("run", "set")
    (photos / "z.jpg").unlink()
    (photos / "z.png").write_bytes(saved(opened(cropped(scene(0))), "PNG"))
    cli("run", "set")
    (photos / "z.png").write_bytes(cropped(cropped(scene(0))))
    delete_caches()
    cli("run", "set", "--prompt", "Another prompt.")
    assert edited() == {"z.png": ([MINE], ["review_edit"])}

    cli("edit", "set", "z.png", MINE)
    assert (edited(), status("set")["flags"]) == ({"z.png": ([MINE], [])}, {})


def test_a_carried_edit_that_is_withdrawn_stays_withdrawn(photos):
    (photos / "a.jpg").write_bytes(cropped(scene(0)))
    cli("run", "set")
    assert list(edited()) == ["a.jpg"]
    cli("edit", "set", "a.jpg", "--withdraw")
    cli("run", "set", "--prompt", "Another prompt.")
    assert (edited(), status("set")["flags"]) == ({}, {})


def test_another_picture_under_the_name_does_not_get_it_and_it_can_be_listed(photos):
    (photos / "a.jpg").write_bytes(scene(9))
    cli("run", "set")
    assert edited() == {}
    assert "`caption-assets edit set --lost`" in cli("export", "set", "--to", "a.jsonl").text
    assert cli("edit", "set", "--lost").out == f"a.jpg: {MINE}\n"

    (photos / "back.jpg").write_bytes(scene(0))
    cli("run", "set")
    assert edited() == {"back.jpg": ([MINE], [])}
    assert cli("edit", "set", "--lost").out == ""


def test_a_look_alike_that_is_renumbered_into_its_place_does_not_get_it(photos):
    (photos / "d.jpg").write_bytes(cropped(scene(0), 0.95))
    cli("run", "set")
    (photos / "a.jpg").rename(photos / "e.jpg")
    (photos / "d.jpg").rename(photos / "a.jpg")
    cli("run", "set")
    cli("run", "set", "--prompt", "Another prompt.")
    assert edited() == {"e.jpg": ([MINE], [])}
    assert cli("edit", "set", "--lost").out == ""


def test_an_edit_that_was_stored_with_only_a_hash_survives_a_crop(photos):
    file = Path("captions/set/edits/000001.json")
    stored = json.loads(file.read_bytes())
    shutil.rmtree(file.parent)
    file.parent.mkdir()
    file.write_text(json.dumps({key: stored[key] for key in ("time", "captions")}))

    (photos / "a.jpg").write_bytes(cropped(scene(0)))
    cli("run", "set")
    assert edited() == {"a.jpg": ([MINE], ["review_edit"])}


@pytest.mark.parametrize(
    "words", [("add", "set", "--prompt", "New."), ("redo", "set", "--key", "*", "--no-run")]
)
def test_an_edit_is_exported_while_its_row_is_missing(photos, words):
    cli(*words)
    said = cli("export", "set", "--to", "a.jsonl").text
    assert "3 of 3 rows are missing, and 2 of them absent" in said
    assert "2 absent row(s) have a caption from" in said
    assert [row["captions"] for row in exported("set")] == [[MINE]]
    assert len(exported("set", "--use-earlier")) == 3
    assert "edit hides 1 new caption" in cli("run", "set").out


def test_an_edit_does_not_pass_for_proof_of_a_new_recipe(photos, endpoint):
    endpoint.script = lambda _: "I can't help with that."
    cli("run", "set", "--prompt", "A bad one.", code=1)
    assert len(exported("set")) == 3


def test_under_a_json_schema_an_edit_must_fit_it(photos, endpoint):
    schema = {"type": "object", "required": ["subject"]}
    Path("recipe.yaml").write_text(json.dumps({"json_schema": schema}))
    endpoint.script = lambda _: '{"subject": "a cat"}'
    cli("run", "set", "--config", "recipe.yaml")

    assert "must be JSON" in cli("edit", "set", "b.jpg", "A dog.", code=2).text
    assert "'subject' is a required" in cli("edit", "set", "b.jpg", '{"a": 1}', code=2).text
    cli("edit", "set", "b.jpg", '{\n  "subject":"a dog"\n}')
    assert edited()["b.jpg"] == (['{"subject": "a dog"}'], [])


def test_undoing_a_re_save_keeps_the_newer_words(photos):
    (photos / "a.jpg").write_bytes(rated(scene(0)))
    cli("run", "set")
    cli("edit", "set", "a.jpg", "Better words.")
    (photos / "a.jpg").write_bytes(scene(0))
    cli("run", "set")
    assert edited() == {"a.jpg": (["Better words."], ["review_edit"])}
    assert cli("edit", "set", "--lost").out == ""


def test_a_sidecar_that_was_taken_in_does_not_undo_a_later_edit(photos):
    (photos / "b.txt").write_text("First.")
    cli("edit", "set", "--from-sidecars", photos)
    cli("edit", "set", "b.jpg", "Better.")
    for seconds in (-60, 60):
        os.utime(photos / "b.txt", (time.time() + seconds,) * 2)
        (said,) = cli("edit", "set", "--from-sidecars", photos).err.splitlines()
        assert "since replaced" in said
    cli("export", "set", "--format", "txt", "--to", photos)
    assert (edited()["b.jpg"][0], (photos / "b.txt").read_text()) == (["Better."], "Better.")


def test_the_sidecars_of_two_copies_do_not_replace_each_other(photos):
    (photos / "copy.jpg").write_bytes(scene(1))
    cli("run", "set")
    for name in ("b", "copy"):
        (photos / f"{name}.txt").write_text(f"Words of {name}.")
    for _ in range(2):
        assert "same picture as b.jpg" in cli("edit", "set", "--from-sidecars", photos).err
        cli("export", "set", "--format", "txt", "--to", photos)
    texts = [(photos / f"{name}.txt").read_text() for name in ("b", "copy")]
    assert texts == ["Words of b.", "Words of copy."]


def test_a_reused_caption_is_not_called_new(photos):
    (photos / "a.jpg").rename(photos / "z.jpg")
    said = cli("run", "set").text + cli("export", "set", "--to", "a.jsonl").text
    assert "hides" not in said


def test_verify_names_a_damaged_edit(photos):
    Path("captions/set/edits/000001.json").write_text("{")
    assert "000001.json is damaged" in cli("verify", "set", code=1).text


def test_an_edits_sidecar_stays_beside_a_crop_that_no_run_has_seen(photos):
    cli("export", "set", "--format", "txt", "--to", photos)
    for number, name in enumerate("ab"):
        (photos / f"{name}.jpg").write_bytes(cropped(scene(number)))
    cli("export", "set", "--format", "txt", "--to", photos)
    assert ((photos / "a.txt").read_text(), (photos / "b.txt").exists()) == (MINE, False)
