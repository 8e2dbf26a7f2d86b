import importlib.util
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caption_assets.engines.base import Call
from caption_assets.engines.verdict import Reply
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.chat import rules
from caption_assets.steps.chat.presets import PRESETS
from caption_assets.steps.chat.rules import retry_sampling
from tests.steps.labelled import (
    cases_by_prompt,
    hard_cases,
    model_replies,
    peoples_captions,
    tally,
    tricky_replies,
    verdict_of,
)
from tests.support.needs import need

SCHEMA = {"type": "object", "required": ["what"], "properties": {"what": {"type": "string"}}}
PROMPT = PRESETS["short"]["prompts"][0]


def judge(reply, settings, stored_flags=None):
    return rules.judge(reply, settings, Call(PROMPT, None, None, ""), stored_flags)


def stage(**options):
    return StageSettings(name="caption", **options)


def judged(text, finish_reason="stop", **options):
    return judge(Reply(text, finish_reason), stage(**options))


def test_false_alarms_on_real_captions_are_under_one_percent():
    cases = model_replies()
    result = tally(cases)
    assert len(cases) >= 300
    assert len(result.false_alarms) < 0.01 * result.good
    assert not result.misses + result.misnamed


def test_false_alarms_on_peoples_captions_are_under_one_percent(shared_data):
    result = tally(peoples_captions(shared_data))
    assert result.good >= 400 and len(result.false_alarms) < 0.01 * result.good


def test_most_long_garbage_from_a_hot_model_is_rejected():
    cases = model_replies("hot_replies")
    assert not tally(cases).false_alarms
    long = tally([case for case in cases if len(case["text"].split()) >= 20])
    assert long.bad >= 15 and len(long.misses) <= 2


def test_each_reply_is_judged_by_what_its_prompt_asks_for():
    result = tally(cases_by_prompt())
    assert not result.false_alarms + result.misnamed
    # Each has the very shape of a good caption: a quiz's page, or a thing's foreign name.
    assert [case["text"] for case in result.misses] == [
        "It has fur and whiskers.\n\nFinal answer: A cat.",
        "A cat sleeps on the 沙发 by the window.",
        "A cat sleeps on the диване by the window.",
    ]


def test_good_replies_that_look_like_faults_are_left_alone():
    result = tally(tricky_replies())
    assert result.good >= 90 and not result.false_alarms
    assert len(result.misses) <= 3 and len(result.misnamed) <= 1


def test_a_mended_reply_is_flagged_and_kept_whole():
    for case in cases_by_prompt() + tricky_replies():
        verdict = verdict_of(case)
        if not verdict.fault and verdict.text != case["text"].strip():
            is_plain_block = case["text"].endswith(verdict.text) and not verdict.flags
            if is_plain_block:
                removed = case["text"].removesuffix(verdict.text).strip().lower()
                assert removed.endswith(("think>", "<channel|>")), case
            else:
                assert (verdict.flags, verdict.raw) == (("cleaned",), case["text"]), case


@pytest.mark.heavy
def test_every_special_token_of_the_real_tokenizer_is_removed():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("HuggingFaceTB/SmolVLM-256M-Instruct", "tokenizer_config.json")
    with open(path, encoding="utf-8") as file:
        tokens = [token["content"] for token in json.load(file)["added_tokens_decoder"].values()]
    assert len(tokens) > 100
    assert [token for token in tokens if judged(f"A cat.{token}").text != "A cat."] == []


def test_a_reply_that_holds_the_prompt_among_other_words_passes():
    assert judged(f"{PROMPT} A cat.").fault is None


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("control_marks", "A <unused3> cat."),
        ("chatter", "Sure! A cat."),
        ("markdown", "A **cat**."),
        ("prompt_echo", PROMPT),
        ("tokenizer_debris", "AĠblackĠcat"),
        ("script_drift", "A cat is on the沙发."),
        ("word_salad", "ол的run하다ый يتowo"),
    ],
)
def test_these_rules_can_be_turned_off_and_spare_a_stored_caption(rule, text):
    assert judged(text).text != text
    assert judged(text, rules={rule: False}).text == text
    assert judge(Reply(text, "stop"), stage(), stored_flags=()).text == text


