"""The verify step, through the pipeline and a stand-in server."""

import json

import pytest

import caption_assets as ca
from caption_assets.engines.local.models import CPU_MODEL
from caption_assets.errors import UsageError
from caption_assets.store.edits import EditBatch, PartialEdit, save_batch
from caption_assets.store.records import content_hash
from caption_assets.store.table import entries
from tests.judges.helpers import (
    CAPTION,
    CHECKED,
    calls,
    column,
    dragon_on_even,
    flags,
    judging,
    run,
    sentence_in,
    table,
    with_chances,
)
from tests.support.cli import cli, exported
from tests.support.endpoint import StandIn, completion, error
from tests.support.pictures import write_folder

ONE, TWO, DRAGON = "It shows number 1.", "It shows number 2.", "A dragon flies over it."


@pytest.fixture
def photos(tmp_path, endpoint):
    endpoint.script = judging(dragon_on_even)
    return write_folder(tmp_path / "photos", [1, 2])


def verifying(**settings):
    return [CAPTION, CHECKED | settings]


def scores(results):
    return [[one["score"] for one in row] for row in column(results, "checked")]


def test_added_to_a_captioned_dataset_it_scores_each_sentence_and_repeats_no_caption(
    photos, endpoint
):
    run(photos, endpoint)
    assert calls(endpoint) == (2, 0)
    results = run(photos, endpoint, stages=verifying())
    body = endpoint.requests[0].body
    assert (body["max_tokens"], body["logprobs"], body["temperature"]) == (1, True, 0)
    assert body["messages"][0]["content"][0]["type"] == "image_url"
    assert calls(endpoint) == (0, 3)
    assert column(results, "checked")[1] == [
        {"sentence": TWO, "score": 0.9},
        {"sentence": DRAGON, "score": 0.1},
    ]
    assert column(results, "caption") == [ONE, f"{TWO} {DRAGON}"]
    assert flags(results) == [set(), {"unverified"}]


def test_a_new_threshold_or_remedy_costs_nothing_and_dropping_can_be_undone(photos, endpoint):
    results = run(photos, endpoint, stages=verifying(on_fail="drop"))
    assert calls(endpoint) == (2, 3)
    assert column(results, "caption") == [ONE, TWO]
    assert flags(results) == [set(), {"sentence_dropped"}]
    assert scores(results) == [[0.9], [0.9, 0.1]]
    assert set(exported("set")[1]["outputs"]) == {"caption", "checked"}

    results = run(photos, endpoint, stages=verifying(on_fail="drop", threshold=0.05))
    assert (column(results, "caption")[1], flags(results)) == (f"{TWO} {DRAGON}", [set(), set()])
    results = run(photos, endpoint, stages=verifying(threshold=0.95))
    assert flags(results) == [{"unverified"}] * 2
    assert column(run(photos, endpoint, stages=[CAPTION]), "caption")[1] == f"{TWO} {DRAGON}"
    assert calls(endpoint) == (0, 0)


@pytest.mark.parametrize(
    ("model", "threshold", "expected"),
    [(CPU_MODEL, None, set()), (CPU_MODEL, 0.5, {"unverified"}), ("other", None, {"unverified"})],
)
def test_a_measured_model_has_a_threshold_of_its_own(model, threshold, expected):
    with StandIn(model=model) as endpoint:
        endpoint.script = judging(None)
        stages = [CHECKED | {"of": "alt", "threshold": threshold}]
        assert flags(run(table(alt=["Maybe a cat."]), endpoint, stages=stages)) == [expected]


def test_a_renamed_file_keeps_its_shortened_caption_at_no_cost(photos, endpoint):
    run(photos, endpoint, stages=verifying(on_fail="drop"))
    endpoint.reset()
    (photos / "00002.jpg").rename(photos / "two.jpg")
    results = run(photos, endpoint)
    assert (column(results, "caption"), calls(endpoint)) == ([ONE, TWO], (0, 0))
    assert flags(results)[1] == {"sentence_dropped"}


def test_dropping_never_empties_a_caption_or_breaks_its_rules(photos, endpoint):
    texts = {1: f"{DRAGON} Maybe it is Rex.", 2: f"{TWO} Rex is a dragon."}
    endpoint.script = judging(lambda request: texts[request.numbers[0]])
    rules = {"required_phrases": ["Rex"]}
    results = run(photos, endpoint, rules=rules, stages=verifying(on_fail="drop"))
    assert column(results, "caption") == ["Maybe it is Rex.", texts[2]]
    assert flags(results) == [{"unverified", "sentence_dropped"}, {"unverified"}]


