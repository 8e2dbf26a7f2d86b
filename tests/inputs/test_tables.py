"""Lists as people and their tools save them: JSON, workbooks, Lance, and Excel's encodings."""

import csv
import datetime
import io
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import lance
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from caption_assets import load
from caption_assets.sources.tables import columnar, lines, lists
from tests.support.cli import cli, exported, status
from tests.support.needs import SHARED, need
from tests.support.pictures import painted, write_folder, write_parquet
from tests.support.web import PictureHost
from tests.tables.reading import Table

TEXTS = ["Un café très chaud", "Straße, “bei” Nacht – 5 €", "plain"]
URLS = [f"http://127.0.0.1:9/{n}.jpg" for n in range(3)]
ROWS = [{"image": f"p{n}.jpg", "text": text} for n, text in enumerate(TEXTS)]


@pytest.fixture
def pictures():
    for n in range(3):
        Path(f"p{n}.jpg").write_bytes(painted(n))


@pytest.fixture
def run(endpoint):
    """Runs a source, and gives the pictures' numbers and the prompt of each new request."""

    def run(source, *words, prompt="Say: {column:text}"):
        endpoint.reset()
        cli("run", source, "--name", "set", "--endpoint", endpoint.url, "--prompt", prompt, *words)
        asked = sorted((request.numbers, request.prompt) for request in endpoint.requests)
        return [(numbers, text.removeprefix("Say: ")) for numbers, text in asked]

    return run


def each(texts):
    return [([n], text) for n, text in enumerate(texts)]


def as_csv(rows, delimiter=","):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(rows)
    return out.getvalue()


def config(**source):
    Path("c.yaml").write_text(json.dumps({"source": source}))
    return "--config", "c.yaml"


def refusal(source, *words):
    outcome = cli("add", source, "--endpoint", "http://127.0.0.1:9/v1", *words, code=None)
    assert outcome.code
    return outcome.text


@pytest.mark.parametrize(
    "case", ["json_url_list", "llava_json", "coco_json", "optional_picture_columns", "lance_layout"]
)
def test_the_files_of_public_bug_reports(case):
    maker = SHARED.parent / "cases" / "inputs.py"
    need(maker.exists(), "the shared inputs are absent")
    source = runpy.run_path(str(maker))[case](Path.cwd())
    if case == "lance_layout":
        assert "Lance table train.lance is damaged" in refusal(source)
        return
    is_optional = case == "optional_picture_columns"
    rows = Table(source, image_columns=[f"image_{n}" for n in (1, 2, 3) if is_optional]).rows()
    assert [len(row.pictures) for row in rows] == ([1, 2, 3] if is_optional else [1, 1, 1])


def test_a_json_array_of_urls(run):
    with PictureHost() as host:
        rows = [{"text": text, "url": host.url(n), "id": n} for n, text in enumerate(TEXTS)]
        Path("subset.json").write_text(json.dumps(rows, indent=1))
        assert run("subset.json", "--allow-private-hosts") == each(TEXTS)


def test_a_llava_file_keeps_its_conversations(run, pictures):
    turns = [{"from": "human", "value": "<image>\nWhat is [it]?"}, {"from": "gpt", "value": "}"}]
    Path("chat.json").write_text(json.dumps([row | {"conversations": turns} for row in ROWS]))
    assert run("chat.json") == each(TEXTS)
    assert [row["metadata"]["conversations"] for row in exported("set")] == [turns] * 3


