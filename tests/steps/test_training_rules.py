"""The subject's name in a caption, and the shape of tags."""

from pathlib import Path

import pytest

from caption_assets.engines.verdict import Reply
from tests.steps.test_plan import plan
from tests.support.cli import cli, exported
from tests.support.pictures import write_folder

PROSE = "A small brown dog is running across a wide green field, under a blue sky."


def stage_and_call(values, **settings):
    (stage,) = plan(**settings).stages
    return stage, next(stage.calls_for(values))


def fault(text, values=None, **settings):
    stage, call = stage_and_call(values or {}, **settings)
    return stage.judge(Reply(text, "stop"), call).fault


@pytest.mark.parametrize(
    ("text", "subject", "expected"),
    [
        ("Rex runs on grass.", "rex", None),
        ("Rexford runs on grass.", "rex", "missing_phrase"),
        ("Rex runs on sand.", "rex", "missing_phrase"),
        ("A dog runs on grass.", "", None),
    ],
)
def test_each_required_phrase_must_be_there_as_whole_words(text, subject, expected):
    rules = {"required_phrases": ["{column:subject}", "grass"]}
    assert fault(text, {"subject": subject}, rules=rules) == expected


def test_prose_is_no_list_of_tags_unless_it_is_stored_already():
    assert fault(PROSE, preset="tags") == "not_tags"
    assert fault("dog, green field, running, blue sky", preset="tags") is None
    assert fault(PROSE, preset="tags", rules={"not_tags": False}) is None
    assert fault(PROSE, preset="short") is None
    stage, call = stage_and_call({}, preset="tags")
    assert stage.check_stored(Reply(PROSE, "stop"), (), call).text == PROSE


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A cat is sleeping, curled up", "not_tags"),
        ("Cat with green eyes.", "not_tags"),
        ("sofa, cat with green eyes.", None),
        ("Cover subjects: cat, eyes, fur, nose.", "not_tags"),
        ("1. Subjects: elephants\n2. Actions: drinking water\n3. Setting: savanna", "not_tags"),
        ("cat, sleeping, style: watercolour, this is fine, red sofa", None),
    ],
)
def test_a_short_sentence_or_a_form_is_no_list_of_tags(text, expected):
    assert fault(text, preset="tags") == expected


def test_a_subject_changes_only_a_recipe_that_names_it():
    assert plan(subject="rex").id == plan().id
    assert plan(preset="style", subject="rex").id != plan(preset="style", subject="max").id


def test_another_subject_is_captioned_anew_and_a_reply_without_it_fails(endpoint):
    write_folder(Path("dogs/10_rex"), [1])
    endpoint.script = lambda request: "Here rex sits beside max on a rug."
    cli("run", "dogs", "--preset", "character", "--endpoint", endpoint.url)
    cli("run", "dogs", "--subject", "max")
    first, second = (request.prompt for request in endpoint.requests)
    assert "called rex." in first
    assert "called max." in second
    assert exported("dogs", "--template", "{column:subject}")[0]["captions"] == ["max"]

    assert "missing_phrase: 1" in cli("run", "dogs", "--subject", "bella", code=None).text