def test_later_stages_see_the_shortened_caption_wherever_the_check_is_listed(photos, endpoint):
    quote = {"name": "quote", "prompt": "Repeat: {column:caption}", "text_only": True}
    endpoint.script = judging(lambda request: dragon_on_even(request) if request.numbers else None)
    run(photos, endpoint, caption="caption", stages=[CAPTION, quote, CHECKED | {"on_fail": "drop"}])
    prompts = {request.prompt for request in endpoint.requests if not request.numbers}
    assert prompts == {f"Repeat: {ONE}", f"Repeat: {TWO}"}


def test_retry_takes_the_first_caption_that_passes_or_else_the_least_bad(photos, endpoint):
    texts = {
        1: iter([DRAGON, ONE]),
        2: iter([DRAGON, "Maybe it is a two.", "Two dragons sit there."]),
    }
    endpoint.script = judging(lambda request: next(texts[request.numbers[0]]))
    results = run(photos, endpoint, stages=verifying(on_fail="retry"))
    assert calls(endpoint) == (5, 5)
    assert column(results, "caption") == [ONE, "Maybe it is a two."]
    assert scores(results) == [[0.9], [0.4]]
    assert flags(results) == [{"retried_unverified"}, {"retried_unverified", "unverified"}]

    results = run(photos, endpoint, stages=verifying(on_fail="retry", threshold=0.3))
    assert flags(results) == [{"retried_unverified"}] * 2
    assert column(run(photos, endpoint, stages=verifying()), "caption") == [DRAGON, DRAGON]
    assert calls(endpoint) == (0, 0)


def test_redo_asks_for_the_caption_and_its_scores_again(photos, endpoint):
    run(photos, endpoint, stages=verifying(on_fail="drop"))
    endpoint.reset()
    endpoint.script = judging(lambda _: "It has squares.")
    cli("redo", "set", "--flag", "sentence_dropped")
    results = run(photos, endpoint)
    assert (column(results, "caption"), calls(endpoint)) == ([ONE, "It has squares."], (1, 1))
    assert flags(results) == [set(), set()]


def test_each_of_several_captions_is_judged_and_an_edit_outdates_only_its_own(photos, endpoint):
    endpoint.script = judging(lambda r: f"{ONE} {DRAGON}" if "second" in r.prompt else ONE)
    prompts = ["Describe it.", "Describe it a second time."]
    results = run(photos, endpoint, prompt=prompts, stages=verifying(on_fail="drop"))
    assert [row["captions"] for row in exported("set")] == [[ONE, ONE]] * 2
    assert [len(one) for one in column(results, "checked")[0]] == [1, 2]

    content = content_hash(next(entries(results.snapshot)).record.pictures)
    save_batch(
        results.snapshot.dataset.storage,
        EditBatch(captions={content: PartialEdit.of({1: "My own words."})}),
    )
    first, second = column(ca.load("set"), "checked")[0]
    assert (first, second) == ([{"sentence": ONE, "score": 0.9}], None)


def test_an_edit_has_no_score_until_it_is_withdrawn(photos, endpoint):
    run(photos, endpoint, stages=verifying())
    cli("edit", "set", "00002.jpg", "My own words.")
    assert column(ca.load("set"), "checked")[1] is None
    assert "checked" not in exported("set")[1]["outputs"]
    cli("edit", "set", "00002.jpg", "--withdraw")
    assert scores(ca.load("set"))[1] == [0.9, 0.1]


def test_quoted_sentences_follow_replace(photos, endpoint):
    run(photos, endpoint, stages=verifying())
    cli("replace", "set", "dragon", '"kite"')
    assert column(ca.load("set"), "checked")[1][1]["sentence"] == 'A "kite" flies over it.'
    assert "dragon" not in json.dumps(exported("set"))


def test_a_json_caption_is_judged_value_by_value(photos, endpoint):
    endpoint.script = judging(lambda _: json.dumps({"main_animal": "dragon", "scene": DRAGON}))
    results = run(photos, endpoint, json_schema={"type": "object"}, stages=verifying())
    assert "response_format" not in endpoint.requests[-1].body
    sentences = [one["sentence"] for one in column(results, "checked")[0]]
    assert sentences == ["main animal: dragon", DRAGON]


def test_a_source_column_is_judged_and_an_empty_one_costs_nothing(endpoint):
    endpoint.script = judging(dragon_on_even)
    source = table(caption=[DRAGON, " "])
    results = run(source, endpoint, stages=verifying(of="source_caption"))
    assert calls(endpoint) == (2, 1)
    assert column(results, "checked") == [[{"sentence": DRAGON, "score": 0.1}], None]


