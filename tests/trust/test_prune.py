"""`prune` keeps a row's only caption, and says what it removes in a person's terms."""

import os
from pathlib import Path

import pytest

from tests.support.cli import cli, exported, status
from tests.support.datasets import asked, delete_caches
from tests.support.pictures import write_folder
from tests.trust.printed import printed_command


@pytest.fixture
def photos(endpoint):
    folder = write_folder(Path("photos"), range(4))
    cli("run", "./photos", "--name", "set", "--endpoint", endpoint.url, "--prompt", "The good one.")
    return folder


def cost_of_going_back(endpoint):
    delete_caches()
    endpoint.script = None
    endpoint.reset()
    cli("run", "set", "--prompt", "The good one.", "--where", "true")
    assert status("set")["captioned"] == len(exported("set"))
    return asked(endpoint)


def refuse_all_but_one(endpoint):
    endpoint.script = lambda request: None if request.numbers == [0] else "I can't help with that."
    cli("run", "set", "--prompt", "The bad one.")


@pytest.mark.parametrize("flags", [(), ("--deleted",)])
def test_captions_of_rows_that_the_new_recipe_failed_are_kept(photos, endpoint, flags):
    os.utime(photos / "00003.jpg", (1000, 1000))
    refuse_all_but_one(endpoint)
    said = cli("prune", "set", "--yes", *flags).out
    assert "Keeping 3 captions of recipe" in said
    assert "1 caption of recipe" in said.partition("This will remove")[2]
    assert 'stand-in: "The good one."' in said
    assert "nothing to prune" in cli("prune", "set").out
    assert cost_of_going_back(endpoint) == [0]


def test_so_are_those_of_rows_that_a_trial_skipped(photos, endpoint):
    cli("run", "set", "--prompt", "A trial.", "--where", "key = '00002.jpg'")
    cli("prune", "set", "--yes")
    assert cost_of_going_back(endpoint) == [2]


def test_so_are_all_if_the_new_recipe_failed_every_row(photos, endpoint):
    cli("add", "set", "--prompt", "The bad one.")
    endpoint.script = lambda _: "I can't help with that."
    cli("run", "set", code=1)
    cli("prune", "set", "--yes", code=None)
    assert cost_of_going_back(endpoint) == []


def test_they_go_when_the_user_asks_and_edits_do_not(photos, endpoint):
    cli("edit", "set", "00001.jpg", "My own words.")
    refuse_all_but_one(endpoint)
    assert "3 of them are their row's only" in cli("prune", "set", "--all", "--yes").out
    assert cost_of_going_back(endpoint) == [0, 1, 2, 3]
    assert exported("set")[1]["captions"] == ["My own words."]


def test_a_deleted_pictures_likeness_goes_and_its_edit_stays(photos):
    cli("edit", "set", "00001.jpg", "My own words.")
    likenesses = Path("captions/set/edits/likenesses")
    assert len(list(likenesses.iterdir())) == 1
    (photos / "00001.jpg").unlink()
    cli("run", "set")
    cli("prune", "set", "--deleted", "--yes")
    assert list(likenesses.iterdir()) == []
    assert cli("edit", "set", "--lost").out == "00001.jpg: My own words.\n"


def test_a_picture_deleted_since_the_last_run_is_not_said_to_be_pruned(photos):
    (photos / "00002.jpg").unlink()
    refusal = cli("prune", "set", "--deleted", "--yes", code=2)
    assert "00002.jpg" in refusal.text and "Pruned." not in refusal.out

    cli(*printed_command(refusal.text, "first"))
    assert "1 caption of rows that the source" in cli("prune", "set", "--deleted", "--yes").out


def test_a_source_that_is_gone_is_pruned_by_its_last_listing(photos):
    (photos / "00002.jpg").unlink()
    cli("run", "set")
    photos.rename("elsewhere")

    done = cli("prune", "set", "--deleted", "--yes")
    assert "last listing" in done.err and "1 caption of rows that the source" in done.out
    assert status("set")["captioned"] == 3
