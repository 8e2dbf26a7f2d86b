"""Users who do exactly what docs/walkthroughs.md says. test_dg.py follows the `dg` project."""

import io
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.release.pages import blocks, commands, follow, section, write_files
from tests.support.cli import cli, status
from tests.support.daemon import colours, running_ui
from tests.support.datasets import asked
from tests.support.hub import hub  # noqa: F401
from tests.support.needs import eventually
from tests.support.notebooks import run_cells
from tests.support.pictures import painted, write_folder, write_parquet
from tests.support.web import PictureHost
from tests.video.clips import write_clip


def steps(heading):
    text = section("docs/walkthroughs.md", heading)
    write_files(text)
    return [commands(block) for block in blocks(text, "sh")]


def captions(numbers):
    return [f"A picture of number {number}." for number in numbers]


def test_sixty_photos_become_sidecars_and_two_corrections_stay(endpoint, monkeypatch):
    caption, correct = steps("Sidecars for a LoRA")
    photos = write_folder(Path("photos"), range(59))
    (photos / "cat.jpg").write_bytes(painted(59))

    def sidecars():
        return [file.read_text(encoding="utf-8") for file in sorted(photos.glob("*.txt"))]

    follow(caption, monkeypatch, "--endpoint", endpoint.url)
    assert sidecars() == [f"ohwx, {text}" for text in captions(range(60))]

    (photos / "00000.txt").write_text("ohwx, My own words.\n", encoding="utf-8")
    assert "edit photos --from-sidecars" in cli(*caption[-1][1:]).err
    follow(correct, monkeypatch)
    corrected = ["My own words.", *captions(range(1, 59)), "A tabby cat asleep on a radiator."]
    assert sidecars() == [f"sks, {text}" for text in corrected]
    assert asked(endpoint) == list(range(60))

    (photos / "dog.jpg").write_bytes(painted(60))
    follow(caption, monkeypatch)
    assert sidecars() == [f"ohwx, {text}" for text in corrected + captions([60])]
    assert asked(endpoint) == [60]
    assert status("./photos/")["captioned"] == 61


def test_a_kohya_folder_gets_the_name_tags_and_a_sentence(endpoint, monkeypatch):
    caption, finish = steps("A character LoRA from a kohya folder")
    folder = write_folder(Path("train/10_ohwx"), range(3))
    write_clip(folder / "dance.mp4", first=7)
    write_clip(folder / "walk.webm", first=20)
    (folder / "00001.txt").write_text("ohwx waves from a boat.\n", encoding="utf-8")
    (folder / "walk.txt").write_text("ohwx walks away.\n", encoding="utf-8")
    endpoint.script = lambda request: (
        f"Here ohwx holds number {request.numbers[0]}."
        if "ohwx" in request.prompt
        else f"sign, high quality, digit {request.numbers[0]}"
    )

    def sidecars():
        return [file.read_text(encoding="utf-8") for file in sorted(folder.glob("*.txt"))]

    follow(caption + finish, monkeypatch, "--endpoint", endpoint.url)
    finished = [
        "ohwx, sign, digit 0, Here ohwx holds number 0.",
        "ohwx, sign, digit 1, ohwx waves from a boat.",
        "ohwx, sign, digit 2, Here ohwx holds number 2.",
        "ohwx, sign, digit 7, Here ohwx holds number 7.",
        "ohwx, sign, digit 20, ohwx walks away.",
    ]
    assert sidecars() == finished
    assert "here ohwx holds number" in Path("train-report.html").read_text(encoding="utf-8")

    finished[2] = finished[2].replace("holds", "drops")
    (folder / "00002.txt").write_text(finished[2] + "\n", encoding="utf-8")
    follow(caption + finish, monkeypatch, "--endpoint", endpoint.url)
    assert sidecars() == finished
    assert endpoint.count == 10


