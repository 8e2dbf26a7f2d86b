"""Templates, several captions a picture, and tables with the user's own columns."""

import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.exports.helpers import export, folder_of, read_json, read_lines, says, texts_in
from tests.support.cli import cli, exported
from tests.support.pictures import painted

TEMPLATE = ("--template", "{column:subject}: {column:caption} ({column:key})")


@pytest.fixture
def run(endpoint):
    return lambda source, *words: cli(
        "run", source, "--name", "set", "--endpoint", endpoint.url, *words
    )


@pytest.fixture
def two_captions(run, endpoint):
    endpoint.script = lambda request: f"{request.prompt[:-1]} view of number {request.numbers[0]}."
    run(folder_of("a.jpg", "sub/b.jpg"), "--prompt", "Near.", "--prompt", "Far.")


def take_in():
    return cli("edit", "set", "--from-sidecars", "photos")


def test_templated_and_replaced_sidecars_are_ours(run):
    run(folder_of("3_rex/a.jpg"))
    export("txt", "photos", *TEMPLATE)
    cli("replace", "set", "picture", "photo")
    assert "Took in 0" in take_in().out
    export("txt", "photos", *TEMPLATE)
    assert texts_in("photos") == {"3_rex/a.txt": "rex: A photo of number 0. (3_rex/a.jpg)"}
    cli("replace", "set", "picture", "--withdraw")
    assert "Took in 0" in take_in().out
    export("txt", "photos")
    assert texts_in("photos") == {"3_rex/a.txt": says(0)}


def test_a_corrected_sidecar_gives_its_caption_without_the_template(run):
    run(folder_of("a.jpg"))
    export("txt", "photos", *TEMPLATE)
    Path("photos/a.txt").write_text("photos: Mine. (a.jpg)\n")
    export("txt", "photos", "--template", "new, {column:caption}", code=None)
    assert "Mine." in Path("photos/a.txt").read_text()
    assert "Took in 1" in take_in().out
    assert "Took in 0" in take_in().out
    assert exported("set")[0]["captions"] == ["Mine."]
    export("txt", "photos", "--template", "new, {column:caption}")
    assert texts_in("photos") == {"a.txt": "new, Mine."}


def test_a_change_to_the_templates_part_is_kept_in_its_file(run):
    run(folder_of("a.jpg"))
    export("txt", "photos", *TEMPLATE)
    Path("photos/a.txt").write_text(mine := f"my dog: {says(0)} (a.jpg)")
    for _ in range(2):
        assert "Passed over" in take_in().err
        export("txt", "photos", *TEMPLATE, code=None)
        assert texts_in("photos") == {"a.txt": mine}


def test_a_persons_file_that_a_template_met_or_quoted_is_still_theirs(run):
    folder_of("a.jpg")
    Path("photos/a.txt").write_text("Mine.")
    run("photos")
    export("txt", "elsewhere", "--template", "{column:txt}")
    assert texts_in("elsewhere") == {"a.txt": "Mine."}
    export("txt", "photos", *TEMPLATE, code=None)
    assert texts_in("photos") == {"a.txt": "Mine."}
    assert "Took in 1" in take_in().out
    export("txt", "photos", *TEMPLATE)
    assert texts_in("photos") == {"a.txt": "photos: Mine. (a.jpg)"}


@pytest.mark.parametrize("exports_first", [False, True])
def test_a_template_stays_out_of_edits_when_a_folder_gets_other_repeats(run, exports_first):
    def write(folder, **texts):
        for name, text in texts.items():
            Path("photos", folder, f"{name}.txt").write_text(text)

    template = ("--template", "{column:subject}: {column:caption}")
    run(folder_of(*(f"3_rex/{name}.jpg" for name in "abcd")))
    export("txt", "photos", *template)
    write("3_rex", a="rex: Taken in before.")
    take_in()
    export("txt", "photos", *template)
    write("3_rex", b="rex: Changed before.", d=f"my dog: {says(3)}")
    Path("photos/3_rex").rename("photos/9_rex")
    write("9_rex", c="rex: Changed after.")
    run("photos")
    if exports_first:
        export("txt", "photos", *template)
    taken = take_in()
    assert ("Took in 2" in taken.out, taken.err.count("Passed over")) == (True, 1)
    export("txt", "photos", "--template", "max: {column:caption}")
    assert texts_in("photos/9_rex") == {
        "a.txt": "max: Taken in before.",
        "b.txt": "max: Changed before.",
        "c.txt": "max: Changed after.",
        "d.txt": f"my dog: {says(3)}",
    }


def test_a_template_for_another_folder_does_not_hide_a_persons_file(run):
    folder_of("a.jpg", "b.jpg")
    Path("photos/a.txt").write_text("Mine.")
    run("photos")
    export("txt", "preview", *TEMPLATE)
    Path("photos/b.txt").write_text("photos: Copied over, and changed. (b.jpg)")
    assert "Took in 2" in take_in().out
    assert [row["captions"] for row in exported("set")] == [
        ["Mine."],
        ["Copied over, and changed."],
    ]


def test_an_empty_value_leaves_no_comma_and_a_wrong_name_is_refused(run):
    folder_of("a.jpg", "b.jpg")
    Path("photos/b.txt").write_text("{column:key}")
    run("photos")
    rows = exported("set", "--template", "{column:txt}, {column:caption}, {column:txt}")
    assert [row["captions"] for row in rows] == [
        [says(0)],
        [f"{{column:key}}, {says(1)}, {{column:key}}"],
    ]
    assert "Choose from" in export("txt", "out", "--template", "{column:tgas}", code=2).text
    assert "same text" in export("txt", "out", "--template", "{caption}", code=2).text
    for slip in (("--template", "{column:subject}, {caption}"), ("--column", "x={col:key}{url}")):
        assert "For its value, write {column:" in export("jsonl", "a.jsonl", *slip, code=2).text