def test_a_coco_file_joins_annotations_to_images(run, pictures):
    document = {
        "info": {"url": "http://127.0.0.1:9/"},
        "annotations": [
            {"image_id": 12, "caption": "A."},
            {"image_id": 10, "caption": "B."},
            {"image_id": 12, "caption": "C."},
            {"image_id": 10, "category_id": 7, "segmentation": [[1, 2]]},
        ],
        "categories": [{"id": 7, "name": "cat"}],
        "images": [{"id": 10 + n, "file_name": f"p{n}.jpg"} for n in range(3)],
    }
    Path("captions.json").write_text(json.dumps(document))
    prompt = "{column:caption}|{column:captions}|{column:categories}"
    assert run("captions.json", prompt=prompt) == each(["B.|B.|cat", "||", "A.|A., C.|"])


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS, ensure_ascii=False),
        json.dumps(ROWS, indent=2)[:-1] + ", // The end.\n]",
        "\n".join(map(json.dumps, ROWS)),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps({"licenses": [{"id": n} for n in range(9)], "data": ROWS}),
        json.dumps({row["image"]: {"text": row["text"]} for row in ROWS}),
        json.dumps(dict(enumerate(ROWS))),
        json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
        json.dumps({name: {n: row[name] for n, row in enumerate(ROWS)} for name in ROWS[0]}),
        json.dumps({"columns": list(ROWS[0]), "data": [list(row.values()) for row in ROWS]}),
    ],
    ids=range(10),
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_usual_shapes_of_json(text, encoding):
    Path("t.json").write_bytes(text.encode(encoding))
    assert [(row.key, row.metadata["text"]) for row in Table("t.json").rows()] == [
        (row["image"], row["text"]) for row in ROWS
    ]


def test_a_file_of_one_row_is_not_taken_for_its_inner_list():
    Path("t.json").write_text(json.dumps({"url": URLS[0], "turns": [{"from": "human"}] * 2}))
    assert Table("t.json").urls() == URLS[:1]


def test_a_large_array_is_read_from_any_row_without_the_rest(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 101)
    monkeypatch.setattr(lists, "_INDEX_STRIDE_BYTES", 500)
    rows = [{"url": f"{URLS[0]}?{n}", "text": 'é\\"]}' * (n % 40)} for n in range(1000)]
    Path("t.json").write_text(json.dumps(rows, ensure_ascii=False), encoding="utf-8")
    table = Table("t.json")
    assert [row.metadata for row in table.rows()] == rows
    table.fetched = 0
    assert table.rows([900])[0].metadata == rows[900]
    assert table.fetched < 2000


def test_a_bad_item_fails_alone_and_a_cut_array_is_refused():
    Path("t.json").write_text(f'["{URLS[0]}", null, {{"url": oops}}, {{"url": "{URLS[1]}"}}]')
    assert Table("t.json").urls() == [URLS[0], "malformed_row", "malformed_row", URLS[1]]
    Path("t.json").write_text(json.dumps(ROWS)[:-9])
    assert "t.json is cut short" in refusal("t.json")


def test_json_and_workbooks_beside_other_data_add_no_rows(run):
    write_folder(Path("photos"), range(2))
    write_parquet(Path("shards/a.parquet"), range(2))
    for folder in ("photos", "shards"):
        for name in ("a.json", "0_stats.json", "dataset_info.json", "notes.xlsx"):
            Path(folder, name).write_text(json.dumps(ROWS))
        cli("add", folder, "--endpoint", "http://127.0.0.1:9/v1", "--model", "m")
        assert status(folder)["missing"] == 2


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def test_a_workbook_with_a_title_gaps_dates_and_several_sheets(run, pictures, caplog):
    table = [
        [None, "Spring, shoot"],
        [],
        [None, "Photo", "text", "taken", "size"],
        [None, "p0.jpg", 'A "cat"\np1.jpg, too', datetime.date(2024, 3, 1), 0.1 + 0.2],
        [],
        [None, "p1.jpg", "Café", datetime.datetime(2024, 3, 2, 9, 30), 7.0],
    ]
    workbook(Notes=[["Read me"]], Spring=table, Fall=[table[2], [None, "p2.jpg", "x"]]).save(
        "b.xlsx"
    )
    prompt = "{column:text}|{column:taken}|{column:size}"
    assert run("b.xlsx", prompt=prompt) == each(
        ['A "cat"\np1.jpg, too|2024-03-01|0.3', "Café|2024-03-02T09:30:00|7"]
    )
    assert "the sheet 'Spring' of b.xlsx, and not 'Fall'" in caplog.text
    assert run("b.xlsx", *config(sheet="Fall"), prompt=prompt) == [([2], "x||")]
    assert "one of: Notes, Spring, Fall" in refusal("b.xlsx", *config(sheet="Winter"))


