"""A person's captions as the trigger word changes, and their files as they compete with edits."""

import os
import shutil
import time
from pathlib import Path

import pytest

from tests.support.cli import cli
from tests.support.datasets import captioned
from tests.support.pictures import write_folder

SIDECAR = Path("photos/00000.txt")


@pytest.fixture(autouse=True)
def _dataset(endpoint):
    captioned(write_folder(Path("photos"), range(2)), endpoint)


def export(*words):
    return cli("export", "set", "--format", "txt", "--to", "photos", *words).text


def take_in():
    return cli("edit", "set", "--from-sidecars", "photos").text


@pytest.mark.parametrize(
    ("written", "first", "second"),
    [
        ("ohwx, sitting", "ohwx, sitting", "sks, sitting"),
        ("ohwx is sitting", "ohwx is sitting", "sks is sitting"),
        ("1girl, ohwx, smile", "ohwx, 1girl, smile", "sks, 1girl, smile"),
        ("ohwx-like, 1,000 ants", "ohwx, ohwx-like, 1,000 ants", "sks, ohwx-like, 1,000 ants"),
        ("ohwx", "ohwx", "sks"),
    ],
)
def test_a_new_trigger_word_replaces_the_old_in_a_persons_caption(written, first, second):
    SIDECAR.write_text(written)
    take_in()
    for prefix, expected in (("ohwx", first), ("sks", second), ("ohwx", first)):
        assert "earlier trigger word" not in export("--prefix", prefix)
        assert SIDECAR.read_text() == expected
        assert "Took in 0 edits" in take_in()


def test_a_trigger_word_that_extends_the_old_one_is_not_doubled():
    cli("edit", "set", "00000.jpg", "ohwx person is sitting")
    for prefix in ("ohwx", "ohwx person", "ohwx"):
        assert "earlier trigger word" not in export("--prefix", prefix)
    assert SIDECAR.read_text() == "ohwx is sitting"


def test_a_list_of_tags_does_not_become_a_sentences_subject():
    cli("edit", "set", "00000.jpg", "ohwx is sitting")
    export("--prefix", "ohwx")
    assert "earlier trigger word" in export("--prefix", "sks, masterpiece")
    assert SIDECAR.read_text() == "sks, masterpiece, ohwx is sitting"


def test_an_old_trigger_word_inside_a_sentence_is_reported_until_it_is_replaced():
    cli("edit", "set", "00000.jpg", "a photo of ohwx laughing")
    export("--prefix", "ohwx")
    assert "replace set ohwx NEW --key" in export("--prefix", "sks, masterpiece")
    assert "replace set ohwx sks --key '*'` changes it (1): 00000.jpg" in export("--prefix", "sks")
    assert SIDECAR.read_text() == "sks, a photo of ohwx laughing"

    cli("replace", "set", "ohwx", "sks", "--key", "*")
    assert "earlier trigger word" not in export("--prefix", "sks")
    assert SIDECAR.read_text() == "sks, a photo of sks laughing"


@pytest.mark.parametrize("shape", [(), ("--template", "photo: {column:caption}")])
def test_the_later_of_a_changed_sidecar_and_an_edit_stands(shape):
    export(*shape)
    exported = SIDECAR.read_text()
    SIDECAR.write_text(exported.replace("A picture of number 0.", "From the file."))
    os.utime(SIDECAR, (time.time() - 60,) * 2)
    cli("edit", "set", "00000.jpg", "From the command.")

    said = take_in()
    assert "the row has a newer edit" in said and "Took in 0 edits" in said
    export(*shape)
    assert "From the file." in SIDECAR.read_text()

    SIDECAR.touch()
    assert "Took in 1 edit" in take_in()


def test_a_corrected_sidecar_that_a_rename_left_behind_is_named(endpoint):
    export()
    SIDECAR.write_text("My words.")
    Path("photos/notes.txt").write_text("No sidecar.")
    for number, name in enumerate("ab"):
        Path(f"photos/0000{number}.jpg").rename(f"photos/{name}.jpg")
    captioned("photos", endpoint)

    (line,) = [line for line in take_in().splitlines() if "Passed over" in line]
    assert "00000.txt: you have changed it, but no picture has its name" in line
    SIDECAR.rename("photos/a.txt")
    said = take_in()
    assert "Took in 1 edit" in said and "Passed over" not in said


def test_a_sidecar_that_was_taken_in_before_a_rename_is_not_named(endpoint):
    export("--prefix", "ohwx")
    SIDECAR.write_text("ohwx, My words.")
    take_in()
    Path("photos/00000.jpg").rename("photos/a.jpg")
    captioned("photos", endpoint)
    assert "Passed over" not in take_in()


@pytest.mark.parametrize("taken_in_first", [True, False])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("alice, bob, hugging", "alice, bob, hugging"),
        ("bob, hugging", "alice, bob, hugging"),
        ("bob hands her a cup.", "alice, bob hands her a cup."),
    ],
)
def test_another_rows_trigger_word_is_a_plain_word(written, expected, taken_in_first):
    SIDECAR.write_text(written)
    if taken_in_first:
        take_in()
    export("--prefix", "bob", "--where", "key = '00001.jpg'")
    take_in()
    assert "trigger word" not in export("--prefix", "alice", "--where", "key = '00000.jpg'")
    assert SIDECAR.read_text() == expected


