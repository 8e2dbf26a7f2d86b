"""Changes to many rows from the command line, and taking them back."""

from pathlib import Path

import pyarrow as pa
import pytest

from caption_assets.review import bulk, expressions
from caption_assets.review.columns import word_counts
from caption_assets.review.current import Current
from caption_assets.review.selection import Query
from caption_assets.review.tags import tags_in, with_tag, without_tag
from caption_assets.review.undo import undo
from caption_assets.steps.text import count_words
from tests.review.replies import captions, refusing
from tests.support.cli import cli
from tests.support.datasets import caption_missing, captioned, tally
from tests.support.pictures import painted, write_folder

ALL = ("--key", "*")
MODELS = [f"A picture of number {number}." for number in (1, 2, 3)]


@pytest.fixture
def snapshot(endpoint):
    return captioned(write_folder(Path("photos"), [1, 2, 3]), endpoint, chunk_size=2)


def texts(snapshot):
    return [" | ".join(one) for one in captions(snapshot).values()]


@pytest.mark.parametrize(
    ("text", "added", "removed"),
    [
        ("cat, red hat, mat", "cat, red hat, mat, hat", "cat, red hat, mat"),
        ("Hat, cat, hat", "Hat, cat, hat", "cat"),
        ("cat,hat,mat", "cat,hat,mat", "cat,mat"),
        ("A cat in a hat.", "A cat in a hat. hat", "A cat in a hat."),
        ("A cat. hat, mat", "A cat. hat, mat", "A cat. mat"),
        ("hat", "hat", "hat"),
    ],
)
def test_a_tag_is_a_whole_part_and_is_never_doubled(text, added, removed):
    assert (with_tag(text, "hat"), without_tag(text, "hat")) == (added, removed)
    assert without_tag(added, "hat") == removed


def test_prose_has_no_tags():
    assert tags_in("1girl, Red hat, outdoors.") == {"1girl", "red hat", "outdoors"}
    assert not tags_in("Outside, a cat sits on the wall. It is looking at a bird.")


def test_words_are_counted_as_exports_count_them():
    cases = ["a,b  c", "- it's (big) -- no_1\x1f?", "", "鹭在 water", "...", "x\ny"]
    assert word_counts(pa.array([*cases, None])).to_pylist() == [*map(count_words, cases), None]


def test_a_dry_run_shows_what_the_change_then_does(snapshot):
    words = ("replace", "set", r"number (\d)", r"#\1", "--regex", "--filter", "key > 00001.jpg")
    assert "+ A picture of #3." in cli(*words, "--dry-run").out
    assert "3 of 3 rows" in cli("replace", "set", "picture", "photo", "--dry-run").out
    assert texts(snapshot) == MODELS
    assert "in 2 rows" in cli(*words).out
    assert texts(snapshot) == [MODELS[0], "A picture of #2.", "A picture of #3."]
    assert "2 rows" in cli("edit", "set", "--withdraw", *ALL).out
    assert texts(snapshot) == MODELS


def test_undo_keeps_a_later_edit_until_that_is_undone_too(snapshot):
    cli("edit", "set", "00001.jpg", "My picture.")
    cli("replace", "set", "picture", "photo", *ALL)
    cli("edit", "set", "00002.jpg", "Later words.")
    assert "Kept the later change of 1 row" in cli("undo", "set", 2).out
    assert texts(snapshot) == ["My picture.", "Later words.", MODELS[2]]
    assert "(undone by 4)" in cli("undo", "set", "--list").out
    assert "undone already" in cli("undo", "set", 2, code=2).text
    assert "Redid" in cli("undo", "set", 4).out
    assert texts(snapshot) == ["My photo.", "Later words.", "A photo of number 3."]
    for _ in range(3):
        cli("undo", "set")
    assert texts(snapshot) == MODELS
    assert "no change left" in cli("undo", "set", code=2).text
    assert "Later words." in cli("undo", "set", "--row", "00002.jpg").out


def test_a_later_edit_with_the_same_words_is_still_a_later_edit(snapshot):
    cli("tag", "set", "ohwx", "--first", "--key", "00001.jpg")
    cli("edit", "set", "00001.jpg", f"ohwx, {MODELS[0]}")
    assert "changed again" in cli("undo", "set", 1, code=2).text
    assert texts(snapshot)[0] == f"ohwx, {MODELS[0]}"


