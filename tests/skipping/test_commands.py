"""`--skip` on the command line and under Dagster."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from caption_assets import CaptionDatasetComponent
from caption_assets.library.keywords import settings_from
from caption_assets.settings.reading import read_yaml
from tests.api.helpers import run
from tests.skipping.helpers import ALL, calls, mixed_folder, outcomes, sharp, shrunk
from tests.support.cli import cli, exported, status
from tests.support.dagster_runs import instance, materialize  # noqa: F401
from tests.support.datasets import added

FLAGS = ("--skip", "tiny", "--skip", "blurry", "--skip", "duplicate")


def test_every_command_accounts_for_skipped_rows(endpoint):
    said = cli("run", mixed_folder(), "--endpoint", endpoint.url, *FLAGS).out
    assert "skipped: blurry: 1, duplicate: 1, tiny: 1" in said
    assert "--skip none" in said
    assert status("photos")["skipped"] == 3
    listed = cli("status", "photos", "--skipped").out.splitlines()
    assert len(listed) == 3
    assert "a-copy.jpg  duplicate  It repeats b-best.jpg" in listed[0]

    said = cli("export", "photos", "--format", "txt", "--to", "out").text
    assert sorted(path.stem for path in Path("out").glob("*.txt")) == ["b-best", "c-other"]
    assert "3 row(s) are skipped" in said
    assert "incomplete" not in said
    reasons = [row.get("reason") for row in exported("photos", "--rows", "all")]
    assert reasons == ["duplicate", None, None, "blurry", "tiny"]
    cli("report", "photos", "--to", "report.html")
    assert "blurry: 1, duplicate: 1, tiny: 1" in Path("report.html").read_text(encoding="utf-8")

    Path("photos/new.jpg").write_bytes(sharp(7))
    files = sorted(Path("captions").rglob("*"))
    assert json.loads(cli("diff", "photos", "--skip", "none", "--json").out)["missing"] == 4
    said = cli("diff", "photos").text
    assert "1 row to caption" in said
    assert "1 row(s) are not measured yet" in said
    assert sorted(Path("captions").rglob("*")) == files
    assert calls(endpoint) == 2


def test_try_judges_its_sample(endpoint):
    said = cli("try", mixed_folder(), "--endpoint", endpoint.url, *FLAGS).out

    assert "duplicate: It repeats b-best.jpg." in said
    assert "blurry: Its sharpness" in said
    assert calls(endpoint) == 2


@pytest.mark.parametrize(
    ("value", "remedy"),
    [("blury", "tiny, blurry, duplicate"), ("tiny=big", "tiny=256"), ("blurry=7", "blurry")],
)
def test_a_bad_value_is_refused(value, remedy):
    assert remedy in cli("add", mixed_folder(), "--skip", value, code=2).err


@pytest.mark.parametrize(
    ("typed", "reasons", "thresholds"),
    [
        ("Tiny,blurry", ["tiny", "blurry"], None),
        ("DUPLICATES tiny", ["tiny", "duplicate"], None),
        ("blurry=0,35, tiny = 512px", ["tiny", "blurry"], {"blurry": 0.35, "tiny": 512}),
        ({"duplicate", "tiny"}, ["tiny", "duplicate"], None),
        *((nothing, [], None) for nothing in ("None", "", False, [])),
    ],
)
def test_the_flag_is_read_as_people_type_it(typed, reasons, thresholds):
    found = settings_from({"skip": typed})
    assert (found["skip"], found.get("skip_thresholds")) == (reasons, thresholds)


def test_the_setting_is_read_as_people_type_it():
    assert read_yaml(b"skip: Tiny, duplicates", "a.yaml") == {"skip": ["tiny", "duplicate"]}
    assert read_yaml(b"skip: none", "a.yaml") == {"skip": []}


def test_a_dataset_that_was_added_for_a_look_can_go_to_an_endpoint(endpoint):
    cli("add", mixed_folder(), "--name", "set", *FLAGS)
    cli("run", "set", "--endpoint", endpoint.url)
    assert (status("set")["captioned"], calls(endpoint)) == (2, 2)


def test_a_model_that_was_chosen_is_still_asked_of_an_endpoint(endpoint):
    cli("add", mixed_folder(), "--name", "set", "--model", "org/chosen")
    assert "org/chosen" in cli("run", "set", "--endpoint", endpoint.url, code=1).text


def test_a_table_export_of_all_rows_has_the_skipped_ones_columns(endpoint):
    Path("list.jsonl").write_text(
        "\n".join(
            json.dumps({"image": str(path), "note": None if "best" in path.name else path.stem})
            for path in sorted(Path(mixed_folder()).iterdir())
            if "other" not in path.name
        )
    )
    run("list.jsonl", endpoint, skip=ALL).export("all.parquet", format="parquet", rows="all")

    assert pq.read_table("all.parquet")["note"].to_pylist() == ["a-copy", None, "d-soft", "e-icon"]


def test_a_backfill_of_the_lesser_copies_first_pays_for_none(instance, endpoint):  # noqa: F811
    from caption_assets.orchestration.local import publish

    Path("shards").mkdir()
    pq.write_table(pa.table({"image": [shrunk(sharp(1)), sharp(2)]}), "shards/a.parquet")
    pq.write_table(pa.table({"image": [sharp(1), shrunk(sharp(2))]}), "shards/b.parquet")
    publish(snapshot := added("shards", endpoint, skip="duplicate"))

    for chunk in snapshot.chunks():
        assert materialize(
            instance, f"set/{chunk.place.asset}", partition_key=chunk.partition
        ).success
        assert calls(endpoint) == 1
    assert status("set")["skipped_for"] == {"duplicate": 2}


def test_the_component_takes_the_settings(instance, endpoint, tmp_path):  # noqa: F811
    declared = {
        "name": "set",
        "source": {"location": mixed_folder()},
        "engine": {"endpoints": [endpoint.url]},
        "skip": ALL,
        "skip_thresholds": {"tiny": 16},
    }
    defs = CaptionDatasetComponent.resolve_from_yaml(yaml.safe_dump(declared)).definitions(tmp_path)

    assert materialize(instance, "set/dataset/source", "set/dataset/captions", defs=defs).success

    assert (outcomes()["d-soft.jpg"], calls(endpoint)) == ("blurry", 3)