def test_a_filtered_exports_trigger_word_is_replaced_in_its_own_rows():
    cli("edit", "set", "00000.jpg", "ohwx is sitting")
    export("--prefix", "ohwx", "--where", "edited")
    said = export("--prefix", "sks", "--where", "edited")
    assert "in place of 'ohwx' in your caption (1): 00000.jpg" in said
    assert SIDECAR.read_text() == "sks is sitting"


def test_a_caption_with_both_words_keeps_both():
    export("--prefix", "bob")
    cli("edit", "set", "00000.jpg", "bob hands alice a cup.")
    assert "earlier trigger word" in export("--prefix", "alice")
    assert SIDECAR.read_text() == "alice, bob hands alice a cup."


def test_another_folders_trigger_word_changes_no_sentence():
    cli("export", "set", "--format", "txt", "--to", "scratch", "--prefix", "woman")
    cli("edit", "set", "00000.jpg", "woman in a red coat, street")
    assert "earlier trigger word" in export("--prefix", "ohwx")
    assert SIDECAR.read_text() == "ohwx, woman in a red coat, street"


def copy_without_times():
    """As `cp -r` or git would leave the project, a minute from now."""
    for path in [*Path("captions").rglob("*.json"), SIDECAR]:
        os.utime(path, (time.time() + 60,) * 2)


def test_in_a_copy_a_sidecar_does_not_replace_an_edit_that_it_never_had():
    export()
    SIDECAR.write_text("From the file.")
    cli("edit", "set", "00000.jpg", "From the command.")
    copy_without_times()
    for _ in range(2):
        said = take_in()
        assert "a copy has lost the order" in said and "Took in 0 edits" in said
        export()

    SIDECAR.unlink()
    export()
    assert SIDECAR.read_text() == "From the command."
    SIDECAR.write_text("From the file, later.")
    copy_without_times()
    said = take_in()
    assert "Took in 1 edit" in said and "newer than the row's edit" not in said


def test_a_copy_made_straight_after_an_edit_keeps_the_edit(monkeypatch, tmp_path_factory):
    export()
    SIDECAR.write_text("From the file.")
    cli("edit", "set", "00000.jpg", "From the command.")
    copy = tmp_path_factory.mktemp("copy")
    for folder in ("captions", "photos"):
        shutil.copytree(folder, copy / folder, copy_function=shutil.copy)
    monkeypatch.chdir(copy)
    said = take_in()
    assert "a copy has lost the order" in said and "Took in 0 edits" in said


def test_a_sidecar_still_replaces_an_earlier_edit_after_a_prune(endpoint):
    export()
    cli("edit", "set", "00000.jpg", "From the command.")
    captioned(write_folder(Path("photos"), range(3)), endpoint)
    cli("prune", "set", "--yes")
    SIDECAR.write_text("From the file.")
    assert "Took in 1 edit" in take_in()


def test_an_older_sidecar_does_not_take_a_tag_off():
    export()
    SIDECAR.write_text("From the file")
    os.utime(SIDECAR, (time.time() - 60,) * 2)
    cli("tag", "set", "outdoors", "--key", "*")
    assert "the row has a newer edit" in take_in()

    cli("undo", "set")
    assert "Took in 1 edit" in take_in()
    cli("tag", "set", "outdoors", "--key", "*")
    export()
    assert SIDECAR.read_text() == "From the file, outdoors"


def test_a_sidecar_that_replaces_an_edit_which_it_never_had_is_named():
    export()
    cli("tag", "set", "outdoors", "--key", "*")
    SIDECAR.write_text("From the file")
    said = take_in()
    assert "00000.jpg is newer than the row's edit" in said and "Took in 1 edit" in said
    assert "00001" not in said


@pytest.mark.parametrize("shape", [(), ("--template", "photo: {column:caption}")])
def test_a_sidecar_that_is_put_back_is_named(shape):
    export(*shape)
    exported = SIDECAR.read_text()
    SIDECAR.write_text(exported.replace("number 0", "a mistake"))
    take_in()
    SIDECAR.write_text(exported)
    os.utime(SIDECAR, (time.time() + 1,) * 2)
    assert "To give that edit up: caption-assets edit set 00000.jpg --withdraw" in take_in()

    cli("edit", "set", "00000.jpg", "--withdraw")
    assert "Passed over" not in take_in()
    export(*shape)
    assert SIDECAR.read_text() == exported


def test_a_word_can_be_changed_changed_back_and_changed_again():
    for old, new in [("picture", "photo"), ("photo", "picture")] * 2:
        assert "in 2 rows" in cli("replace", "set", old, new).text
        export()
        assert SIDECAR.read_text() == f"A {new} of number 0."
    cli("replace", "set", "picture", "photo")
    cli("undo", "set")
    export()
    assert SIDECAR.read_text() == "A picture of number 0."