def test_a_bulk_change_spares_a_row_that_was_edited_while_it_ran(snapshot):
    now = Current(snapshot)
    rows = list(Query().entries(now))
    cli("edit", "set", "00002.jpg", "Meanwhile.")
    done = bulk.rewrite(now, rows, bulk.tagging("ohwx"))
    assert (done.rows, done.kept) == (2, 1)
    assert texts(snapshot) == [f"{MODELS[0]} ohwx", "Meanwhile.", f"{MODELS[2]} ohwx"]


def test_a_tag_that_is_removed_again_leaves_no_edit_to_hide_later_captions(endpoint):
    snapshot = captioned(write_folder(Path("photos"), [1]), endpoint, prompts=["One.", "Two."])
    cli("tag", "set", "a, b", *ALL)
    assert texts(snapshot) == [f"{MODELS[0]} a, b | {MODELS[0]} a, b"]
    cli("tag", "set", "b, a", "--remove", *ALL)
    assert not Current(snapshot).edits.captions


def test_undo_reaches_a_picture_that_was_saved_again(snapshot, endpoint):
    cli("edit", "set", "00001.jpg", "My picture.")
    cli("replace", "set", "picture", "photo", *ALL)
    Path("photos/00001.jpg").write_bytes(painted(1) + b"\0")
    captioned("photos", endpoint)
    assert "My photo." in texts(snapshot)
    cli("undo", "set")
    assert sorted(texts(snapshot)) == [*MODELS[1:], "My picture."]


def test_undo_takes_back_a_rule_and_the_caption_of_a_failed_row(endpoint):
    endpoint.script = refusing(2)
    snapshot = captioned(write_folder(Path("photos"), [1, 2]), endpoint)
    cli("edit", "set", "00002.jpg", "Mine.")
    cli("replace", "set", "picture", "photo")
    cli("replace", "set", "picture", "print")
    for wanted in ("A photo of number 1.", MODELS[0]):
        cli("undo", "set")
        assert texts(snapshot) == [wanted, "Mine."]
    cli("undo", "set")
    assert (texts(snapshot)[1], tally(snapshot).missing) == ("", 1)


def test_undo_brings_back_the_captions_from_before_a_redo_for_good(snapshot, endpoint):
    endpoint.script = lambda _: "A second look."
    cli("redo", "set", "--filter", "key != 00001.jpg", "--no-run")
    caption_missing(snapshot)
    cli("edit", "set", "00003.jpg", "Mine.")
    assert MODELS[1] in cli("undo", "set", "--row", "00002.jpg").out
    cli("undo", "set", 1)
    assert texts(snapshot) == [*MODELS[:2], "Mine."]
    cli("undo", "set", 3)
    assert texts(snapshot)[1] == "A second look."
    cli("undo", "set", 4)

    endpoint.reset()
    Path("photos/00002.jpg").rename("photos/renamed.jpg")
    assert captions(captioned("photos", endpoint))["renamed.jpg"] == [MODELS[1]]
    assert endpoint.count == 0


def test_undo_of_a_redo_follows_a_renamed_picture_and_counts_a_deleted_one(snapshot, endpoint):
    endpoint.script = lambda _: "A second look."
    cli("redo", "set", *ALL, "--no-run")
    caption_missing(snapshot)
    Path("photos/00002.jpg").rename("photos/renamed.jpg")
    Path("photos/00003.jpg").unlink()
    snapshot = captioned("photos", endpoint, chunk_size=2)
    assert MODELS[1] in cli("undo", "set", "--row", "renamed.jpg").out
    assert "Could not reach 1 row" in cli("undo", "set").out
    assert captions(snapshot) == {"00001.jpg": [MODELS[0]], "renamed.jpg": [MODELS[1]]}
    cli("undo", "set", 2)
    assert texts(snapshot) == ["A second look."] * 2


