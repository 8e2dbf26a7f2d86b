"""What goes over the wire, and what is made of whatever comes back."""

import asyncio
import subprocess
import sys

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from caption_assets import engines
from caption_assets.engines import faults, limits
from caption_assets.engines.chat import completion_in, parse_json
from caption_assets.engines.client import _proxy_for
from caption_assets.engines.usage import usage_in
from caption_assets.errors import JobError, UsageError
from caption_assets.settings.engine import EndpointSettings, EngineSettings
from tests.engines.asking import ask_rows, engine_of, failures, question, stage_of
from tests.support.endpoint import completion, cut_short, error
from tests.support.needs import free_port
from tests.support.pictures import painted

pytestmark = pytest.mark.usefixtures("short_waits")

KEY = "sk-a-key-that-must-stay-secret"


def ask_one(server, stage, *numbers):
    async def main():
        async with engine_of(stage, [server]) as engine:
            return await engine.ask(question(stage, *numbers))

    return asyncio.run(main())


def test_each_row_takes_one_request_and_gets_its_own_caption(server):
    server.seconds = 0.005
    results = ask_rows([server], 300)
    assert (len(results), failures(results), server.count) == (300, {}, 300)
    answer = results[7]
    assert (answer.model, answer.endpoint, answer.finish_reason) == ("stand-in", server.url, "stop")
    assert (answer.prompt_tokens, answer.completion_tokens) == (100, 10)


@pytest.mark.parametrize("order", ["text_first", "picture_first"])
def test_the_request_holds_the_stage(server, order):
    prompt = 'Say "é"\n\\ 猫'
    stage = stage_of(order=order, system="Be brief.", prompt=prompt, sampling={"top_k": 20})
    assert ask_one(server, stage, 17, 18).verdict.text == "A picture of number 17 and 18."
    (request,) = server.requests
    system, user = request.body["messages"]
    kinds = [part["type"] for part in user["content"]]
    assert kinds.index("text") == (0 if order == "text_first" else 2)
    assert system == {"role": "system", "content": "Be brief."}
    assert (request.prompt, request.body["top_k"]) == (prompt, 20)
    assert request.pictures == [painted(17), painted(18)]


def test_a_text_only_stage_sends_plain_text_and_its_schema(server):
    schema = {"type": "object", "required": ["a"]}
    server.script = lambda _: '{"a": "cat"}'
    assert not ask_one(server, stage_of(text_only=True, json_schema=schema)).verdict.fault
    body = server.requests[0].body
    assert body["messages"] == [{"role": "user", "content": "Say."}]
    assert body["response_format"]["json_schema"]["schema"] == schema


def test_max_tokens_is_renamed_once_for_a_server_that_demands_it(server):
    demand = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    server.script = lambda r: error(400, demand) if "max_tokens" in r.body else None
    stage = stage_of(sampling={"max_tokens": 50})
    assert failures(ask_rows([server], 5, stage=stage, concurrency=1)) == {}
    assert [r.body.get("max_completion_tokens") for r in server.requests] == [None, *[50] * 5]


@pytest.mark.parametrize(
    "reply",
    [
        completion(" A cat."),
        completion([{"type": "text", "text": "A "}, {"type": "text", "text": "cat."}]),
        completion([{"type": "thinking", "text": "Hmm."}, "A cat."]),
        completion("A cat.\ud83d"),
        completion("A cat.", None) | {"usage": None},
        completion("A cat.") | {"usage": {"prompt_tokens": "many", "completion_tokens": -1}},
        pytest.param(completion("Hmm, fur.</think>A cat."), id="vllm#26239"),
    ],
)
def test_shapes_of_a_good_reply(server, reply):
    server.script = lambda _: reply
    assert ask_one(server, stage_of(), 1).verdict.text == "A cat."


BAD_REPLIES = {
    "null": lambda _: completion(None),
    "no message": lambda _: {"choices": [{}]},
    "no choices": lambda _: {"choices": []},
    "error in a 200": lambda _: {"error": {"code": 502, "message": "upstream"}},
    "aborted": lambda _: completion("A picture of", "abort"),
    "html": lambda _: web.Response(text="<html>Hello</html>"),
    "bytes": lambda _: web.Response(body=b"\xff\x00\xfe"),
    "deep": lambda _: web.Response(body=b"[" * 50_000),
    "half": lambda _: web.Response(body=b'{"choices": [{"mess'),
    "huge": lambda _: "A cat. " * 20_000,
    "cut": cut_short,
    "500": lambda _: error(500),
    "503": lambda _: error(503),
}


@pytest.mark.parametrize("name", BAD_REPLIES)
def test_a_bad_reply_to_every_first_try_costs_no_row(server, name, monkeypatch):
    monkeypatch.setattr(limits, "REPLY_BYTES", 100_000)
    seen = set()

    def script(request):
        if request.numbers[0] not in seen:
            seen.add(request.numbers[0])
            return BAD_REPLIES[name](request)
        return None

    server.script = script
    assert failures(ask_rows([server], 6)) == {}


