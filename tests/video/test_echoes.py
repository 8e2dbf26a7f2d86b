"""What we say among a clip's frames is no caption when the model says it back."""

import pytest

from caption_assets.engines.base import Call
from caption_assets.engines.verdict import Reply
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.chat import rules
from tests.support.cli import cli, status
from tests.video.clips import captions, failures, run, write_clip

DESCRIBE = "Describe this video."
PREAMBLE = "These are frames of one video, in order."


def judge(text, prompt=DESCRIBE, *, is_clip=True, stored_flags=None, **options):
    stage = StageSettings(name="caption", prompts=[prompt], **options)
    call = Call(prompt, None, None, "", is_clip=is_clip)
    return rules.judge(Reply(text, "stop"), stage, call, stored_flags)


@pytest.mark.parametrize("prompt", [DESCRIBE, "What is the dog doing?"])
@pytest.mark.parametrize(
    "echo",
    [
        "This is a frame of one video, in order.",
        "Sure! Here are the frames of a video in order",
        "At 0.25 s:",
        "At 2.25 s:\nAt 2.75 s:\nAt 3.",
        "**At 1.00 s:** This is a frame of one video.",
        f"{PREAMBLE}\nAt 0.25 s:\nAt 0.75 s:\nPROMPT",
        f"{PREAMBLE} PROMPT",
    ],
)
def test_an_echo_is_rejected(echo, prompt):
    assert judge(echo.replace("PROMPT", prompt), prompt).fault == "prompt_echo"


@pytest.mark.parametrize("echo", ["These are frames from a video.", "At 1.25 s.", "0.25 s, 0.75 s"])
def test_a_part_of_one_may_answer_a_question_and_is_no_description(echo):
    assert judge(echo).fault == "prompt_echo"
    assert judge(echo, "When does the door open, and what is this?").text == echo


@pytest.mark.parametrize(
    "caption",
    [
        "These are frames of one video, in order, showing a dog that runs.",
        "A frame of a video of a red flower.",
        "At 0.25 s: a dog sits.\nAt 0.75 s: it jumps.",
        "Picture frames hang in order of size.",
        "The 1920s.",
        "一只狗在跑。",
    ],
)
def test_a_caption_passes_as_it_is(caption):
    verdict = judge(caption)
    assert (verdict.fault, verdict.text) == (None, caption)


def test_the_preamble_before_a_caption_is_removed():
    for reply in (f"{PREAMBLE} A dog runs.", f"{PREAMBLE}\nAt 0.25 s:\nA dog runs."):
        verdict = judge(reply)
        assert (verdict.text, verdict.raw, verdict.flags) == ("A dog runs.", reply, ("cleaned",))
        assert judge(reply, stored_flags=verdict.flags).text == "A dog runs."


def test_json_is_looked_into_and_a_picture_may_well_show_frames():
    schema = {"type": "object"}
    assert judge(f'{{"what": "{PREAMBLE}"}}', json_schema=schema).fault == "prompt_echo"
    assert not judge('{"start": "1.25 s"}', json_schema=schema).fault
    assert not judge(PREAMBLE, is_clip=False).fault


def test_all_that_a_request_says_is_known_for_an_echo_also_by_recheck(endpoint):
    def parrot(request):
        parts = request.body["messages"][-1]["content"][:-1]
        return "".join(part.get("text", "") for part in parts)

    write_clip("in/a.mp4")
    endpoint.script = parrot
    run("in", endpoint)
    assert failures() == {"a.mp4": "prompt_echo"}

    endpoint.script = lambda _: "This is a frame of one video, in order."
    run("in", endpoint, name="lax", rules={"prompt_echo": False})
    run("in", endpoint, name="lax", rules={"prompt_echo": True})
    assert len(captions("lax")) == 1
    cli("redo", "lax", "--recheck", "--no-run", code=None)
    assert status("lax")["captioned"] == 0
