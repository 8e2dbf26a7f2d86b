"""What was paid for and not chosen, and rows that a judge cannot judge."""

import itertools
import json
from pathlib import Path

import pyarrow as pa
import pytest

from caption_assets.store.table import entries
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
    sentence_in,
)
from tests.review.galleries import gallery
from tests.support.cli import cli, exported
from tests.support.endpoint import error
from tests.support.pictures import write_folder
from tests.support.web import PictureHost

CAPTIONS = ["It shows number 1.", "It shows number 2. A dragon flies over it."]
A_CENT_A_REPLY = {"price": {"input": 100, "output": 0}}


@pytest.fixture
def photos(endpoint):
    endpoint.script = judging(dragon_on_even)
    return write_folder(Path("photos"), [1, 2])


def numbered_samples():
    numbers = itertools.count(100)
    return judging(lambda _: f"It is sample {next(numbers)}. A dragon flies over it.")


def blocked():
    return error(400, "It breaks the content policy.")


@pytest.mark.parametrize("on_fail", ["flag", "drop", "retry"])
def test_a_blocked_question_leaves_the_caption_with_no_score(photos, endpoint, siglip, on_fail):
    usual = endpoint.script
    endpoint.script = lambda r: blocked() if sentence_in(r) and r.numbers == [2] else usual(r)
    results = run(photos, endpoint, stages=[CAPTION, CHECKED | {"on_fail": on_fail}, MATCH])

    assert column(results, "caption") == CAPTIONS
    assert (column(results, "checked")[1], column(results, "match")) == (None, [0.2, 0.2])
    assert flags(results) == [set(), {"check_failed"}]
    assert "content_filter" in list(entries(results.snapshot))[1].record.detail

    endpoint.script = usual
    endpoint.reset()
    results = run(photos, endpoint, stages=[CAPTION, CHECKED])
    assert (flags(results), calls(endpoint)) == ([set(), {"unverified"}], (0, 2))


def test_a_blocked_retry_leaves_the_first_caption_and_its_scores(photos, endpoint):
    run(photos, endpoint)
    endpoint.script = judging(lambda _: blocked())
    results = run(photos, endpoint, stages=[CAPTION, CHECKED | {"on_fail": "retry"}])

    assert column(results, "caption") == CAPTIONS
    assert [one["score"] for one in column(results, "checked")[1]] == [0.9, 0.1]
    assert flags(results)[1] >= {"check_failed", "unverified"}


@pytest.mark.parametrize("settings", [{"check": True}, {"best_of": 3}])
def test_a_link_that_has_died_since_keeps_its_caption(endpoint, siglip, settings):
    endpoint.script = judging(dragon_on_even)
    with PictureHost() as host:
        urls = pa.table({"url": [host.url(1), host.url(2)]})
        run(urls, endpoint, allow_private_hosts=True)
        host.script = lambda request: error(404) if host.url(2).endswith(request.path) else None
        results = run(urls, endpoint, allow_private_hosts=True, **settings)

    assert column(results, "caption") == CAPTIONS
    assert flags(results) == [set(), {"check_failed"}]


def test_drafts_reach_no_export_or_page(photos, endpoint, siglip):
    endpoint.script = numbered_samples()
    stages = [CAPTION | {"best_of": 3}, CHECKED | {"on_fail": "drop"}]
    with gallery(run(photos, endpoint, stages=stages).snapshot) as client:
        fields = [[one["field"] for one in row["outputs"]] for row in client.rows()]

    assert fields == [["caption", "checked"]] * 2
    for row in exported("set"):
        assert [one["stage"] for one in row["provenance"]] == ["checked", "caption"]
    cli("try", "set", "--to", "try.html")
    page = Path("try.html").read_text()
    assert "/draft" not in page
    assert page.index('"label">caption<') < page.index('"label">checked<') < page.index("0.90 · ")
    assert (
        sum(f"It is sample {number}." in page for number in range(100, endpoint.count + 100)) == 2
    )


def test_diff_counts_and_prices_every_sample(photos, endpoint, siglip):
    endpoint.script = numbered_samples()
    Path("price.yaml").write_text(json.dumps({"engine": A_CENT_A_REPLY}))
    run(photos, endpoint, config="price.yaml")
    found = json.loads(cli("diff", "set", "--best-of", 4, "--json").out)
    assert (found["most_calls"], found["cost"]) == (8, 0.08)
    assert "the stage 'checked' has not replied" in cli("diff", "set", "--check").text

    endpoint.reset()
    stages = [CAPTION | {"best_of": 2}, CHECKED | {"on_fail": "retry", "attempts": 3}]
    run(write_folder(Path("others"), [3]), endpoint, stages=stages)
    assert calls(endpoint) == (6, 6)
    write_folder(Path("others"), [4])
    found = json.loads(cli("diff", "set", "--json").out)
    assert (found["most_calls"], found["cost"]) == (6, 0.12)
    assert "plus one for each sentence" in cli("diff", "set").text