@pytest.mark.parametrize("header", ["image", "see"])
def test_a_cell_that_links_to_a_picture_gives_its_address(header):
    formula = f'=HYPERLINK("{URLS[1]}","view")'
    book = workbook(S=[["name", header], ["Mug", "view"], ["Cup", formula], ["Jar", URLS[2]]])
    for cell, link in {"B2": URLS[0], "B4": URLS[0], "A2": "http://127.0.0.1:9/shop"}.items():
        book["S"][cell].hyperlink = link
    book.save("b.xlsx")
    assert Table("b.xlsx").urls() == URLS
    assert [row.metadata["name"] for row in Table("b.xlsx").rows()] == ["Mug", "Cup", "Jar"]


def test_a_workbook_that_cannot_be_read_says_why(monkeypatch):
    Path("b.xlsx").write_bytes(b"\xd0\xcf\x11\xe0")
    assert "has a password" in refusal("b.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "[xlsx]" in refusal("b.xlsx")


@pytest.mark.parametrize("suffix", [".xls", ".ods", ".numbers"])
def test_other_spreadsheets_are_named_with_the_remedy(suffix):
    Path("sheets").mkdir()
    Path(f"sheets/list{suffix}").write_bytes(b"PK")
    for source in ("sheets", f"sheets/list{suffix}"):
        assert re.search(rf"list{suffix} .* as \.xlsx or CSV", refusal(source))


def test_a_lance_table_is_read_and_followed(run):
    def table(numbers):
        return pa.table({"image": map(painted, numbers), "text": [TEXTS[n] for n in numbers]})

    lance.write_dataset(table([0, 1]), "train.lance", max_rows_per_file=1)
    assert run("train.lance") == each(TEXTS[:2])
    assert run("train.lance") == []
    lance.write_dataset(table([2]), "train.lance", mode="append").delete("text LIKE 'Un%'")
    assert run("train.lance") == [([2], "plain")]
    assert [row["metadata"]["text"] for row in exported("set")] == TEXTS[1:]
    assert status("set")["captioned"] == 2


def test_a_lance_table_is_loaded_with_its_own_types(run):
    own = pa.table({"code": ["1", "2"], "size": pa.array([3, 4], pa.int8())})
    lance.write_dataset(own.append_column("image", [[painted(0), painted(1)]]), "train.lance")
    run("train.lance", prompt="Say: it")
    assert load("set").to_arrow().select(["code", "size"]).equals(own)


def test_a_lance_table_of_blobs_in_a_folder(run):
    blob = pa.field("jpg", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
    table = pa.table([list(map(painted, range(3)))], pa.schema([blob]))
    lance.write_dataset(table, "repo/data/train.lance", data_storage_version="2.1")
    Path("repo/banner.jpg").write_bytes(painted(9))
    assert run("repo", prompt="Say: it") == each(["it"] * 3)
    assert len(exported("set")) == 3


def test_a_damaged_lance_table_is_named_as_one():
    for name in ("_versions/1.manifest", "data/ab.lance"):
        Path("t.lance", name).parent.mkdir(parents=True)
        Path("t.lance", name).write_bytes(painted(1) + b"LANC")
    assert "Lance table t.lance is damaged" in refusal("t.lance")


def test_a_row_sends_the_pictures_that_it_has(run):
    def cells(*numbers):
        return [None if n is None else {"bytes": painted(n), "path": None} for n in numbers]

    columns = {"a": cells(1, 2, None, None), "b": cells(None, 3, 4, None)}
    pq.write_table(pa.table(columns), "t.parquet")
    asked = run("t.parquet", "--image-column", "a", "--image-column", "b", prompt="Say: it")
    assert [numbers for numbers, _ in asked] == [[1], [2, 3], [4]]
    assert "no_picture" in cli("status", "set", "--failed", code=None).out


@pytest.mark.parametrize("name", ["list.csv", "metadata.csv"])
@pytest.mark.parametrize(
    ("encoding", "delimiter", "said"), [("utf-16", "\t", "UTF-16"), ("cp1252", ";", "Windows-1252")]
)
def test_text_as_excel_saves_it(run, pictures, caplog, name, encoding, delimiter, said):
    rows = [["file_name", "légende"], *(row.values() for row in ROWS)]
    Path("in").mkdir()
    for row in ROWS:
        shutil.move(row["image"], "in")
    Path("in", name).write_bytes(as_csv(rows, delimiter).encode(encoding))
    source = "in" if name == "metadata.csv" else f"in/{name}"
    assert run(source, prompt="{column:légende}") == each(TEXTS)
    assert f"{name} is not UTF-8, so it is read as {said}" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16-be"])
def test_an_accent_far_down_a_list(monkeypatch, encoding):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 1000)
    rows = [["url", "text"], *[[URLS[0], "plain"]] * 600, [URLS[1], "é"]]
    Path("t.csv").write_bytes(as_csv(rows).encode(encoding))
    assert Table("t.csv").rows([600])[0].metadata["text"] == "é"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("text", ["5 €", "©", "½", "¿Qué?"])
def test_a_lone_symbol_settles_the_encoding(text, encoding):
    Path("t.csv").write_bytes(as_csv([["text", "url"], [text, URLS[0]]]).encode(encoding))
    assert Table("t.csv").rows()[0].metadata["text"] == text


def test_a_stray_byte_leaves_a_list_in_utf8(caplog):
    text = as_csv([["url", "text"], [URLS[0], "\udce9"], [URLS[1], "thé"], [URLS[2], "a\0"]])
    Path("t.csv").write_bytes(text.encode(errors="surrogateescape"))
    table = Table("t.csv")
    assert table.urls() == ["not_utf8", *URLS[1:]]
    assert table.rows()[1].metadata["text"] == "thé"
    assert table.survey.pictures == ("url",), "it is part of the shard's id"
    assert not caplog.text


def test_the_encoding_setting_overrules_what_is_found(run, pictures, caplog):
    Path("t.csv").write_bytes("image,text\np0.jpg,Кошка\n".encode("cp1251"))
    assert run("t.csv") == each(["Êîøêà"])
    assert re.search(r"Êîøêà.*set source\.encoding", caplog.text)
    assert run("t.csv", *config(encoding="windows-1251")) == each(["Кошка"])
    assert "such as utf-8" in refusal("t.csv", *config(encoding="ansi-ish"))


def write_classes(labels):
    classes = {"_type": "ClassLabel", "names": ["cat", "_sea lion_"]}
    features = {"label": classes, "tags": {"_type": "List", "feature": classes}}
    columns = {"image": map(painted, range(len(labels))), "label": labels}
    table = pa.table(columns | {"tags": [[1, 0]] * len(labels)})
    note = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(note), "t.parquet")


def test_a_class_label_is_a_name_in_a_prompt_and_a_number_elsewhere(run):
    write_classes([0, 1, -1])
    asked = run("t.parquet", "--where", "label >= 0", prompt="{column:label}|{column:tags}")
    assert asked == each(["cat|_sea lion_, cat", "_sea lion_|_sea lion_, cat"])
    assert [row["metadata"]["label"] for row in exported("set")] == [0, 1]


def test_a_shard_that_was_listed_with_numbers_keeps_them(run, monkeypatch):
    write_classes([0, 1])
    with monkeypatch.context() as release:
        release.setattr(columnar, "class_names", lambda _: {})
        assert run("t.parquet", "--limit", 1, prompt="{column:label}") == [([0], "0")]
    assert run("t.parquet", prompt="{column:label}") == [([1], "1")]
    cli("add", "set", "--rescan")
    assert run("t.parquet", prompt="{column:label}") == []


def test_class_names_can_be_turned_off(run):
    write_classes([0, 1])
    assert run("t.parquet", *config(class_names=False), prompt="{column:label}") == each("01")
