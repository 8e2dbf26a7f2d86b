"""A caption is paid for once."""

import random
import shutil
from pathlib import Path

import pytest

from tests.support.datasets import (
    asked,
    captioned,
    captioned_numbers,
    captions_by_key,
    delete_caches,
    tally,
)
from tests.support.pictures import painted, write_folder, write_parquet


@pytest.mark.parametrize("caches", ["kept", "deleted", "corrupted"])
def test_a_reshuffled_revision_costs_only_its_new_pictures(endpoint, caches):
    """CASES: the same pictures re-sharded, plus 10 new."""
    for shard in range(3):
        write_parquet(Path(f"data/old-{shard}.parquet"), range(shard * 100, shard * 100 + 100))
    captioned("data", endpoint, chunk_size=100)
    assert len(asked(endpoint)) == 300

    numbers = list(range(20, 310))
    random.Random(0).shuffle(numbers)
    shutil.rmtree("data")
    for shard in range(5):
        write_parquet(Path(f"data/new/{shard}.parquet"), numbers[shard::5], row_group_size=13)
    if caches == "deleted":
        delete_caches()
    if caches == "corrupted":
        for file in filter(Path.is_file, Path(".cache").rglob("*")):
            file.write_bytes(b"junk" * 2000)
    snapshot = captioned("data", endpoint, chunk_size=37)

    assert asked(endpoint) == list(range(300, 310))
    assert sorted(captioned_numbers(snapshot)) == list(range(20, 310))


def test_renaming_moving_touching_and_writing_sidecars_cost_nothing(endpoint):
    folder = write_folder(Path("photos"), range(6))
    captioned(folder, endpoint)
    (folder / "nested").mkdir()
    (folder / "00001.jpg").rename(folder / "nested/1.jpg")
    (folder / "00002.jpg").touch()
    (folder / "00003.txt").write_text("written by a person")
    folder.rename("moved")

    assert sorted(captioned_numbers(captioned("moved", endpoint))) == list(range(6))
    assert asked(endpoint) == list(range(6))


def test_a_changed_picture_under_the_same_name_gets_its_own_caption(endpoint):
    folder = write_folder(Path("photos"), range(2))
    captioned(folder, endpoint)
    (folder / "00000.jpg").write_bytes(painted(77))

    assert captions_by_key(captioned(folder, endpoint)) == {
        "00001.jpg": ["A picture of number 1."],
        "00000.jpg": ["A picture of number 77."],
    }


def test_duplicates_that_are_in_flight_together_share_one_request(endpoint):
    endpoint.seconds = 0.1
    numbers = [number % 5 for number in range(100)]
    snapshot = captioned(write_parquet(Path("a.parquet"), numbers), endpoint)
    assert asked(endpoint) == list(range(5))
    assert captioned_numbers(snapshot) == numbers


def test_a_new_prompt_costs_only_itself_and_the_old_recipe_is_free_to_return_to(endpoint):
    folder = write_folder(Path("photos"), range(4))
    first = captioned(folder, endpoint, prompts=["One."])
    endpoint.reset()
    captioned(folder, endpoint, prompts=["Two.", "One."])
    assert [request.prompt for request in endpoint.requests] == ["Two."] * 4

    endpoint.stop()
    again = captioned(folder, endpoint, prompts=["One."], engine={"concurrency": 3})
    assert [c.partition for c in again.chunks()] == [c.partition for c in first.chunks()]
    assert tally(again).captioned == 4


def test_new_rules_judge_old_replies_again_and_ask_only_where_they_fail(endpoint):
    folder = write_folder(Path("photos"), range(4))
    endpoint.script = lambda r: "A stunning vista." if r.numbers == [2] else None
    captioned(folder, endpoint)
    endpoint.script = None
    endpoint.reset()

    snapshot = captioned(folder, endpoint, rules={"banned_phrases": ["stunning"]})
    assert asked(endpoint) == [2]
    assert captioned_numbers(snapshot) == list(range(4))


def test_a_refusal_is_not_paid_for_again_under_a_new_name(endpoint):
    folder = write_folder(Path("photos"), range(3))
    endpoint.script = lambda r: "I can't help with that." if r.numbers == [1] else None
    captioned(folder, endpoint)
    (folder / "00001.jpg").rename(folder / "1.jpg")
    delete_caches()
    endpoint.reset()

    assert tally(captioned(folder, endpoint)).reasons == {"refusal": 1}
    assert asked(endpoint) == []
