"""Reuse spans a store, and lives in it."""

import io
import json
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

from caption_assets.pipeline import passes
from caption_assets.pipeline.options import Notice
from caption_assets.store.claims import Claims
from caption_assets.store.key_index import KeyIndex
from caption_assets.store.results import Results
from tests.support.cli import cli
from tests.support.datasets import (
    added,
    asked,
    caption_missing,
    captioned,
    captioned_numbers,
    captions_by_key,
    delete_caches,
    tally,
)
from tests.support.pictures import painted, write_folder, write_parquet


@pytest.fixture
def first(endpoint):
    snapshot = captioned(write_folder(Path("photos"), range(3)), endpoint, "first")
    endpoint.reset()
    return snapshot


def unnamed(endpoint, name, source="photos"):
    """A dataset that takes whichever model the endpoint serves."""
    return captioned(source, endpoint, name, model=None)


def test_a_subset_and_then_the_full_set_pay_once(first, endpoint):
    delete_caches()
    full = captioned(write_parquet(Path("all.parquet"), range(5)), endpoint, "full")
    assert (asked(endpoint), captioned_numbers(full)) == ([3, 4], list(range(5)))

    cli("rm", "first", "--yes")
    assert captioned_numbers(full) == list(range(5))
    cli("rm", "full", "--yes")
    captioned("photos", endpoint, "again")
    assert asked(endpoint) == [0, 1, 2]


def test_another_prompt_or_size_of_picture_is_paid_for(first, endpoint):
    captioned("photos", endpoint, "prompted", prompts=["Another."])
    captioned("photos", endpoint, "smaller", pictures={"max_pixels": 5000})
    captioned("photos", endpoint, "system", system="Be brief.")
    assert endpoint.count == 9


def test_a_model_is_the_same_whether_named_or_served_and_no_other_is(first, endpoint):
    captioned("photos", endpoint, "named", system="Be brief.")
    endpoint.reset()
    captioned("photos", endpoint, "served", system="Be brief.", model=None)
    assert asked(endpoint) == []

    endpoint.model = "another"
    captioned("photos", endpoint, "other", system="Be brief.", model=None)
    assert asked(endpoint) == [0, 1, 2]


def test_a_name_that_another_model_answered_to_lends_nothing(endpoint):
    endpoint.any_name = True
    captioned(write_folder(Path("photos"), [1]), endpoint, "first", model="mine")
    endpoint.model = "mine"
    captioned("photos", endpoint, "second")
    assert asked(endpoint) == [1, 1]


def test_only_text_that_passes_todays_rules_is_taken(endpoint):
    replies = {0: "I can't help with that.", 1: "Sure! Here is a caption: A **red** door."}
    endpoint.script = lambda r: r.prompt if r.numbers == [2] else replies.get(r.numbers[0])
    lax = {"prompt_echo": False, "chatter": False, "markdown": False}
    old = captioned(write_folder(Path("photos"), range(4)), endpoint, "lax", rules=lax)
    assert tally(old).captioned == 3
    endpoint.script = None
    endpoint.reset()

    new = captioned("photos", endpoint, "strict")
    assert asked(endpoint) == [0, 2]
    assert captions_by_key(new)["00001.jpg"] == ["A red door."]


def test_an_older_datasets_captions_are_taken_only_of_pictures_prepared_alike(endpoint):
    folder = write_folder(Path("photos"), [0])
    (folder / "1.png").write_bytes(painted(1, format="PNG"))
    for number, alpha in ((2, 255), (3, 250)):
        picture = Image.open(io.BytesIO(painted(number)))
        picture.putalpha(alpha)
        picture.save(folder / f"{number}.png")
    (folder / "4.jpg").write_bytes(painted(4, (600, 5000)))
    captioned(folder, endpoint, "old")
    for file in Path("captions/old/manifests").glob("*.json"):
        manifest = json.loads(file.read_bytes())
        del manifest["preparation"]
        file.write_text(json.dumps(manifest), encoding="utf-8")
    endpoint.reset()

    captioned(folder, endpoint, "new")
    assert sorted(len(request.pictures) > 1 for request in endpoint.requests) == [False, True]
    assert [3] in [request.numbers for request in endpoint.requests]


