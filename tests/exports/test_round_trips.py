"""Sidecars that we wrote into the source come back to us, renamed, copied or left behind."""

import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

from caption_assets.store.table import entries
from tests.support.cli import cli
from tests.support.datasets import added, asked, captioned, captioned_numbers, tally
from tests.support.pictures import painted, write_folder


def export(*words, name="set", to="photos", code=0):
    return cli("export", name, "--format", "txt", "--to", to, *words, code=code).text


def rename(old, new):
    for ending in (".jpg", ".txt"):
        Path("photos", old + ending).rename(Path("photos", new + ending))


def test_a_prompt_never_gets_our_own_caption_in_place_of_the_alt_text(endpoint):
    folder = write_folder(Path("photos"), range(2))
    (folder / "00001.txt").write_text("alt text")
    captioned(folder, endpoint, prompts=["Improve: {column:txt}"])
    export("--overwrite")
    export("--prefix", "ohwx")
    rename("00000", "a-0")
    rename("00001", "b-1")

    assert captioned_numbers(captioned(folder, endpoint)) == asked(endpoint) == [0, 1]
    captioned(folder, endpoint, prompts=["Shorten: {column:txt}"])
    assert sorted(r.prompt for r in endpoint.requests) == ["Shorten: ", "Shorten: alt text"]


def test_editing_a_sidecar_costs_only_the_prompts_that_read_it(endpoint):
    folder = write_folder(Path("photos"), range(5))
    for number in range(3):
        (folder / f"{number:05}.txt").write_text("old")
    captioned(folder, endpoint, prompts=["Plain.", "Improve: {column:txt}"])
    export()
    endpoint.reset()
    (folder / "00000.txt").write_text("new")
    (folder / "00001.txt").write_bytes("old\r\n".encode("utf-8-sig"))
    (folder / "00002.txt").unlink()
    (folder / "00003.txt").write_text("over ours")

    assert tally(added(folder, endpoint)).retryable == {"sidecar_changed": 2}
    assert captioned_numbers(captioned(folder, endpoint)) == list(range(5))
    assert sorted(r.prompt for r in endpoint.requests) == ["Improve: new", "Improve: over ours"]
    export("--overwrite")
    assert not tally(added(folder, endpoint)).missing


def caption_with_sidecar(text, endpoint, prompts=("Plain.", "Improve: {column:txt}")):
    """The first picture's captions, once its sidecar holds `text`."""
    next(Path("photos").glob("*.jpg")).with_suffix(".txt").write_text(text)
    (entry,) = entries(captioned("photos", endpoint, prompts=list(prompts)))
    assert entry.outputs == {"caption": entry.captions}
    return entry.captions


def answer_the_prompt(request):
    if "bad" in request.prompt:
        return "I can't help with that."
    return f"A picture that is {request.prompt.split()[-1].lower().strip('.')}."


@pytest.mark.parametrize("seed", range(4))
def test_a_sidecars_text_is_paid_for_once_however_often_it_comes_back(endpoint, seed):
    write_folder(Path("photos"), [0])
    endpoint.script, shown = answer_the_prompt, None
    changes = random.Random(seed).choices(["red", "blue", "green", "bad", "too bad"], k=8)
    for text in ["red", *changes, "red"]:
        shown = shown if "bad" in text else text
        expected = ["A picture that is plain.", f"A picture that is {shown}."]
        assert caption_with_sidecar(text, endpoint) == expected
    paid = Counter(r.prompt for r in endpoint.requests if "bad" not in r.prompt)
    assert set(paid.values()) == {1}


def test_redo_discards_the_captions_of_a_sidecars_earlier_texts_too(endpoint):
    write_folder(Path("photos"), [0])
    endpoint.script, prompts = answer_the_prompt, ["Improve: {column:txt}"]
    for text in ("red", "blue"):
        caption_with_sidecar(text, endpoint, prompts)
    cli("redo", "set", "--key", "00000.jpg")
    endpoint.reset()
    for text in ("blue", "red", "blue", "red"):
        assert caption_with_sidecar(text, endpoint, prompts) == [f"A picture that is {text}."]
    assert "Improve: red" in [r.prompt for r in endpoint.requests] and endpoint.count <= 2


def test_only_a_persons_sidecar_skips_a_row_and_only_while_it_is_there(endpoint):
    folder = write_folder(Path("photos"), range(3))
    (folder / "00001.txt").write_text("by hand")
    captioned(folder, endpoint, where="txt IS NULL")
    export()
    shutil.copytree(folder, "copy", copy_function=shutil.copy)
    assert captioned_numbers(captioned("copy", endpoint)) == asked(endpoint) == [0, 2]

    Path("copy/00001.txt").unlink()
    assert tally(added("copy", endpoint)).missing == 1


def test_a_renamed_sidecar_is_still_ours_but_one_copied_to_another_picture_is_not(endpoint):
    captioned(write_folder(Path("photos"), range(2)), endpoint)
    export()
    rename("00000", "z")
    shutil.copy("photos/z.txt", "photos/00001.txt")
    endpoint.script = lambda request: f"Something else about {request.numbers[0]}."
    captioned("photos", endpoint, prompts=["Again."])

    assert "1 edit" in cli("edit", "set", "--from-sidecars", "photos").text
    export()
    assert Path("photos/z.txt").read_text() == "Something else about 0."
    assert Path("photos/00001.txt").read_text() == "A picture of number 0."


def test_our_caption_does_not_stay_beside_a_different_picture(endpoint):
    folder = write_folder(Path("photos"), range(4))
    captioned(folder, endpoint)
    export()
    (folder / "00000.jpg").write_bytes(painted(50))
    endpoint.script = lambda r: "I can't help with that." if r.numbers[0] in (50, 3) else None
    captioned(folder, endpoint, prompts=["Again."])
    (folder / "00001.jpg").write_bytes(painted(51))

    said = export()
    assert "an earlier picture of that name" in said and "`caption-assets run set`" in said
    assert sorted(path.stem for path in folder.glob("*.txt")) == ["00002", "00003"]


def test_one_datasets_pictures_do_not_silently_replace_anothers(endpoint):
    for name, number in (("one", 1), ("two", 2)):
        Path(name).mkdir()
        Path(name, "0001.jpg").write_bytes(painted(number))
        captioned(name, endpoint, name)
    export("--pictures", name="one", to="train")

    assert "dataset 'one'" in export("--pictures", name="two", to="train", code=2)
    assert Path("train/0001.txt").read_text() == "A picture of number 1."
    export("--pictures", "--overwrite", name="two", to="train")
    assert Path("train/0001.jpg").read_bytes() == painted(2)
