"""A person's captions as the trigger word changes, and their files as they compete with edits."""

import os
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
    assert "replace set ohwx NEW --key '*'` changes it (1): 00000.jpg" in export("--prefix", "sks")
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
