"""`run`, `add` and `status` as a user types them: what they print, save and exit with."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from tests.support.cli import PROGRAM, cli, exported, finish, start, status
from tests.support.datasets import added, asked, captioned, result_files
from tests.support.endpoint import StandIn
from tests.support.needs import free_port
from tests.support.pictures import painted, write_folder, write_parquet


def test_a_first_run_reports_saves_its_flags_and_a_second_needs_no_engine(endpoint):
    write_folder(Path("my photos"), range(5))
    outcome = cli("run", "my photos", "--endpoint", endpoint.url, "--prompt", "Hi.", "--limit", 99)
    assert len(re.findall(r"0000(\d).jpg: A picture of number \1", outcome.out)) == 3
    assert "my_photos: 5 rows: 5 captioned, 0 failed, 0 missing" in outcome.out
    assert "Next: caption-assets export my_photos --format jsonl" in outcome.out

    saved = Path("captions/my_photos/dataset.yaml")
    assert yaml.safe_load(saved.read_text()) == {
        "source": {"location": os.path.abspath("my photos")},
        "prompts": ["Hi."],
        "engine": {"kind": "auto", "endpoints": [endpoint.url]},
        "chunk_size": 1000,
        "model": endpoint.model,
    }
    saved.write_text(saved.read_text() + "# my own note\n")
    endpoint.stop()
    for again in ([], ["my_photos"], ["my photos/", "--prompt", "Hi."]):
        assert "5 captioned" in cli("run", *again).out
    assert "my own note" in saved.read_text()


def test_an_edited_dataset_yaml_takes_effect(endpoint):
    captioned(write_folder(Path("photos"), range(2)), endpoint, prompts=["Old."])
    saved = Path("captions/set/dataset.yaml")
    saved.write_text(saved.read_text().replace("Old.", "New."))
    cli("run", "set")
    assert [request.prompt for request in endpoint.requests] == ["Old.", "Old.", "New.", "New."]


def test_exit_statuses(endpoint):
    captioned(write_folder(Path("photos"), range(6)), endpoint, options={"limit": 1})
    cli("status", "set", code=1)
    cli("run", "set", "--limit", 2)
    assert status("set")["missing"] == 3
    Path("photos/bad.jpg").write_bytes(b"")
    assert "empty_file: 1" in cli("run", "set").out
    cli("status", "set")

    Path("junk").mkdir()
    Path("junk/bad.jpg").write_bytes(b"")
    cli("run", "junk", "--endpoint", endpoint.url, code=1)
    cli("status", "junk", code=1)
    assert set(json.loads(cli("status", "--json", code=1).out)) == {"set", "junk"}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["run", "nowhere"], "nowhere"),
        (["run", "empty"], "empty"),
        (["run", "cut.parquet"], "cut.parquet"),
        (["run", "two.parquet"], "--image-column"),
        (["run"], "Give a source"),
        (["run", "photos", "--name", "../up"], "cannot be a dataset's name"),
        (["run", "photos", "--worker", "2/2"], "I/N"),
        (["run", "photos", "--chunk-size", "0"], "chunk-size"),
        (["run", "photos", "--preset", "shrot"], "short"),
        (["run", "photos", "--engine", "gpu"], "vllm"),
        (["run", "photos", "--config", "absent.yaml"], "absent.yaml"),
        (["run", "photos", "--config", "typo.yaml"], "temperature"),
        (["run", "photos", "--where", "scroe > 1"], "scroe"),
        (["run", "photos", "--endpoint", "localhost:8000"], "http"),
        (["status", "photo"], "no dataset 'photo'"),
        (["backfill", "photo"], "no dataset 'photo'"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_no_dataset(words, said):
    write_folder(Path("photos"), [1])
    Path("empty").mkdir()
    Path("cut.parquet").write_bytes(write_parquet(Path("a.parquet"), [1]).read_bytes()[:-20])
    pq.write_table(pa.table({"left": [painted(1)], "right": [painted(2)]}), "two.parquet")
    Path("typo.yaml").write_text("sampling: {temprature: 1}")

    assert said in cli(*words, code=2).text
    assert not list(Path().glob("captions/*/dataset.yaml"))


@pytest.mark.heavy
def test_a_wrong_key_model_or_address_fails_no_row_and_shows_no_secret(monkeypatch):
    write_folder(Path("photos"), range(4))
    with StandIn(key="sk-right-0123456789") as endpoint:
        flags = ["run", "photos", "--endpoint", endpoint.url, "--model"]
        monkeypatch.setenv("CAPTION_ASSETS_API_KEY", "sk-right-0123456789")
        cli(*flags, endpoint.model, "--limit", 1)
        assert "stand-in" in cli(*flags, "another", code=1).text

        monkeypatch.setenv("CAPTION_ASSETS_API_KEY", "sk-wrong-0123456789")
        printed = finish(start(*flags, endpoint.model), code=1)
        assert "key" in printed
        assert "Traceback" not in printed
    dead = f"http://127.0.0.1:{free_port()}/v1"
    assert dead in cli("run", "photos", "--endpoint", dead, code=1).text

    found = status("photos")
    assert (found["captioned"], found["failed"], found["retryable"]) == (1, 0, {})
    written = [file.read_bytes() for file in Path().rglob("*") if file.is_file()]
    assert not any(b"-0123456789" in data for data in [*written, printed.encode()])


def test_two_sources_with_one_name_are_never_mixed_up(endpoint):
    added(write_folder(Path("a/photos"), [1]), endpoint, "photos")
    write_folder(Path("b/photos"), [2])
    assert "--name" in cli("add", "b/photos", code=2).text

    added("b/photos", endpoint, "other")
    cli("run", "b/photos")
    assert [row["key"] for row in exported("other")] == ["00002.jpg"]


def test_a_store_inside_the_source_is_no_part_of_it(endpoint):
    write_folder(Path(), range(3))
    for _ in range(2):
        cli("run", ".", "--name", "here", "--endpoint", endpoint.url)
    assert (status("here")["total"], asked(endpoint)) == (3, [0, 1, 2])


def test_status_names_missing_and_failed_rows_and_counts_by_endpoint(endpoint):
    endpoint.script = lambda r: "I can't help with that." if r.numbers == [0] else None
    captioned(write_parquet(Path("train.parquet"), range(9)), endpoint, chunk_size=3)
    result_files()[1].unlink()

    assert cli("status", "set", "--missing", code=1).out.split() == [
        f"train:chunk:1:idx:{row}" for row in (3, 4, 5)
    ]
    (line,) = cli("status", "set", "--failed", code=1).out.splitlines()
    assert line.startswith("train:chunk:0:idx:0") and "refusal" in line
    assert status("set", "--endpoints")["endpoints"] == {endpoint.url: 5}
    table = cli("status", code=1).out
    assert table.splitlines()[2].split()[2:] == ["66%", "9", "5", "1", "0", "3"]
    assert "failed: refusal: 1" in table


def test_a_caption_cannot_drive_the_terminal(endpoint):
    endpoint.script = lambda _: "A [bold]cat[/] on a \x1b[2Jmat."
    folder = write_folder(Path("photos"), [1])
    (folder / "00001.jpg").rename(folder / "[red]\x1b]0;x.jpg")
    printed = cli("run", "photos", "--endpoint", endpoint.url).text
    assert "[bold]cat[/]" in printed and "[red]" in printed
    assert "\x1b" not in printed


@pytest.mark.heavy
@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_bar_with_rate_and_time_left(endpoint, no_color):
    endpoint.seconds = 0.2
    added(write_folder(Path("photos"), range(12)), endpoint, engine={"concurrency": 1})
    ours, theirs = os.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    shown = b""
    with subprocess.Popen([*PROGRAM, "run", "set"], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert re.search(r"━.* \d+ of 12 rows, [\d.]+ rows/s, \d+ s left", shown.decode())
    assert bool(re.search(rb"\x1b\[(3\d|9\d)[m;]", shown)) != bool(no_color)


def test_help_and_status_import_nothing_heavy(endpoint):
    captioned(write_folder(Path("photos"), [1]), endpoint)
    for words in (["--help"], ["status", "set"]):
        line = [sys.executable, "-X", "importtime", *PROGRAM[1:], *words]
        log = subprocess.run(line, capture_output=True, text=True, check=True).stderr
        imported = {row.rpartition("|")[2].strip() for row in log.splitlines()}
        assert "typer" in imported
        assert not imported & {"dagster", "torch", "vllm", "datasets", "aiohttp", "huggingface_hub"}


def test_a_named_export_inside_the_source_is_not_read_back_but_sidecars_hide_nothing(endpoint):
    write_folder(Path("photos/cats"), range(2))
    write_folder(Path("photos/copies"), [7])
    exports = {
        "beside": {"format": "txt", "to": "photos/cats"},
        "copied": {"format": "txt", "to": "photos/copies", "pictures": True},
    }
    added("photos", endpoint, exports=exports)
    assert status("set")["total"] == 2


def test_a_moved_source_can_be_named_in_dataset_yaml_and_a_persons_comments_are_kept(endpoint):
    captioned(write_folder(Path("photos"), range(2)), endpoint)
    Path("photos").rename("moved")
    assert "--name" in cli("run", "set", code=2).text
    assert "Did you mean 'set'" in cli("run", "sett", code=2).text

    saved = Path("captions/set/dataset.yaml")
    saved.write_text(saved.read_text().replace("/photos", "/moved") + "# my note\n")
    cli("run", "set", "--concurrency", 2)
    assert endpoint.count == 2
    assert "# my note" in saved.read_text() and "concurrency: 2" in saved.read_text()


def test_a_changed_recipe_or_a_mistyped_store_does_not_pass_for_an_empty_one(endpoint):
    captioned(write_folder(Path("photos"), range(2)), endpoint)
    added("photos", endpoint, model="typo")
    for words in (["status", "set"], ["export", "set", "--to", "out.jsonl"]):
        assert "recipe has changed" in cli(*words, code=1).text
    cli("status", "--store", "captoins", code=2)