def test_hard_cases():
    result = tally(hard_cases())
    assert not result.false_alarms and not result.misnamed
    known = ["Valitettavasti", "Samahani,", "Sajnálom,"]
    assert [case["text"].split()[0] for case in result.misses] == known


@pytest.mark.parametrize(
    "text",
    [
        " A cat.\n",
        "Hmm, fur.</think>A cat.",
        "<think>Fur.</think>\n\nA cat.",
        "[THINK]Fur.[/THINK]A cat.",
        "<|channel|>analysis<|message|>Fur.<|end|><|channel|>final<|message|>A cat.",
        "A\ud83dcat.",
    ],
)
def test_a_plain_leading_block_of_reasoning_is_not_stored(text):
    verdict = judged(text)
    assert (verdict.text, verdict.raw, verdict.flags) == ("A cat.", "A cat.", ())


@pytest.mark.parametrize(
    "text",
    [
        "<think>Fur.</think>\n\n<answer>A cat.</answer>",
        "<think>Fur.</think>Sure! A cat.",
        "A cat. <think>Or is it",
        "A cat.<|im_end|>",
    ],
)
def test_any_other_removal_is_flagged_and_keeps_the_whole_reply(text):
    verdict = judged(text)
    assert (verdict.text, verdict.raw, verdict.flags) == ("A cat.", text, ("cleaned",))


def test_a_stored_caption_that_lost_its_opener_gains_no_flag_and_loses_nothing_more():
    stored = Reply("The image shows a **cat**.<eos>", "stop")
    verdict = judge(stored, stage(rules={"strip_openers": True}), stored_flags=())
    assert (verdict.text, verdict.flags) == ("A **cat**.<eos>", ())


def test_a_budget_spent_on_reasoning_names_the_setting():
    verdict = judge(Reply("", "length", reasoned=True), stage())
    assert (verdict.fault, verdict.suspect_engine) == ("reasoning_only", True)
    assert "sampling.max_tokens" in verdict.detail


def test_a_thinking_models_cut_reply_is_reasoning_unless_that_ended():
    model = "Qwen/Qwen3-VL-4B-Thinking"
    assert judged("I see fur. It is", "length", model=model).fault == "reasoning_only"
    assert judged("Fur.</think>A cat. It is", "length", model=model).text == "A cat."
    assert judge(Reply("A cat. It", "length", reasoned=True), stage(model=model)).text == "A cat."


def test_what_the_server_says_counts():
    assert judge(Reply("A cat.", "stop", refusal="No."), stage()).fault == "refusal"
    assert judged("A cat.", "repetition").fault == "loop"
    assert judged("A cat.", "content_filter").fault == "content_filter"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("A cat. A dog! A bi", "A cat. A dog!"),
        ("A cat sleeps.", "A cat sleeps."),
        ("A cat. It is red, big, old, an", "A cat."),
        ("A cat. It weighs 3.", "A cat."),
        ("cat, red mat, indoors, sunl", "cat, red mat, indoors"),
        ("A room.\n\n**Objects:**\n1. A", "A room."),
        ("A room.\n- a bed\n- a la", "A room.\n- a bed"),
        ("猫在睡觉。窗外", "猫在睡觉。"),
    ],
)
def test_a_cut_reply_keeps_what_is_whole(text, kept):
    verdict = judged(text, "length", prompt="Describe it.")
    assert (verdict.text, verdict.flags, verdict.raw) == (kept, ("cut_off",), text)


