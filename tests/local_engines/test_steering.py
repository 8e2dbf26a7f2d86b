"""A model that cannot follow `tags`, `character` or `style` has its reply begun for it."""

from pathlib import Path

import pytest
import yaml

from caption_assets.engines.local.models import CPU_MODEL
from tests.support.cli import cli, exported, status
from tests.support.pictures import write_folder

PROSE = "A small brown dog is running across a wide green field."
REPLIES = {
    "": PROSE,
    "Keywords:": " dog, field, running.",
    "rex is": " running on grass.",
    "In the style of rex,": " a dog runs.",
}


def run(*flags, **recipe):
    write_folder(Path("dogs/10_rex"), [1])
    Path("recipe.yaml").write_text(yaml.safe_dump(recipe), "utf-8")
    cli("run", "dogs", "--config", "recipe.yaml", *flags, code=None)


def test_a_retry_is_begun_for_the_model_and_is_not_paid_for_twice(fake_vllm):
    fake_vllm.behave(replies=REPLIES)
    stages = [{"name": name, "preset": name} for name in ("tags", "character", "style")]
    run(stages=stages, sampling={"temperature": 0})
    cli("redo", "dogs", "--recheck")
    assert exported("dogs")[0]["outputs"] == {
        "tags": ["dog, field, running"],
        "character": ["rex is running on grass."],
        "style": ["In the style of rex, a dog runs."],
    }
    steered = [request for request in fake_vllm.requests if request.prefill]
    assert len(fake_vllm.requests) == 6
    assert [(one.temperature, one.add_generation_prompt) for one in steered] == [(0, False)] * 3


def test_smolvlm_is_steered_at_once_and_the_name_alone_is_no_caption(fake_vllm):
    fake_vllm.behave(replies={"rex is": "."})
    run(preset="character", model=CPU_MODEL, rules={"empty": False})
    assert [request.prefill for request in fake_vllm.requests] == ["rex is"] * 3
    assert [request.temperature for request in fake_vllm.requests] == [0, 0.7, 0.9]
    assert status("dogs")["reasons"] == {"missing_phrase": 1}


def test_a_server_that_refuses_a_prefill_is_asked_without(fake_vllm):
    fake_vllm.behave(replies={"": PROSE})
    run(preset="tags")
    assert [request.prefill for request in fake_vllm.requests] == [None, "Keywords:", None, None]
    assert status("dogs")["reasons"] == {"not_tags": 1}


@pytest.mark.parametrize(
    "own", [{"rules": {"retry_prompt": "Only tags."}}, {"system": "Be terse."}]
)
def test_a_recipe_with_its_own_instructions_is_not_steered(fake_vllm, own):
    fake_vllm.behave(replies=REPLIES)
    run(preset="tags", **own)
    assert [request.prefill for request in fake_vllm.requests] == [None] * 3


def test_an_endpoint_is_sent_no_prefill(endpoint):
    endpoint.script = lambda _: PROSE
    run("--endpoint", endpoint.url, preset="tags")
    bodies = [request.body for request in endpoint.requests]
    assert [body["messages"] for body in bodies] == [bodies[0]["messages"]] * 3
    assert not any("continue_final_message" in body for body in bodies)