def test_redo_asks_the_model_and_what_it_discards_is_lent_by_nobody(first, endpoint):
    second = captioned("photos", endpoint, "second")
    cli("redo", "second", "--key", "00001.jpg", "--no-run")
    endpoint.script = lambda _: "A third opinion."
    third = captioned("photos", endpoint, "third")
    assert (asked(endpoint), captions_by_key(third)["00001.jpg"]) == ([1], ["A third opinion."])

    endpoint.script = lambda _: "A second look."
    caption_missing(second)
    fourth = captioned("photos", endpoint, "fourth")
    assert (asked(endpoint), captions_by_key(fourth)["00001.jpg"]) == ([1], ["A second look."])
    assert captioned_numbers(first) == [0, 1, 2]


@pytest.mark.parametrize(("then", "paid"), [("nothing", []), ("rm", [1]), ("prune", [1])])
def test_what_try_paid_for_is_reused_until_it_is_removed(endpoint, then, paid):
    write_folder(Path("photos"), range(2))
    cli("try", "./photos", "--endpoint", endpoint.url)
    assert asked(endpoint) == [0, 1]
    assert captioned_numbers(unnamed(endpoint, "photos")) == [0, 1]

    Path("photos/00001.jpg").unlink()
    unnamed(endpoint, "photos")
    cli("rename", "photos", "pets")
    if then != "nothing":
        cli(then, "pets", "--yes", *["--deleted"] * (then == "prune"))
    unnamed(endpoint, "new", write_folder(Path("more"), [1]))
    assert asked(endpoint) == paid


def test_edits_are_offered_to_a_renamed_folder_and_taken_on_request(first, endpoint):
    for key in ("00001.jpg", "00002.jpg"):
        cli("edit", "first", key, "My own words.")
    second = added(Path("photos").rename("renamed"), endpoint, "second")
    said = [event.text for event in caption_missing(second) if isinstance(event, Notice)]
    assert "edit for 2 of these" in said[-1]
    assert said[-1].endswith("caption-assets edit second --from first")
    assert (asked(endpoint), captioned_numbers(second)) == ([], [0, 1, 2])

    cli("edit", "second", "00002.jpg", "Newer words.")
    assert "Took 1 edit from first" in cli("edit", "second", "--from", "first").out
    assert list(captions_by_key(second).values())[1:] == [["My own words."], ["Newer words."]]
    cli("edit", "second", "00001.jpg", "--withdraw")
    assert "Took 0 edits" in cli("edit", "second", "--from", "first").out
    assert "no dataset 'third'" in cli("edit", "second", "--from", "third", code=2).text


def test_a_damaged_dataset_stops_no_other(first, endpoint):
    Path("captions/first/manifests/000001.json").write_text("{", encoding="utf-8")
    assert captioned_numbers(captioned("photos", endpoint, "second")) == [0, 1, 2]


def test_a_host_keeps_no_results_and_a_new_one_reads_none_to_count_or_to_start(endpoint):
    write_parquet(Path("data/a.parquet"), range(30))
    snapshot = captioned("data", endpoint, chunk_size=10)
    [journal] = Path(".cache").rglob("*.sqlite")
    with closing(sqlite3.connect(journal)) as database:
        assert database.execute("SELECT count(*) FROM replies").fetchone() == (0,)

    delete_caches()
    write_parquet(Path("data/b.parquet"), [30])
    with mock.patch.object(Results, "load", autospec=True, side_effect=Results.load) as load:
        assert tally(snapshot).captioned == 30
        assert tally(captioned("data", endpoint)).captioned == 31
    assert not [call for call in load.call_args_list if snapshot.shards[0].id in call[0][1].path]

    delete_caches()
    shutil.rmtree("captions/set/index")
    endpoint.reset()
    write_parquet(Path("data/c.parquet"), [5, 30])
    assert (tally(captioned("data", endpoint)).captioned, asked(endpoint)) == (33, [])


def test_heartbeats_go_on_while_the_index_catches_up(endpoint, monkeypatch):
    beats, real_beat, real_catch_up = threading.Semaphore(0), Claims.beat, KeyIndex.catch_up

    def slow_catch_up(*arguments):
        assert all(beats.acquire(timeout=60) for _ in range(3))
        real_catch_up(*arguments)

    monkeypatch.setattr(passes, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(Claims, "beat", lambda *given: (real_beat(*given), beats.release()))
    monkeypatch.setattr(KeyIndex, "catch_up", slow_catch_up)
    assert captioned_numbers(captioned(write_folder(Path("photos"), [1]), endpoint)) == [1]
