import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from caption_assets.settings.layers import overlay
from caption_assets.settings.reading import read_yaml
from caption_assets.settings.writing import settings_files
from tests.settings.test_reading import JSON

BY_HAND = """\
# For the shop.
source: {location: /photos, revision: 0123456, subset: no}
Model: small  # the big one is slow
prompts:
- |
  Describe it.
  Be brief.
# Tuned on Tuesday.
sampling:
  Max Tokens: 90
  temperature: 0.70
"""


def read(data):
    return read_yaml(data, "a.yaml")


def saved(present, **changes):
    values = overlay(read(present), changes)
    files = settings_files(present, values)
    assert read(files["dataset.yaml"]) == values
    return files


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_only_what_changed_is_rewritten(ending, encoding):
    present = BY_HAND.replace("\n", ending).encode(encoding)
    files = saved(present, model="large", sampling={"max_tokens": 50}, where="no")
    expected = BY_HAND.replace("small", "large").replace("90", "50") + "where: 'no'\n"
    assert files == {"dataset.yaml": expected.encode()}


def test_a_setting_is_removed_or_found_under_its_other_name():
    files = settings_files(b"preset: tags\nprompt: Old.  # why\n", {"prompts": ["New."]})
    assert list(files) == ["dataset.yaml"]
    assert read(files["dataset.yaml"]) == {"prompts": ["New."]}
    assert b"# why" in files["dataset.yaml"]


@pytest.mark.parametrize(
    ("present", "changes"),
    [
        (b"prompts:\n- One.  # short\n- Two.\n", {"prompts": ["Three."]}),
        (b"sampling: &s {seed: 1}\nstages: [{name: a, sampling: *s}]", {"sampling": {"seed": 2}}),
        (BY_HAND.encode("utf-16"), {"model": "large"}),
    ],
)
def test_a_file_that_cannot_be_edited_whole_is_kept_first(present, changes):
    assert next(iter(saved(present, **changes).items())) == ("dataset.yaml.old", present)


@settings(max_examples=40)
@example("Wait\x85", {"\xa0": 1}, 1e20)
@given(st.text(), JSON, JSON)
def test_whatever_is_written_in_reads_back(text, first, second):
    data = BY_HAND.encode()
    for value in (first, second):
        files = saved(data, system=text, prompts=[text], sampling={"extra": {"a": [value]}})
        data = files["dataset.yaml"]