WORDS = "choices message content text type usage error code finish_reason refusal reasoning"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(JSON, st.sampled_from([200, 302, 400, 429, 500]), st.text(max_size=20), st.binary())
def test_no_shape_of_reply_crashes(value, status, header, noise):
    for body in (value, parse_json(noise)):
        fault = faults.fault_in(status, {"Retry-After": header}, body, faults.explanation(body))
        assert isinstance(fault, faults.EngineFault)
    for choice in ({"message": value}, {"message": {"content": value}, "finish_reason": value}):
        found = completion_in({"choices": [choice]}, usage_in({"usage": value}))
        assert isinstance(found.reply.text, str)
        assert found.usage.prompt >= 0


def test_keys_come_from_the_environment_in_order(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    for name in ("OPENAI_API_KEY", "CAPTION_ASSETS_API_KEY"):
        server.key = f"the-{name}"
        monkeypatch.setenv(name, f"{server.key}\n")
        assert failures(ask_rows([server], 1)) == {}
    with pytest.raises(JobError, match=r"MY_KEY.* is not set"):
        ask_rows([{"url": server.url, "key_env": "MY_KEY"}], 1)


@pytest.mark.parametrize("status", [200, 400, 401, 402, 404, 500])
def test_an_echoed_key_is_never_shown(server, status, monkeypatch):
    monkeypatch.setenv("CAPTION_ASSETS_API_KEY", KEY)
    monkeypatch.setattr(limits, "FIRST_ANSWER_SECONDS", 0.1)
    server.script = lambda _: f"It says {KEY}." if status == 200 else error(status, f"No: {KEY}")
    notes = []
    try:
        ending = ask_rows([server], 1, notes=notes)
    except JobError as stop:
        ending = stop
    assert server.requests[0].http.headers["Authorization"] == f"Bearer {KEY}"
    assert KEY not in f"{ending} {notes}"


@pytest.mark.parametrize(
    "entry",
    [
        {"url": f"http://me:{KEY}@localhost/v1"},
        {"url": f"http://localhost/v1?key={KEY}"},
        {"url": "localhost:8000/v1"},
        {"url": "http://localhost:99999/v1"},
        {"url": "http://localhost/v1", "key_env": KEY},
    ],
)
def test_bad_endpoints_are_refused_without_being_quoted(entry):
    with pytest.raises(ValidationError) as refused:
        EndpointSettings(**entry)
    assert KEY not in refused.value.errors()[0]["msg"]


@pytest.mark.parametrize("ending", ["", "/v1/chat/completions"])
def test_a_url_that_does_not_end_in_v1_gets_the_right_one(server, ending):
    with pytest.raises(JobError, match=f"try {server.url}\\.$"):
        ask_rows([server.url.removesuffix("/v1") + ending], 1)


def test_redirects_are_not_followed(server, other):
    target = {"Location": f"{other.url}/chat/completions"}
    server.script = lambda _: web.Response(status=307, headers=target)
    with pytest.raises(JobError, match="redirects"):
        ask_rows([server], 1)
    assert other.count == 0


def test_proxies_are_honoured_but_never_for_loopback(server, other, monkeypatch):
    monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "direct.invalid")
    assert failures(ask_rows([server], 1)) == {}
    assert (server.count, other.count) == (1, 0)
    assert _proxy_for("http://direct.invalid/v1") is None
    assert _proxy_for("http://far.invalid/v1")
    assert failures(ask_rows(["http://far.invalid/v1"], 1)) == {}
    assert other.requests[0].http.host == "far.invalid"


def test_served_model(server):
    stage, down = stage_of(model=None).settings, f"http://127.0.0.1:{free_port()}/v1"
    settings = EngineSettings(endpoints=[down, server.url])
    assert engines.served_model(stage, settings) == "stand-in"
    server.model = ["small", "large"]
    with pytest.raises(UsageError, match="small, large"):
        engines.served_model(stage, settings)
    server.key = KEY
    with pytest.raises(JobError, match=r"needs a key.*CAPTION_ASSETS_API_KEY"):
        engines.served_model(stage, settings)
    with pytest.raises(JobError, match="does not answer"):
        engines.served_model(stage, EngineSettings(endpoints=[down]))


def test_stages_share_an_engine_when_model_and_endpoints_agree():
    settings = EngineSettings(kind="cpu")
    plain, reworded = stage_of().settings, stage_of(prompt="Other.").settings
    remote = stage_of(endpoints="http://localhost/v1").settings
    assert [engines.engine_kind(s, settings) for s in (plain, remote)] == ["cpu", "endpoint"]
    stages = (plain, reworded, remote, stage_of(model="other").settings)
    assert len({engines.engine_identity(stage, settings) for stage in stages}) == 3


def test_importing_the_package_loads_no_http_library():
    code = "import sys, caption_assets.engines; sys.exit('aiohttp' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