def test_a_caption_written_for_another_name_is_not_put_back_and_blocks_no_undo(endpoint):
    settings = {"prompts": ["Describe {column:key}."]}
    snapshot = captioned(write_folder(Path("photos"), [1, 2]), endpoint, **settings)
    cli("edit", "set", "00001.jpg", "Mine.")
    endpoint.script = lambda _: "A second look."
    cli("redo", "set", "--key", "00002.jpg", "--no-run")
    caption_missing(snapshot)
    Path("photos/00002.jpg").rename("photos/renamed.jpg")
    snapshot = captioned("photos", endpoint, **settings)
    assert "cannot be put back" in cli("undo", "set", 2, code=2).text
    assert "Undid: Edited" in cli("undo", "set").out
    assert texts(snapshot) == [MODELS[0], "A second look."]


def test_undo_of_a_redo_outlasts_the_reply_that_is_on_its_way(snapshot, endpoint):
    def second_look(_):
        undo(Current(snapshot), 1, print)
        return "A second look."

    endpoint.script = second_look
    cli("redo", "set", "--key", "00002.jpg", "--no-run")
    caption_missing(snapshot)
    assert texts(snapshot) == MODELS


def test_undo_of_a_redo_keeps_a_later_redo(snapshot, endpoint):
    for text, key in (("A second look.", "*"), ("A third look.", "00002.jpg")):
        endpoint.script = lambda _, text=text: text
        cli("redo", "set", "--key", key, "--no-run")
        caption_missing(snapshot)
    assert "Kept the later change of 1 row" in cli("undo", "set", 1).out
    assert texts(snapshot) == [MODELS[0], "A third look.", MODELS[2]]


def test_the_preview_of_a_changed_rule_shows_what_it_then_does(snapshot):
    cli("replace", "set", "picture", "photo")
    cli("edit", "set", "00003.jpg", "My picture.")
    shown = cli("replace", "set", "PICTURE", "print", "--dry-run").out
    assert "- A photo of number 1.\n  + A print of number 1." in shown
    assert "2 of 3 rows" in shown
    assert "stays in 1 edited row" in shown
    cli("replace", "set", "PICTURE", "print")
    assert texts(snapshot) == ["A print of number 1.", "A print of number 2.", "My picture."]


def test_exact_copies_are_named_and_previewed_with_the_caption_that_they_share(endpoint):
    photos = write_folder(Path("photos"), [1])
    (photos / "twin.jpg").write_bytes(painted(1))
    endpoint.script = lambda request: "A twin." if "twin" in request.prompt else "A cat."
    snapshot = captioned(photos, endpoint, prompts=["Describe {column:key}."])
    assert "- A twin.\n  + A cat. hat" in cli("tag", "set", "hat", *ALL, "--dry-run").out
    for flags in (["--dry-run"], []):
        assert "for twin.jpg too" in cli("tag", "set", "hat", "--key", "0*", *flags).out
    assert texts(snapshot) == ["A cat. hat"] * 2
    assert "for twin.jpg too" in cli("edit", "set", "--withdraw", "--key", "0*").out


def test_a_regular_expression_that_would_never_finish_is_given_up(snapshot, monkeypatch):
    monkeypatch.setattr(expressions, "SECONDS_FOR_A_CAPTION", 0.05)
    cli("edit", "set", "00001.jpg", "a heron " * 20)
    assert "too long" in cli("replace", "set", r"^(.|\w)+\d$", "", "--regex", *ALL, code=2).text


def test_mistakes_change_nothing(snapshot, monkeypatch):
    monkeypatch.setattr(bulk, "MOST_ROWS", 2)
    for words, said in [
        (("tag", "set", "ohwx"), "Choose rows"),
        (("tag", "set", " , ", *ALL), "Give a tag"),
        (("tag", "set", "ohwx", "--key", "none"), "No row"),
        (("tag", "set", "ohwx", *ALL), "at most 2 rows"),
        (("leave-out", "set", *ALL), "at most 2 rows"),
        (("leave-out", "set", "--filter", "words ~ many"), "holds numbers"),
        (("leave-out", "set", "--filter", "size > 1"), "no column 'size'"),
        (("replace", "set", "(", "", "--regex", *ALL), "regular expression"),
        (("replace", "set", "a", r"\2", "--regex", *ALL), "regular expression"),
        (("undo", "set", 9), "no change 9"),
    ]:
        assert said in cli(*words, code=2).text
    assert "Nobody has changed" in cli("undo", "set", "--list").text
    assert not snapshot.dataset.storage.files("edits")