def test_another_model_at_another_place_can_judge(photos, endpoint):
    with StandIn(model="judge") as judge:
        judge.script = endpoint.script
        stages = verifying(model="judge", endpoints=[judge.url])
        run(photos, endpoint, stages=stages)
        assert (calls(endpoint), calls(judge)) == ((2, 0), (0, 3))
        run(photos, endpoint)  # --model and --endpoint mean the captions'.
        assert (calls(endpoint), calls(judge)) == ((0, 0), (0, 0))


def test_a_text_only_caption_is_judged_by_the_model_that_saw_the_picture(photos, endpoint):
    with StandIn(model="blind") as blind:
        short = {"name": "short", "prompt": "Shorten: {column:long}", "text_only": True}
        short |= {"model": "blind", "endpoints": [blind.url]}
        run(photos, endpoint, stages=[{"name": "long"}, short, CHECKED])
        assert (calls(endpoint), calls(blind)) == ((2, 2), (2, 0))


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        (completion("Yes"), 1.0),
        (completion("**No**, it is not."), 0.0),
        (completion("<think>No, wait.</think>Answer: yes"), 1.0),
        (with_chances("Yes", {" Yes": 0.3, "yes": 0.3, "No": 0.2, "The": 0.2}), 0.75),
        (with_chances("**No", {"**": 1}, {"No": 0.8, "Yes": 0.2}), 0.2),
        (with_chances("Yes", {"No": 1}, {"</think>": 1}, {"\n": 1}, {"Yes": 0.7, "No": 0.3}), 0.7),
        (completion("Nobody knows."), None),
    ],
)
def test_replies_are_read_with_or_without_probabilities(tmp_path, endpoint, reply, score):
    endpoint.script = lambda request: reply if sentence_in(request) else ONE
    results = run(write_folder(tmp_path / "one", [1]), endpoint, stages=verifying(on_fail="drop"))
    assert (scores(results), column(results, "caption")) == ([[score]], [ONE])
    assert flags(results) == [set() if score and score >= 0.5 else {"unverified"}]


def test_a_server_that_refuses_logprobs_is_asked_without(photos, endpoint):
    def script(request):
        if "logprobs" in request.body:
            return error(400, "Unsupported parameter: 'logprobs'.", param="logprobs")
        if sentence := sentence_in(request):
            return "No." if "dragon" in sentence else "Yes."
        return dragon_on_even(request)

    endpoint.script = script
    assert scores(run(photos, endpoint, concurrency=1, stages=verifying())) == [[1], [1, 0]]
    assert sum("logprobs" in request.body for request in endpoint.requests) == 1


def test_a_model_that_reasons_first_is_given_room_from_then_on(photos, endpoint):
    def script(request):
        if request.body["max_tokens"] == 1:
            return completion("<think>", "length")
        return "<think>Hm.</think>Yes" if sentence_in(request) else dragon_on_even(request)

    endpoint.script = script
    assert scores(run(photos, endpoint, concurrency=1, stages=verifying())) == [[1], [1, 1]]
    assert calls(endpoint) == (2, 4)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([CHECKED], "has no text to judge"),
        (verifying(of="alt"), "judges 'alt', but no column"),
        (verifying(prompt="Is it true?"), "names {column:sentence}"),
        (verifying(best_of=2), "no use for `best_of`"),
        ([CAPTION | {"json_schema": {}}, CHECKED | {"on_fail": "drop"}], "needs plain text"),
        ([*verifying(on_fail="drop"), CHECKED | {"name": "b", "on_fail": "retry"}], "both change"),
    ],
)
def test_a_mistake_is_named_before_any_request(photos, endpoint, stages, message):
    with pytest.raises(UsageError, match=message):
        run(photos, endpoint, stages=stages)
    assert not endpoint.requests


def test_retry_cannot_take_turns_between_two_local_models(photos):
    stages = verifying(on_fail="retry", model="org/judge")
    with pytest.raises(UsageError, match="loaded one after the other"):
        ca.caption(photos, engine="cpu", model="org/writer", stages=stages, progress=False)


@pytest.mark.parametrize(("model", "detail"), [(CPU_MODEL, "high"), ("another", None)])
def test_only_a_model_that_gains_by_it_is_asked_to_look_closely(photos, endpoint, model, detail):
    endpoint.model = model
    run(photos, endpoint, stages=verifying())

    def asked_for(request):
        parts = request.body["messages"][0]["content"]
        return next(part["image_url"] for part in parts if "image_url" in part).get("detail")

    found = {(bool(sentence_in(one)), asked_for(one)) for one in endpoint.requests}
    assert found == {(False, None), (True, detail)}
