import shutil

import pytest

from tests.review.replies import captions, refusing
from tests.support.cli import cli
from tests.support.datasets import caption_missing, captioned, tally
from tests.support.endpoint import completion
from tests.support.pictures import write_folder, write_parquet
from tests.trust.printed import printed_command


def asked(endpoint):
    return sorted(request.numbers[0] for request in endpoint.requests)


def test_a_redone_caption_survives_resharding_and_a_deleted_cache(tmp_path, endpoint):
    write_parquet(tmp_path / "data/all.parquet", range(10))
    snapshot = captioned(tmp_path / "data", endpoint)
    for before, after in (("NUMBER 3.", "A second look."), ("second look", "A third look.")):
        endpoint.reset()
        endpoint.script = lambda _, text=after: text
        cli("redo", "set", "--match", before, "--no-run")
        assert tally(snapshot).retryable == {"redo": 1}
        caption_missing(snapshot)
        assert asked(endpoint) == [3]
        shutil.rmtree(tmp_path / ".cache")

    (tmp_path / "data/all.parquet").unlink()
    write_parquet(tmp_path / "data/a.parquet", range(2))
    write_parquet(tmp_path / "data/b.parquet", range(2, 10))
    endpoint.reset()
    texts = [text for (text,) in captions(captioned(tmp_path / "data", endpoint)).values()]
    assert texts[2:5] == ["A picture of number 2.", "A third look.", "A picture of number 4."]
    assert endpoint.count == 0


@pytest.mark.parametrize(
    ("words", "numbers"),
    [
        (["--key", "*[02].jpg", "--key", "00005.jpg"], [0, 2, 5]),
        (["--reason", "refusal"], [1]),
        (["--flag", "cut_off"], [4]),
        (["--key", "0000[0-3]*", "--match", "picture of"], [0, 2, 3]),
    ],
)
def test_rows_are_chosen_by_every_condition(tmp_path, endpoint, words, numbers):
    cut = completion("A picture of a heron in a pond. It is standing on", "length")
    endpoint.script = lambda request: cut if request.numbers == [4] else refusing(1)(request)
    snapshot = captioned(write_folder(tmp_path / "photos", range(6)), endpoint, chunk_size=4)
    endpoint.script = None
    endpoint.reset()
    cli("redo", "set", *words, "--no-run")
    caption_missing(snapshot)
    assert asked(endpoint) == numbers


def test_redo_runs_only_as_far_as_its_rows_and_says_what_will_not_change(tmp_path, endpoint):
    photos = write_folder(tmp_path / "photos", range(8))
    snapshot = captioned(photos, endpoint, sampling={"temperature": 0}, options={"limit": 4})
    cli("edit", "set", "00002.jpg", "A heron.")
    endpoint.reset()
    endpoint.script = lambda _: "A second look."
    said = cli("redo", "set", "--key", "0000[12].jpg").text
    assert "edit will still win in 1 row" in said
    assert "expect the same text" in said
    assert asked(endpoint) == [1, 2]
    assert list(captions(snapshot).values())[1:3] == [["A second look."], ["A heron."]]


def test_no_selector_or_no_match_is_an_error(tmp_path, endpoint):
    endpoint.script = refusing(1)
    snapshot = captioned(write_folder(tmp_path / "photos", range(3)), endpoint)
    assert "Choose rows" in cli("redo", "set", code=2).text
    assert "Its reasons: refusal" in cli("redo", "set", "--reason", "refused", code=2).text
    assert tally(snapshot).missing == 0
    assert "same text" not in cli("redo", "set", "--key", "*", "--no-run").text


def test_the_command_that_follows_no_run_captions_only_the_chosen_rows(tmp_path, endpoint):
    captioned(write_parquet(tmp_path / "all.parquet", range(10)), endpoint, options={"limit": 3})
    endpoint.reset()
    text = cli("redo", "set", "--match", "number 1.", "--no-run").text
    cli(*printed_command(text, "Next:"), code=None)
    assert asked(endpoint) == [1]