def test_a_notebook_recaptions_a_hub_dataset_on_a_budget(endpoint, hub, monkeypatch):  # noqa: F811
    text = section("docs/walkthroughs.md", "Recaption a Hub dataset from a notebook, on a budget")
    # At these prices a reply costs $0.21, so the first budget cannot pay for all 40 rows.
    text = text.replace("0.15", "1500").replace("0.60", "6000")
    cells = blocks(text.replace("http://localhost:8000/v1", endpoint.url), "python")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    shards = {"data/train-0.parquet": range(20), "data/train-1.parquet": range(20, 40)}
    sources = {
        name: pa.table({"image": [painted(n) for n in rows], "caption": [f"sku {n}" for n in rows]})
        for name, rows in shards.items()
    }
    for name, table in sources.items():
        pq.write_table(table, buffer := io.BytesIO())
        hub.commit("you/products", {name: buffer.getvalue()})

    first, (compared,), *_ = run_cells(cells, monkeypatch)
    printed = "".join(output.text for output in first if output.output_type == "stream")

    spent, left = re.search(r"([\d.]+) spent, (\d+) rows to go", printed).groups()
    assert 4.5 < float(spent) <= 5 and int(left) == 40 - round(float(spent) / 0.21)
    assert re.search(r"sku (\d+) .* A picture of number \1\.", compared.data["text/plain"])
    assert all(f"sku {request.numbers[0]}" in request.prompt for request in endpoint.requests)
    assert asked(endpoint) == list(range(40))
    for name, rows in shards.items():
        copy = pq.read_table(io.BytesIO(hub.files("you/products-recaptioned")[name]))
        assert copy.equals(sources[name].append_column("recaption", [captions(rows)]))


@pytest.mark.heavy
def test_a_url_list_is_followed_into_a_hub_dataset(endpoint, hub, monkeypatch):  # noqa: F811
    (*set_up, ui), look, by_hand = steps("A URL list to a Hub dataset")
    monkeypatch.setenv("HF_TOKEN", hub.token)

    def revise(count):
        rows = [f"{host.url(number)},thing {number}\n" for number in range(count)]
        Path("draft").write_text(f"url,alt\n{host.not_found_url(99)},gone\n{''.join(rows)}")
        Path("draft").replace("urls.csv")

    def published():
        files = hub.files("you/captions") if "you/captions" in hub.repos else {}
        tables = [pq.read_table(io.BytesIO(files[p])) for p in files if p.endswith(".parquet")]
        return [text for table in tables for text in table["caption"].to_pylist()]

    with PictureHost() as host:
        revise(5)
        follow(set_up[:1], monkeypatch, "--endpoint", endpoint.url, "--allow-private-hosts")
        cli("add", "urls", "--watch", 3)
        follow(set_up[1:], monkeypatch)
        with running_ui(*ui[1:]):
            eventually(lambda: published() == captions(range(5)), seconds=240, every=0.5)
            assert all("thing" in request.prompt for request in endpoint.requests)
            revise(7)
            eventually(lambda: published() == captions(range(7)), seconds=240, every=0.5)
        assert hub.repos["you/captions"].private
        assert "not_found" in cli(*look[0][1:]).out

        revise(8)
        follow(by_hand, monkeypatch)
    assert published() == captions(range(8))
    assert asked(endpoint) == list(range(8))


@pytest.mark.heavy
def test_a_dagster_project_gets_the_captions_in_an_asset_of_its_own(endpoint, monkeypatch):
    (lines,) = steps("Datasets from the command line in a Dagster project")
    for shard in range(2):
        write_parquet(Path(f"shards/train-{shard}.parquet"), range(shard * 5, shard * 5 + 5))

    follow(lines, monkeypatch, "--endpoint", endpoint.url)

    written = Path("training.tsv").read_text(encoding="utf-8").splitlines()
    assert [line.split("\t")[1] for line in written] == captions(range(10))
    assert colours("pets") == ["green", "green"]
