"""Each format, read back by the library that its users read it with."""

import csv
import io
import json
import pkgutil
import sys
from pathlib import Path
from typing import get_args

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from caption_assets.exports import formats
from caption_assets.settings.exports import FormatName
from tests.exports.helpers import (
    edit,
    export,
    files_in,
    folder_of,
    number_said,
    read_json,
    read_lines,
    says,
    table_of,
    tar_of,
)
from tests.support.cli import cli, exported
from tests.support.datasets import captioned
from tests.support.pictures import number_in, painted

AWKWARD = [
    "a.jpg",
    "a.png",
    "v1.2/b.c.jpg",
    "test_1.jpg",
    "test/d.jpg",
    "x/val-2/e.jpg",
    "__f__/g.jpg",
]


@pytest.fixture
def load_dataset(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return lambda *args, **options: datasets.load_dataset(
        *args, cache_dir=str(tmp_path / "datasets"), **options
    )


def shown(picture):
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return number_in(buffer.getvalue())


def assert_paired(pairs, count):
    found = sorted((number, number_said(caption)) for number, caption in pairs)
    assert found == [(number, number) for number in range(count)]


def test_every_format_has_a_module():
    assert set(get_args(FormatName)) == {m.name for m in pkgutil.iter_modules(formats.__path__)}


def test_jsonl_and_json_hold_the_row_and_its_provenance(endpoint):
    snapshot = captioned(table_of(["a", "b"], score=[0.5, None]), endpoint, prompts=["Say it."])
    edit(snapshot, 1, "One.\nTwo\u2028three.")
    cli("export", "set", "--to", "out.jsonl")
    first, second = read_lines("out.jsonl")
    assert (first["job_id"], first["key"]) == ("table:chunk:0:idx:0", "a")
    assert (first["captions"], first["edited"]) == ([says(0)], False)
    assert first["metadata"]["score"] == 0.5
    assert len(first["pictures"][0]["sha256"]) == 64
    made = first["provenance"][0]
    assert (made["model"], made["prompt"], made["endpoint"]) == (
        "stand-in",
        "Say it.",
        "remote",
    )
    assert (second["captions"], second["edited"]) == (["One.\nTwo\u2028three."], True)
    assert list(second["outputs"].values()) == [[says(1)]]
    export("JSON", "out.json")
    assert read_json("out.json") == exported("set")


def test_no_csv_cell_is_a_formula(endpoint):
    snapshot = captioned(table_of(["=1+1", "@a", "c"]), endpoint)
    edit(snapshot, 0, ' +SUM(1,"2")\nend')
    edit(snapshot, 1, "-1+2")
    export("csv", "out.csv")
    with open("out.csv", encoding="utf-8", newline="") as file:
        rows = [(row["key"], row["caption"]) for row in csv.DictReader(file)]
    assert rows == [("'=1+1", '\'+SUM(1,"2") end'), ("'@a", "'-1+2"), ("c", says(2))]


def test_datasets_loads_parquet_with_its_pictures(endpoint, load_dataset):
    photos = folder_of(*AWKWARD)
    captioned(photos, endpoint)
    export("parquet", "bare.parquet")
    assert "image" not in pq.read_schema("bare.parquet").names
    export("parquet", "out.parquet", "--pictures")
    loaded = load_dataset("parquet", data_files="out.parquet")["train"]
    assert_paired(((shown(row["image"]), row["caption"]) for row in loaded), len(AWKWARD))
    for row in pq.read_table("out.parquet").to_pylist():
        assert row["image"]["bytes"] == (photos / row["key"]).read_bytes()


def test_datasets_loads_an_imagefolder_as_one_split(endpoint, load_dataset):
    captioned(folder_of(*AWKWARD), endpoint)
    export("imagefolder", "out")
    loaded = load_dataset("imagefolder", data_dir="out")
    assert list(loaded) == ["train"]
    assert_paired(((shown(row["image"]), row["text"]) for row in loaded["train"]), len(AWKWARD))


def test_webdataset_groups_each_sample_whatever_its_key(endpoint):
    import webdataset

    table_of(["cat.1", "cat.2", "cat_1", "v1.0/x.jpg", "__meta__", "same"], "data/1.parquet")
    table_of(["same", "same"], "data/2.parquet", first=6)
    captioned("data", endpoint)
    export("webdataset", "out", "--shard-rows", 3)
    shards = sorted(map(str, Path("out").iterdir()))
    samples = list(webdataset.WebDataset(shards, shardshuffle=False))
    assert_paired(((number_in(s["jpg"]), s["txt"].decode()) for s in samples), 8)
    assert len({sample["__key__"] for sample in samples}) == 8
    assert json.loads(samples[0]["json"])["key"] == "cat.1"


@pytest.mark.parametrize("embedded", [False, True])
def test_pycocotools_finds_each_pictures_captions(endpoint, embedded):
    from pycocotools.coco import COCO

    source = table_of(AWKWARD) if embedded else folder_of(*AWKWARD)
    captioned(source, endpoint, prompts=["One.", "Two."])
    root = Path("coco.json.images").absolute() if embedded else source
    assert f"paths start from {root}" in export("coco", "coco.json").err
    coco = COCO("coco.json")
    assert list(coco.imgs) == list(range(1, 8))
    assert list(coco.anns) == list(range(1, 15))
    for position in (0, 1):
        pairs = (
            (number_in((root / image["file_name"]).read_bytes()), coco.imgToAnns[id][position])
            for id, image in coco.imgs.items()
        )
        assert_paired(((number, note["caption"]) for number, note in pairs), len(AWKWARD))


def test_kohyas_three_layouts(endpoint):
    snapshot = captioned(folder_of("a.jpg", "b/c.jpg"), endpoint)
    edit(snapshot, 1, "A {red|blue}\ncat" + " naps" * 80)
    line = "A {red|blue} cat" + " naps" * 80
    said = export("kohya", "photos")
    assert "wildcards under enable_wildcard (1): b/c.jpg" in said.err
    assert "--max-clip-tokens (1): b/c.jpg" in said.err
    assert Path("photos/b/c.caption").read_text() == line
    export("kohya", "meta.json")
    assert read_json("meta.json") == {"a.jpg": {"caption": says(0)}, "b/c.jpg": {"caption": line}}
    export("kohya", "meta.jsonl")
    first = {"image_path": "a.jpg", "caption": says(0), "image_size": [96, 64]}
    assert read_lines("meta.jsonl")[0] == first


def test_conversations_hold_one_placeholder_for_each_picture(endpoint):
    snapshot = captioned(folder_of("a.jpg"), endpoint, prompts=["<image> What is this?"])
    edit(snapshot, 0, "A sign that reads <image>.")
    assert "literal <image>" in export("llava", "llava.json").err
    (sample,) = read_json("llava.json")
    assert sample["image"] == "a.jpg"
    assert sample["conversations"] == [
        {"from": "human", "value": "<image>\nWhat is this?"},
        {"from": "gpt", "value": "A sign that reads [image]."},
    ]
    export("sharegpt", "gpt.json", "--instruction", "Caption it.")
    (sample,) = read_json("gpt.json")
    assert sample["images"] == ["a.jpg"]
    assert sample["messages"] == [
        {"role": "user", "content": "<image>\nCaption it."},
        {"role": "assistant", "content": "A sign that reads [image]."},
    ]


def test_a_row_of_several_pictures_keeps_them_all(endpoint, load_dataset):
    pq.write_table(pa.table({"images": [[painted(1), painted(2)], [painted(3)]]}), "t.parquet")
    captioned("t.parquet", endpoint)
    export("sharegpt", "gpt.json")
    sample = read_json("gpt.json")[0]
    assert sample["messages"][0]["content"].count("<image>") == 2
    assert [number_in(Path("gpt.json.images", p).read_bytes()) for p in sample["images"]] == [1, 2]
    export("parquet", "out.parquet", "--pictures")
    export("imagefolder", "out")
    for loaded in (
        load_dataset("parquet", data_files="out.parquet"),
        load_dataset("imagefolder", data_dir="out"),
    ):
        assert [list(map(shown, row["images"])) for row in loaded["train"]] == [[1, 2], [3]]
    assert "has 2 pictures" in export("coco", "coco.json", code=2).err
    assert not Path("coco.json.images").exists()


def test_lance_reads_captionflows_columns(endpoint):
    import lance

    members = {"k0.jpg": painted(0), "k0.json": b'{"n": 0}', "k1.jpg": painted(1)}
    tar_of("tars/part.tar", members)
    field = captioned("tars", endpoint).recipe.stages[-1].field
    cli("export", "set", "--to", "captions.lance")
    export("lance", "captions.lance", "--prefix", "k")
    first, second = lance.dataset("captions.lance").to_table().to_pylist()
    assert json.loads(first["metadata"]) == {"json_metadata": {"n": 0}}
    assert (second["job_id"], second["shard"]) == ("part:chunk:0:idx:1", "part")
    assert (second["item_key"], second["item_index"], second[field]) == ("k1", 1, [f"k, {says(1)}"])

    lance.dataset("captions.lance").delete("item_index = 0")
    assert "--overwrite" in export("lance", "captions.lance").err
    assert lance.dataset("captions.lance").count_rows() == 1
    export("lance", "captions.lance", "--overwrite")
    assert lance.dataset("captions.lance").count_rows() == 2


def test_without_lance_the_error_says_how_to_install_it(endpoint, monkeypatch):
    captioned(folder_of("a.jpg"), endpoint)
    monkeypatch.setitem(sys.modules, "lance", None)
    assert '[lance]"' in export("lance", "out.lance", code=2).err


def test_webshart_indexes_gain_captions_and_lose_nothing(endpoint):
    tar_of("tars/a.tar", {"./k0.jpg": painted(0), "./k0.json": b"{}"})
    tar_of("tars/b.tar", {"k.1.jpg": painted(1), "k.2.jpg": painted(2)})
    index = {"hash": "kept", "files": {"./k0.jpg": {"offset": 512, "aspect": 1.5}, "./k0.json": {}}}
    Path("tars/a.json").write_text(json.dumps(index))
    captioned("tars", endpoint)
    export("webshart", "out")
    assert not export("webshart", "tars").err
    assert files_in("out") == files_in("tars", "*.json")

    index["files"]["./k0.jpg"]["captions"] = [says(0)]
    assert read_json("tars/a.json") == index
    data, made = Path("tars/b.tar").read_bytes(), read_json("tars/b.json")["files"]
    assert list(made) == ["k.1.jpg", "k.2.jpg"]
    for entry in made.values():
        assert entry["captions"] == [says(number_in(data[entry["offset"] :][: entry["length"]]))]

    index["files"]["./k0.jpg"]["captions"] = "Mine."
    Path("tars/a.json").write_text(json.dumps(index))
    assert "(1): a.json" in export("webshart", "tars").err
    assert read_json("tars/a.json") == index
