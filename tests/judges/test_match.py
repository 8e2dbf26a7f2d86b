"""The match step, `best_of`, `--check` and `--best-match`, with a stand-in for SigLIP."""

import itertools
from pathlib import Path

import pyarrow as pa
import pytest

import caption_assets as ca
from caption_assets.errors import UsageError
from caption_assets.steps.judges import match
from tests.judges.helpers import (
    CAPTION,
    CHECKED,
    MATCH,
    calls,
    column,
    dragon_on_even,
    flags,
    judging,
    run,
    table,
)
from tests.support.cli import cli, exported, status
from tests.support.pictures import painted, write_folder

ALT = {"name": "alt_match", "kind": "match", "of": "alt"}
FIRST, GOOD, BETTER = "It is number 1.", "A good number 1.", "A good, good number 1."


@pytest.fixture
def photos(tmp_path):
    return write_folder(tmp_path / "photos", [1, 2])


@pytest.fixture
def photo(tmp_path):
    return write_folder(tmp_path / "photo", [1])


def in_turn(*texts):
    replies = iter(texts)
    return judging(lambda _: next(replies))


def test_a_caption_on_the_wrong_picture_is_flagged_and_a_new_threshold_scores_nothing(
    photos, endpoint, siglip
):
    endpoint.script = lambda _: FIRST
    results = run(photos, endpoint, stages=[CAPTION, MATCH])
    assert results.to_arrow().schema.field("match").type == pa.float64()
    assert (column(results, "match"), flags(results)) == ([0.2, 0.0], [set(), {"low_match"}])
    results = run(photos, endpoint, stages=[CAPTION, MATCH | {"threshold": 0.3}])
    assert flags(results) == [{"low_match"}] * 2
    assert (len(siglip.texts), calls(endpoint)) == (2, (2, 0))


def test_every_picture_of_a_row_is_scored(endpoint, siglip):
    source = pa.table({"left": [painted(1)], "right": [painted(2)]})
    run(source, endpoint, image_column=["left", "right"], stages=[CAPTION, MATCH])
    assert siglip.batches == [[([1, 2], "A picture of number 1 and 2.")]]


def test_check_adds_both_stages_and_a_run_reuses_what_try_asked(photos, endpoint, siglip):
    endpoint.script = judging(dragon_on_even)
    server = ("--endpoint", endpoint.url, "--name", "set")
    tried = cli("try", photos, *server, "--check").out
    assert "match: 0.2" in tried and "unverified" in tried
    assert calls(endpoint) == (2, 3)
    cli("run", photos, *server)
    cli("run", "set", "--check")
    assert calls(endpoint) == (0, 0)
    assert ca.load("set").to_arrow().column_names[-2:] == ["match", "checked"]
    assert status("set")["flags"] == {"unverified": 1}
    cli("export", "set", "--to", "out.parquet", "--where", "match > 0.1")
    cli("report", "set")
    cli("run", "set", "--no-check")
    assert (status("set")["flags"], calls(endpoint)) == ({}, (0, 0))


def test_check_leaves_the_recipes_own_judge_in_its_place(photos, endpoint, siglip):
    endpoint.script = judging(dragon_on_even)
    own = CHECKED | {"name": "mine", "on_fail": "drop"}
    results = run(photos, endpoint, check=True, stages=[CAPTION, own])
    assert [stage.name for stage in results.snapshot.recipe.stages] == ["caption", "mine", "match"]
    assert sorted(siglip.texts) == ["It shows number 1.", "It shows number 2."]


def test_best_of_keeps_the_best_sample_and_pays_for_each_once(photo, endpoint, siglip):
    endpoint.script = in_turn(FIRST, GOOD, "Number 7 is there.", BETTER)
    run(photo, endpoint, sampling={"temperature": 0, "seed": 5})
    endpoint.reset()
    assert column(run(photo, endpoint, best_of=3), "caption") == [GOOD]
    sampling = [(one.body["temperature"], one.body["seed"]) for one in endpoint.requests]
    assert sampling == [(0.7, 1005), (0.7, 2005)]

    results = run(photo, endpoint, best_of=4, stages=[CAPTION, MATCH])
    assert (column(results, "caption"), column(results, "match")) == ([BETTER], [0.22])
    assert flags(results) == [set()]  # The sample that matched badly flags nothing.
    assert exported("set")[0]["outputs"] == {"match": ["0.22"], "caption": [BETTER]}
    assert column(run(photo, endpoint, best_of=1), "caption") == [FIRST]
    assert (calls(endpoint), len(siglip.texts)) == ((3, 0), 4)


