"""Recipes of several stages, and the user's own filter."""

from pathlib import Path

import pytest

from caption_assets.errors import JobError, UsageError
from caption_assets.store.table import entries
from tests.support.cli import cli, exported
from tests.support.datasets import (
    added,
    asked,
    caption_missing,
    captioned,
    captioned_numbers,
    delete_caches,
    tally,
)
from tests.support.endpoint import StandIn, error
from tests.support.pictures import write_folder, write_parquet

STAGES = [
    {"name": "look", "prompts": ["Describe it."]},
    {"name": "shorten", "prompts": ["Shorten: {column:look}"], "text_only": True},
]

CAPTIONFLOW = """
orchestrator:
  chunk_size: 4
  dataset: {{processor_type: local_filesystem, dataset_path: photos}}
  storage: {{data_dir: ./caption_data}}
  vllm:
    model: Qwen/Qwen2.5-VL-3B-Instruct
    batch_size: 8
    stages:
      - {{name: base, prompts: ["describe this image"], output_field: captions}}
      - name: better
        prompts: ["{second} {{column:captions}}"]
        output_field: enhanced
        requires: [base]
"""


def test_a_captionflow_file_runs_and_its_second_prompt_costs_one_request_a_row(endpoint):
    write_folder(Path("photos"), range(6))
    flags = ["--config", "flow.yaml", "--endpoint", endpoint.url, "--model", endpoint.model]
    Path("flow.yaml").write_text(CAPTIONFLOW.format(second="Improve"))
    assert "batch_size" in cli("run", *flags).err
    assert len(asked(endpoint)) == 12

    Path("flow.yaml").write_text(CAPTIONFLOW.format(second="Polish"))
    cli("run", *flags)
    assert sorted(request.prompt for request in endpoint.requests) == [
        f"Polish A picture of number {number}." for number in range(6)
    ]
    assert list(exported("photos")[0]["outputs"]) == ["captions", "enhanced"]


def test_each_stage_can_have_its_own_model_and_endpoint(endpoint):
    with StandIn(model="writer") as writer:
        stages = [STAGES[0], STAGES[1] | {"model": "writer", "endpoints": [writer.url]}]
        dataset = added(write_folder(Path("photos"), range(3)), endpoint).dataset
        dataset.save_settings(dataset.saved_settings() | {"stages": stages})
        cli("run", "set")

    assert [row["captions"] for row in exported("set")] == [
        [f"A text about number {number}."] for number in range(3)
    ]
    assert (endpoint.count, writer.count) == (3, 3)
    assert not any(request.pictures for request in writer.requests)


def test_a_row_whose_second_stage_crashed_keeps_its_first_in_the_files(endpoint):
    snapshot = added(write_folder(Path("photos"), range(8)), endpoint, stages=STAGES)
    endpoint.script = lambda request: None if request.pictures else error(401)
    with pytest.raises(JobError):
        caption_missing(snapshot)
    kept = {entry.record.row for entry in entries(snapshot) if entry.outputs}
    assert kept
    assert tally(snapshot).missing == 8

    delete_caches()
    endpoint.script = None
    endpoint.reset()
    caption_missing(snapshot)
    assert asked(endpoint) == sorted(set(range(8)) - kept)
    assert tally(snapshot).captioned == 8


def test_an_unknown_column_is_refused_before_anything_is_saved(endpoint):
    with pytest.raises(UsageError, match=r"\{column:nmuber\}.*number"):
        added(write_parquet(Path("a.parquet"), range(2)), endpoint, prompts=["{column:nmuber}"])
    assert not Path("captions/set/dataset.yaml").exists()


def test_widening_a_filter_captions_only_the_newly_chosen(endpoint):
    source = write_parquet(Path("a.parquet"), range(30))
    snapshot = captioned(source, endpoint, where="number % 10 = 0", chunk_size=7)
    assert asked(endpoint) == [0, 10, 20]
    assert (tally(snapshot).skipped, tally(snapshot).missing) == (27, 0)

    assert tally(added(source, endpoint, where="number % 5 = 0")).missing == 3
    captioned(source, endpoint)
    assert asked(endpoint) == [5, 15, 25]

    narrowed = captioned(source, endpoint, where="number = 5")
    assert (captioned_numbers(narrowed), tally(narrowed).skipped) == ([5], 29)


def test_pictures_with_a_persons_sidecar_can_be_skipped_and_ours_do_not_count(endpoint):
    """CASES joycaption#49."""
    folder = write_folder(Path("photos"), range(4))
    (folder / "00001.txt").write_text("by hand")
    captioned(folder, endpoint, where="txt IS NULL")
    cli("export", "set", "--format", "txt", "--to", folder)
    write_folder(folder, [9])

    assert captioned_numbers(captioned(folder, endpoint)) == asked(endpoint) == [0, 2, 3, 9]
    assert (folder / "00001.txt").read_text() == "by hand"