@pytest.mark.parametrize(
    ("rule", "text", "finish_reason", "suspect"),
    [
        ("empty", "", "stop", True),
        ("refusal", "I can't help with that.", "stop", False),
        ("loop", "GGGG", "stop", True),
        ("cut_off", "A cat on a", "length", False),
        ("no_picture_seen", "Please provide the image.", "stop", True),
        ("reasoning_only", "Hmm, a cat.", "length", True),
    ],
)
def test_each_default_rule_can_be_turned_off(rule, text, finish_reason, suspect):
    verdict = judged(text, finish_reason)
    assert (verdict.fault, verdict.suspect_engine, verdict.text) == (rule, suspect, "")
    verdict = judged(text, finish_reason, rules={rule: False})
    assert (verdict.fault, verdict.text) == (None, text)


def test_a_text_only_stage_does_not_blame_the_engine_for_seeing_nothing():
    verdict = judged("Please provide the image.", text_only=True)
    assert (verdict.fault, verdict.suspect_engine) == ("refusal", False)


@pytest.mark.parametrize(
    ("rules", "text", "fault"),
    [
        ({"refusal_markers": "en voi"}, "Valitettavasti EN VOI auttaa.", "refusal"),
        ({"refusal_markers": "en voi"}, 'Kyltissä lukee "en voi auttaa".', None),
        ({"banned_phrases": ["stock photo"]}, "A Stock\nphoto of a cat.", "banned_phrase"),
        ({"banned_phrases": ["art", "a.c"]}, "A cart by an arch, abc.", None),
        ({"banned_phrases": ["水印"]}, "图上有水印的猫", "banned_phrase"),
        ({"min_words": 3, "max_words": 3}, "A black cat.", None),
        ({"min_words": 4}, "A black cat.", "too_short"),
        ({"max_words": 2}, "A black cat.", "too_long"),
        ({"max_words": 3, "strip_openers": True}, "The image shows a black cat.", None),
    ],
)
def test_optional_rules(rules, text, fault):
    assert judged(text).fault is None
    assert judged(text, rules=rules).fault == fault


def test_a_budget_in_clip_tokens():
    need(importlib.util.find_spec("instant_clip_tokenizer"), "the clip extra is not installed")
    faults = [judged("A black cat.", rules={"max_clip_tokens": most}).fault for most in (3, 4)]
    assert faults == ["too_long", None]


@pytest.mark.parametrize(
    ("text", "stripped"),
    [
        ("The image shows a cat.", "A cat."),
        ("In this picture we can see two cats.", "Two cats."),
        ("Sure! Here is a short caption:\nThis photo depicts iPhones.", "iPhones."),
        ("这张图片展示了一只猫。", "一只猫。"),
        ("Behold, a cat.", "A cat."),
        ("Beholders float.", "Beholders float."),
        ("The image is blurry.", "The image is blurry."),
        ("Behold!", "Behold!"),
    ],
)
def test_openers(text, stripped):
    verdict = judged(text, rules={"strip_openers": True, "openers": "behold"})
    assert (verdict.text, verdict.raw) == (stripped, text)


@pytest.mark.parametrize(
    ("text", "repaired"),
    [
        ('{\n  "what":"\\u732b"\n}', False),
        ('<think>{}</think>```json\n{"what": "猫"}\n```', False),
        ('Here it is: {"what": "猫"} Enjoy!', True),
        ("{'what': '猫',}", True),
    ],
)
def test_json_is_mended_and_made_one_line(text, repaired):
    verdict = judged(text, json_schema=SCHEMA)
    assert (verdict.text, verdict.flags) == ('{"what": "猫"}', ("json_repaired",) * repaired)


