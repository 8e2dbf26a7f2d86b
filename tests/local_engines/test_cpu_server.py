"""The cpu engine's protocol, with the real model."""

import asyncio
import io

import pytest
from PIL import Image

from caption_assets.engines.local.models import SMALL_CPU_MODEL
from caption_assets.errors import JobError
from tests.local_engines.runs import picture_part, post, servers_for

pytestmark = [pytest.mark.heavy, pytest.mark.real_model]

STORY = "Tell me a long story about the sea."


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("cache"))
    servers = servers_for(SMALL_CPU_MODEL, kind="cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPTION_ASSETS_CACHE", cache)
        try:
            yield from asyncio.run(servers.start())
        finally:
            asyncio.run(servers.close())


def together(*requests):
    async def send():
        return await asyncio.gather(*requests)

    return asyncio.run(send())


def text_of(response):
    status, reply = response
    assert status == 200, reply
    return reply["choices"][0]["message"]["content"]


def plain(colour):
    buffer = io.BytesIO()
    Image.new("RGB", (64, 64), colour).save(buffer, "JPEG")
    return picture_part(buffer.getvalue())


def test_each_request_of_a_mixed_batch_gets_its_own_answer(server):
    question = {"type": "text", "text": "What color is this image?"}
    red, words, green, both = together(
        post(server, [question, plain("red")], max_tokens=10),
        post(server, STORY, max_tokens=3),
        post(server, [plain("green"), question], max_tokens=10),
        post(server, [question, plain("red"), plain("green")], max_tokens=1),
    )
    assert "red" in text_of(red).lower()
    assert "green" in text_of(green).lower()
    assert words[1]["choices"][0]["finish_reason"] == "length"
    assert words[1]["usage"]["completion_tokens"] == 3
    one_picture = both[1]["usage"]["prompt_tokens"] - red[1]["usage"]["prompt_tokens"]
    assert 64 <= one_picture < 70
    assert len(server.revision) == 40


def test_seed_and_stop(server):
    warm = {"max_tokens": 8, "temperature": 1.5}
    first, again, other = together(*(post(server, STORY, seed=seed, **warm) for seed in (1, 1, 2)))
    text = text_of(first)
    assert text == text_of(again) != text_of(other)
    [stopped] = together(post(server, STORY, seed=1, stop=[text[-5:]], **warm))
    assert text_of(stopped) == text[: text.index(text[-5:])]
    assert stopped[1]["choices"][0]["finish_reason"] == "stop"


def test_a_system_prompt_and_a_schema_reach_the_model(server):
    system = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": STORY}]
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
    bare, *longer = (
        reply["usage"]["prompt_tokens"]
        for _, reply in together(
            post(server, STORY, max_tokens=1),
            post(server, STORY, max_tokens=1, messages=system),
            post(server, STORY, max_tokens=1, response_format=schema),
        )
    )
    assert bare < min(longer)


def test_faults_are_shaped_like_vllms_and_spare_their_neighbours(server):
    good, key, *faults = together(
        post(server, STORY, max_tokens=2),
        post(server, STORY, key="wrong"),
        post(server, STORY, model="other"),
        post(server, "word " * 9000),
        post(server, STORY, max_tokens=10**6),
        post(server, [picture_part(b"not a picture")]),
    )
    assert text_of(good)
    assert key == (401, {"error": "Unauthorized"})
    assert [(status, reply["error"]["param"]) for status, reply in faults] == [
        (404, "model"),
        (400, "input_tokens"),
        (400, "max_tokens"),
        (400, None),
    ]


def test_a_model_that_cannot_be_had_says_so(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    servers = servers_for("nobody/nothing", kind="cpu")
    with pytest.raises(JobError, match=r"(?s)nobody/nothing could not start.*spelling of --model"):
        asyncio.run(servers.start())
    asyncio.run(servers.close())
