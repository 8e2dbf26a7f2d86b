"""`replace`, and the shared phrases that `report` finds for it."""

from pathlib import Path

import pytest

import caption_assets as ca
from caption_assets.exports.run import content_version
from caption_assets.review.gallery.rows import described
from caption_assets.review.phrases import shared_phrases
from caption_assets.store.replacements import Replacements
from caption_assets.store.table import entries
from caption_assets.store.versions import captions_version
from tests.support.cli import cli, exported
from tests.support.pictures import write_folder


@pytest.fixture
def photos(endpoint):
    cli("run", write_folder(Path("photos"), range(2)), "--endpoint", endpoint.url)


def captions():
    """What an export, the API and the gallery all show."""
    results = ca.load("photos")
    texts = [row["captions"][0] for row in exported("photos")]
    assert results.to_arrow()["caption"].to_pylist() == texts
    assert [described(entry)["shown"][0]["text"] for entry in entries(results.snapshot)] == texts
    return texts


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        ("A woman and a womanly hat.", "a woman", "ohwx", "ohwx and a womanly hat."),
        ("A cat (big).", "(big)", r"\1", r"A cat \1."),
        ("hd, hd, cat, hd, mat, hd", "hd", "", "cat, mat"),
        ("A very big cat, very.", "very", "", "A big cat."),
        ("A cat. Nice. A mat.", "nice", "", "A cat. A mat."),
        ("Cat.", "cat", "", "Cat."),
        ("一只猫在睡觉", "猫", "狗", "一只狗在睡觉"),
    ],
)
def test_a_rule_replaces_whole_words_and_leaves_no_gap(text, old, new, expected):
    assert Replacements({old: new}).apply(text) == expected


def test_a_rule_covers_later_captions_and_can_be_withdrawn(photos, endpoint):
    assert "2 rows" in cli("replace", "photos", "picture", "fine picture").out
    write_folder(Path("photos"), range(3))
    cli("run", "photos")
    assert captions() == [f"A fine picture of number {n}." for n in range(3)]
    assert "'picture' becomes 'fine picture'" in cli("replace", "photos").out

    cli("replace", "photos", "Picture", "--withdraw")
    assert captions() == [f"A picture of number {n}." for n in range(3)]
    assert endpoint.count == 3


def test_an_edit_stays_as_written_and_hides_nothing_newer(photos):
    cli("edit", "photos", "00000.jpg", "My picture.")
    assert "1 edit" in cli("replace", "photos", "picture", "photo").err
    assert captions() == ["My picture.", "A photo of number 1."]
    assert "hides" not in cli("export", "photos", "--to", "all.jsonl").err


def test_dagster_sees_a_new_version_of_the_captions(photos):
    def versions():
        snapshot = ca.load("photos").snapshot
        return {content_version(snapshot), captions_version(snapshot)}

    before = versions()
    cli("replace", "photos", "picture", "photo")
    assert versions().isdisjoint(before)


def test_mistakes_store_no_rule(photos):
    for words in (["cat"], [" ", "dog"], ["cat", "--withdraw"], ["cat", "dog", "--withdraw"]):
        cli("replace", "photos", *words, code=2)
    assert "no replacements" in cli("replace", "photos").out


def test_only_the_longest_form_of_a_shared_phrase_is_listed():
    texts = [f"The image shows a {thing}, in soft light." for thing in ("cat", "dog", "hat")]
    assert shared_phrases([*texts, "A bus in the rain."]) == [
        ("in soft light", 3),
        ("the image shows a", 3),
    ]
