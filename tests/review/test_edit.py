import tarfile
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from caption_assets.intake.configure import Request, configure
from caption_assets.intake.sync import sync
from caption_assets.store.datasets import Store
from tests.review.replies import captions, refusing
from tests.support.cli import cli, exported
from tests.support.datasets import added, caption_missing, captioned, tally
from tests.support.pictures import painted, write_folder


@pytest.fixture
def photos(tmp_path):
    return write_folder(tmp_path / "photos", range(4))


def test_an_edit_follows_its_picture_until_it_is_withdrawn(photos, endpoint):
    captioned(photos, endpoint)
    cli("edit", "set", "00001.jpg", " A heron. ")
    (photos / "00001.jpg").rename(photos / "heron.jpg")
    snapshot = captioned(photos, endpoint, prompts=["Another prompt."])
    rows = {row["key"]: (row["captions"], row["edited"]) for row in exported("set")}
    assert rows["heron.jpg"] == (["A heron."], True)
    assert rows["00002.jpg"] == (["A picture of number 2."], False)

    cli("edit", "set", "heron.jpg", "--withdraw")
    assert captions(snapshot)["heron.jpg"] == ["A picture of number 1."]


def test_a_row_is_found_by_job_id_path_or_either_spelling_of_an_accent(photos, endpoint):
    apart = unicodedata.normalize("NFD", "café [1].jpg")
    (photos / apart).write_bytes(painted(9))
    snapshot = captioned(photos, endpoint)
    cli("edit", "set", exported("set")[0]["job_id"], "By id.")
    cli("edit", "set", "./photos/00002.jpg", "By path.")
    cli("edit", "set", "café [1].jpg", "By accent.")
    found = captions(snapshot)
    assert [found[key] for key in ("00000.jpg", "00002.jpg", apart)] == [
        ["By id."],
        ["By path."],
        ["By accent."],
    ]


def test_an_edit_captions_a_refused_row_and_its_twins_under_every_recipe(photos, endpoint):
    (photos / "twin.jpg").write_bytes(painted(1))
    endpoint.script = refusing(1)
    first = captioned(photos, endpoint, prompts=["One."], chunk_size=2)
    assert tally(first).reasons == {"refusal": 2}

    cli("edit", "set", "00001.jpg", "A heron.")
    assert (tally(first).captioned, tally(first).flags) == (5, {"by_hand": 2, "blank_picture": 1})
    second = captioned(photos, endpoint, prompts=["Two."])
    assert (tally(second).captioned, tally(second).failed) == (5, 0)
    assert [row["captions"] for row in exported("set") if row["edited"]] == [["A heron."]] * 2
    said = cli("run", "set", "--prompt", "Three.").text
    assert "Captioned 5 rows" in said and "and 2 by your edit alone" in said

    assert "missing again" in cli("edit", "set", "twin.jpg", "--withdraw").out
    assert [(tally(each).captioned, tally(each).missing) for each in (first, second)] == [
        (3, 2)
    ] * 2
    endpoint.reset()
    caption_missing(second)
    assert (tally(second).reasons, endpoint.count) == ({"refusal": 2}, 0)


def test_a_row_of_two_pictures_takes_an_edit(tmp_path, endpoint):
    pairs = pa.table({"a": [painted(1), painted(1)], "b": [painted(2), painted(3)]})
    pq.write_table(pairs, tmp_path / "pairs.parquet")
    endpoint.script = lambda request: "" if request.numbers == [1, 3] else None
    columns = {"source": {"image_columns": ["a", "b"]}, "engine": {"endpoints": [endpoint.url]}}
    snapshot = sync(
        *configure(Store(), Request("pairs.parquet", "set", flags=columns), print), print
    )
    caption_missing(snapshot)
    cli("edit", "set", list(captions(snapshot))[1], "Before and after.")
    expected = [["A picture of number 1 and 2."], ["Before and after."]]
    assert list(captions(snapshot).values()) == expected


def test_sidecars_that_a_person_changed_become_edits(photos, endpoint):
    endpoint.script = refusing(3)
    snapshot = captioned(photos, endpoint)
    cli("export", "set", "--format", "txt", "--to", "out")
    Path("out/00001.txt").write_bytes("\ufeffA heron by the café.\r\n".encode())
    Path("out/00003.txt").write_text("What the model would not say.", encoding="utf-8")
    assert "2 edits" in cli("edit", "set", "--from-sidecars", "out").out
    assert list(captions(snapshot).values()) == [
        ["A picture of number 0."],
        ["A heron by the café."],
        ["A picture of number 2."],
        ["What the model would not say."],
    ]
    assert "0 edits" in cli("edit", "set", "--from-sidecars", "out").out


def test_mistakes_are_explained_and_change_nothing(photos, endpoint):
    (photos / "broken.jpg").write_bytes(painted(7)[:300])
    added(photos, endpoint)
    assert "Caption it first" in cli("edit", "set", "00001.jpg", "A.", code=2).text
    snapshot = captioned(photos, endpoint)
    for words, said in [
        (["00001.jpeg", "A."], "Did you mean '00001.jpg'"),
        (["*.jpg", "A."], "No row"),
        (["00001.jpg", " "], "is empty"),
        (["00001.jpg", "caf\udce9"], "not valid text"),
        (["00001.jpg", "a" * 100_001], "characters long"),
        (["broken.jpg", "A."], "no usable picture (damaged_picture)"),
        (["00001.jpg", "--withdraw"], "no edit to withdraw"),
        (["00001.jpg"], "Give a row and its caption"),
        (["00001.jpg", "A.", "--withdraw"], "Give a row and its caption"),
        (["--from-sidecars", "nowhere"], "not a folder"),
    ]:
        assert said in cli("edit", "set", *words, code=2).text
    assert not snapshot.dataset.storage.files("edits")


def test_a_key_that_two_pictures_share_needs_a_job_id(tmp_path, endpoint):
    for number in (1, 2):
        (tmp_path / "same.jpg").write_bytes(painted(number))
        (tmp_path / "tars").mkdir(exist_ok=True)
        with tarfile.open(tmp_path / f"tars/{number}.tar", "w") as archive:
            archive.add("same.jpg")
    captioned(tmp_path / "tars", endpoint)
    said = cli("edit", "set", "same", "A.", code=2).text
    assert all(row["job_id"] in said for row in exported("set"))