def test_a_sample_that_breaks_a_rule_is_passed_over(photos, endpoint, siglip):
    replies = {1: iter(["A banned number 1.", FIRST]), 2: itertools.repeat("It is banned.")}
    endpoint.script = lambda request: next(replies[request.numbers[0]])
    results = run(photos, endpoint, best_of=2, rules={"banned_phrases": ["banned"], "attempts": 1})
    assert column(results, "status") == ["captioned", "failed"]
    assert (column(results, "caption")[0], flags(results)[0]) == (FIRST, set())
    assert column(results, "reason")[1].startswith("banned")


def test_a_retry_samples_another_round_of_candidates(photo, endpoint, siglip):
    endpoint.script = in_turn("A dragon.", "A good dragon, number 1.", FIRST, GOOD)
    results = run(photo, endpoint, best_of=2, stages=[CAPTION, CHECKED | {"on_fail": "retry"}])
    assert (column(results, "caption"), calls(endpoint)) == ([GOOD], (4, 2))
    cli("redo", "set", "--recheck")
    assert (column(run(photo, endpoint), "caption"), calls(endpoint)) == ([GOOD], (0, 0))


def test_another_dataset_borrows_each_sample_as_that_sample(photo, endpoint, siglip):
    endpoint.script = in_turn(FIRST, GOOD)
    cli("run", photo, "--endpoint", endpoint.url, "--name", "unnamed", "--best-of", 2)
    assert column(run(photo, endpoint, best_of=2), "caption") == [GOOD]
    assert calls(endpoint) == (2, 0)


def test_best_match_takes_the_better_text_but_never_a_persons(endpoint, siglip):
    source = table(alt=["A good 1", "IMG_0042", None, "A good 4", "A good 5"])
    results = run(source, endpoint, stages=[CAPTION, MATCH, ALT])
    assert column(results, "alt_match") == [0.21, 0.0, None, 0.21, 0.21]
    assert flags(results)[1] == {"low_match_alt_match"}
    keys = column(results, "key")
    cli("edit", "set", keys[3], "My own words.")
    cli("edit", "set", keys[4], "A picture of number 5.")
    assert column(ca.load("set"), "match")[3:] == [None, 0.2]
    assert [row["captions"][0] for row in exported("set", "--best-match")] == [
        "A good 1",
        "A picture of number 2.",
        "A picture of number 3.",
        "My own words.",
        "A picture of number 5.",
    ]


def test_best_match_says_what_it_needs(photo, endpoint, siglip):
    run(photo, endpoint, stages=[CAPTION, MATCH])
    assert "of: alt" in cli("export", "set", "--to", "a.jsonl", "--best-match", code=2).text


def test_changed_alt_text_is_scored_again(photo, endpoint, siglip):
    stages = [CAPTION, ALT | {"of": "txt"}]
    (photo / "00001.txt").write_text("IMG_0042")
    assert flags(run(photo, endpoint, stages=stages)) == [{"low_match"}]
    (photo / "00001.txt").write_text("The number 1")
    assert column(run(photo, endpoint), "alt_match") == [0.2]
    assert calls(endpoint) == (1, 0)


@pytest.mark.parametrize("settings", [{"check": True}, {"best_of": 2}])
def test_without_torch_nothing_is_asked_or_saved(photo, endpoint, monkeypatch, settings):
    monkeypatch.setattr(match, "NEEDS", ("a_module_that_is_not_installed",))
    with pytest.raises(UsageError, match=r"needs torch.*install.*\[cpu\]"):
        run(photo, endpoint, **settings)
    assert not endpoint.requests and not Path("captions/set/dataset.yaml").exists()