@pytest.mark.parametrize(
    ("text", "finish_reason", "fault"),
    [
        ('{"what": "A cat. It si', "length", "cut_off"),
        ('{"what": "a", "more": [{"b": 1}', "length", "cut_off"),
        ('{"what": "A cat. It si', "stop", "invalid_json"),
        ('{"what": "a", "more": {"b": 1}', "stop", "invalid_json"),
        ('{"what": }', "stop", "invalid_json"),
        ('{"what": "a"} {"what": "b"}', "stop", "invalid_json"),
        ('{"what": 1}', "stop", "invalid_json"),
        ('{"what": "a", "n": NaN}', "stop", "invalid_json"),
        ("A cat.", "stop", "invalid_json"),
        ("[" * 5000 + '"x"' + "]" * 5000, "stop", "loop"),
        ("I can't help with that.", "stop", "refusal"),
        ('{"what": "I can\'t help with that."}', "stop", "refusal"),
        ('{"what": "' + "a cat, " * 9, "length", "loop"),
        ('{"what": "A cat."}' + "\n" * 99, "length", None),
        (json.dumps({"what": "x", "all": [{"kind": "wooden chair"}] * 9}), "stop", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_json_faults(text, finish_reason, fault):
    assert judged(text, finish_reason, json_schema=SCHEMA).fault == fault


def test_json_can_go_unchecked():
    assert judged("A cat.", json_schema=SCHEMA, rules={"invalid_json": False}).text == "A cat."


PIECES = [
    *("<think>", "</think>", "<answer>", "<refusal>", "<", "think>", "Hmm, ", "A cat. ", "a, "),
    *("I can't help", "The image shows ", "猫。", '{"what":', '"x"', '"\\ud800"', "```", "1e999"),
    *(
        "Sure! ",
        "**",
        "<pad>",
        "</s>",
        "\nUser: ",
        "[FINAL]",
        "Here is a caption:",
        "- ",
        "<|eot|>",
    ),
    *"{}[]\"',.: \n\0\ud800\u2028\ufeff",
]


@settings(max_examples=600)
@given(
    st.builds(
        Reply,
        st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(),
        st.sampled_from(["stop", "length", "repetition", None]),
        st.booleans(),
        st.sampled_from([None, None, None, "", "No</think>"]),
    ),
    st.sampled_from(
        [{}, {"json_schema": {}}, {"model": "m-thinking"}, {"rules": {"empty": False}}]
    ),
)
def test_any_reply_gets_a_storable_verdict_that_reuse_gives_again(reply, options):
    verdict = judge(reply, stage(**options))
    (verdict.text + verdict.raw + verdict.detail).encode()
    assert not verdict.text.startswith(("<think>", "</think>"))
    stored = Reply(verdict.raw, reply.finish_reason)
    assert verdict.fault or judge(stored, stage(**options), verdict.flags) == verdict


@given(st.text("abcdeжз猫犬 ", min_size=1, max_size=80).filter(str.strip), st.text("xyz ."))
def test_anything_repeated_to_the_limit_is_a_loop(unit, before):
    assert judged(before + (unit * 400)[:400], "length").fault == "loop"


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0, "seed": 1, "top_k": 1, "top_p": 0.01}])
def test_each_retry_samples_afresh_with_common_fields(sampling):
    greedy = stage(sampling=sampling | {"max_tokens": 50})
    tries = [retry_sampling(greedy, attempt, "loop") for attempt in (1, 2, 3)]
    assert tries[0] != tries[1] != tries[2]
    for fields in tries:
        assert set(fields) == {"temperature", "frequency_penalty", "max_tokens", *sampling}
        assert 0.5 < fields["temperature"] <= 1 and fields["max_tokens"] == 50
        assert fields.get("top_k") != 1 and fields.get("seed") != 1 and fields.get("top_p") != 0.01


def test_the_users_retry_sampling_wins():
    own = {"temperature": 0.1, "frequency_penalty": None, "extra": {"min_tokens": 4}}
    fields = retry_sampling(stage(rules={"retry_sampling": own}), 1, "loop")
    assert fields == {"temperature": 0.1, "min_tokens": 4}


def test_a_hosted_reasoning_model_gets_no_field_that_it_refuses():
    extra = {"reasoning_effort": "low"}
    assert retry_sampling(stage(sampling={"extra": extra}), 1, "loop") == extra
