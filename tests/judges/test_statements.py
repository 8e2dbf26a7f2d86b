"""How a caption is cut into statements, and put together again."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caption_assets.steps.judges.statements import json_as_lines, only, statements


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Lee holds a 3.5 kg cat. It sleeps", ["Dr. Lee holds a 3.5 kg cat.", "It sleeps"]),
        ("一只猫。它在睡觉。", ["一只猫。", "它在睡觉。"]),
        ("dog, green grass, ball, sunny", ["dog", "green grass", "ball", "sunny"]),
        ("A big, old, rusty car.", ["A big, old, rusty car."]),
        ("I see roofs, poles, cars, wires and sky.", ["I see roofs, poles, cars, wires and sky."]),
        ("A room with a sink, tub, rug, door.", ["A room with a sink, tub, rug, door."]),
        ("dog, grass, ball, black and white", ["dog", "grass", "ball", "black and white"]),
        ("dog, grass, ball, sunny.", ["dog", "grass", "ball", "sunny."]),
        ("Colours:\n- red\n- blue", ["Colours:\n- red", "- blue"]),
        ("A cake! 🎂", ["A cake! 🎂"]),
    ],
)
def test_sentences_lines_and_tags_are_statements(text, expected):
    assert [one.text for one in statements(text)] == expected


@pytest.mark.parametrize(
    ("text", "kept", "expected"),
    [
        ("A cat. A dog. A cow.", [0, 1, 1], "A dog. A cow."),
        ("A cat.\n\nA dog. A cow.", [1, 0, 1], "A cat.\n\nA cow."),
        ("cat, dog, cow, hen", [1, 0, 1, 0], "cat, cow"),
        ("一只猫。一只狗。一头牛。", [1, 0, 1], "一只猫。一头牛。"),
    ],
)
def test_what_is_kept_keeps_its_layout(text, kept, expected):
    assert only(text, kept) == expected


@given(st.text('aB1 .,!\n。猫"-', min_size=1).filter(lambda text: any(map(str.isalnum, text))))
def test_no_word_is_lost_or_left_unjudged(text):
    found = statements(text)
    assert found and all(one.text for one in found)
    assert "".join(one.before + one.text for one in found) == text.strip()


def test_json_becomes_a_line_for_each_value():
    text = '{"is_indoors": true, "tags": ["cat", null], "about": {"text": "A cat lies on a mat."}}'
    assert json_as_lines(text) == "is indoors: yes\ntags: cat\nA cat lies on a mat."
    assert json_as_lines("{not JSON") == "{not JSON"