def test_a_zip_names_the_subject_as_it_does_in_a_prompt(run):
    with zipfile.ZipFile("5_rex.zip", "w") as file:
        file.writestr("a.jpg", painted(0))
    Path("zips").mkdir()
    run(Path("5_rex.zip").rename("zips/5_rex.zip"))
    assert exported("set", "--template", "{column:subject}")[0]["captions"] == ["rex"]


def test_one_line_of_several_can_be_corrected(two_captions):
    export("txt", "photos", "--lines", "--prefix", "ohwx")
    file = Path("photos/a.txt")
    assert file.read_text() == "ohwx, Near view of number 0.\nohwx, Far view of number 0."
    assert "Took in 0" in take_in().out
    file.write_text("ohwx, Near view of number 0.\nohwx, Mine.\n")
    assert "Took in 1" in take_in().out
    assert "Took in 0" in take_in().out
    cli("replace", "set", "near", "Close")
    export("txt", "photos", "--lines")
    assert file.read_text() == "Close view of number 0.\nMine."

    file.write_text(mine := "Close view of number 0.\nMine.\nA third.")
    assert "Passed over" in take_in().err
    export("txt", "photos", "--lines")
    assert file.read_text() == mine


def test_captions_json_describes_its_own_folder(two_captions, endpoint):
    assert "another folder" in export("diffusion-pipe", "photos/sub/captions.json").err
    both = ["Near view of number 1.", "Far view of number 1."]
    assert read_json("photos/sub/captions.json") == {"b.jpg": both}
    export("diffusion_pipe", "photos/captions.json")
    export("diffusion_pipe", "captions.json")
    assert list(read_json("captions.json")) == ["a.jpg", "b.jpg"]
    cli("run", "set")
    assert len(exported("set")) == 2
    assert endpoint.count == 4


def test_captions_json_refuses_two_pictures_of_one_name(run):
    run(folder_of("x/a.jpg", "y/a.jpg"))
    assert "have one name" in export("diffusion_pipe", "captions.json", code=2).text
    assert not Path("captions.json").exists()


def test_a_table_has_only_the_users_columns(run):
    run(folder_of("a.jpg"))
    columns = ["file=in/{column:key}", "text=caption", "type='image'", "edited"]
    words = [word for column in columns for word in ("--column", column)]
    export("jsonl", "t.jsonl", *words)
    assert read_lines("t.jsonl") == [
        {"file": "in/a.jpg", "text": says(0), "type": "image", "edited": False}
    ]
    export("csv", "t.csv", *words)
    lines = ["file,text,type,edited", f"in/a.jpg,{says(0)},image,False"]
    assert Path("t.csv").read_text().splitlines() == lines
    assert "Choose from" in export("json", "t.json", "--column", "a=nothing", code=2).text
    export("parquet", "t.parquet", *words)
    assert pq.read_table("t.parquet").to_pylist() == read_lines("t.jsonl")
    assert "csv and parquet" in export("llava", "t.json", *words, code=2).text


def test_the_users_parquet_columns_keep_their_types(run):
    table = pa.table({"picture": [painted(3)], "caption": pa.array([7], pa.int8())})
    pq.write_table(table, "rows.parquet")
    run("rows.parquet")
    columns = ["old=source_caption", "caption", "all=captions", "w=width", "why=reason"]
    words = [word for column in columns for word in ("--column", column)]
    export("parquet", "t.parquet", *words, "--pictures")
    found = pq.read_table("t.parquet")
    assert found.schema.field("old").type == pa.int8()
    assert b'"image": {"_type": "Image"}' in found.schema.metadata[b"huggingface"]
    (row,) = found.to_pylist()
    assert row.pop("image")["bytes"] == painted(3)
    assert row == {"old": 7, "caption": says(3), "all": [says(3)], "w": 96, "why": None}
    clash = export("parquet", "t.parquet", "--column", "image=key", "--pictures", code=2)
    assert "another name" in clash.text


def test_a_hand_written_trigger_word_or_tag_is_not_repeated(run, endpoint):
    written = {"a": "rex, asleep", "b": "Rex, Dog, red collar", "c": "rex", "d": "rex sits."}
    folder_of(*(f"3_rex/{name}.jpg" for name in written))
    for name, text in written.items():
        Path(f"photos/3_rex/{name}.txt").write_text(text)
    endpoint.script = lambda request: "rex, dog, lawn." if "tags" in request.prompt else None
    Path("two.yaml").write_text("stages: [{name: tags, preset: tags}, {name: sentence}]")
    run("photos", "--config", "two.yaml")
    take_in()
    template = ("--template", "{column:subject}, {column:tags}, {column:caption}")
    export("txt", "photos", *template)
    assert texts_in("photos/3_rex") == {
        "a.txt": "rex, dog, lawn, asleep",
        "b.txt": "rex, lawn, Dog, red collar",
        "c.txt": "rex, dog, lawn",
        "d.txt": "rex, dog, lawn, rex sits.",
    }
    assert "Took in 0" in take_in().out
    assert [row["captions"][0] for row in exported("set")] == list(written.values())

    Path("photos/3_rex/a.txt").write_text("rex, dog, lawn, awake")
    assert "Took in 1" in take_in().out
    export("txt", "photos", "--template", "rex, {column:caption}")
    texts = [text for _, text in sorted(texts_in("photos/3_rex").items())]
    assert texts == ["rex, awake", "rex, Dog, red collar", "rex", "rex, rex sits."]
