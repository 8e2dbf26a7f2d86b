"""The real SigLIP 2 and SmolVLM, on real photographs."""

import math
from concurrent.futures import Future

import msgspec
import pyarrow as pa
import pytest

import caption_assets as ca
from caption_assets.engines.local.cpu_protocol import ChatRequest
from caption_assets.engines.local.models import CPU_MODEL, SMALL_CPU_MODEL, processor_options
from caption_assets.errors import JobError
from tests.judges.helpers import MATCH, column, flags
from tests.local_engines.runs import picture_part
from tests.support.pictures import painted

pytestmark = [pytest.mark.heavy, pytest.mark.real_model]

CAT, COFFEE = "A close-up of a tabby cat.", "A cup of coffee on a saucer."


@pytest.fixture
def photos(shared_data):
    return [(shared_data / "photos" / name).read_bytes() for name in ("chelsea.png", "coffee.png")]


def test_both_judges_tell_a_right_text_from_a_wrong_one(photos, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    cat, coffee = photos
    # SigLIP reads 64 tokens at once, and the subject comes after many more than that.
    late = "It was taken some years ago by a friend of the family. " * 8 + f"{CAT} " * 8
    source = pa.table({"image": [cat, coffee, coffee, cat], "alt": [CAT, COFFEE, CAT, late]})
    stages = [MATCH | {"of": "alt"}, {"name": "checked", "kind": "verify", "of": "alt"}]
    results = ca.caption(source, name="set", engine="cpu", stages=stages, progress=False)
    assert results.snapshot.settings.model == CPU_MODEL
    assert flags(results)[:3] == [set(), set(), {"low_match", "unverified"}]
    assert "low_match" not in flags(results)[3]
    # Without token probabilities, every score would be 0 or 1.
    assert {row[0]["score"] for row in column(results, "checked")} - {0, 1}


@pytest.mark.parametrize(
    ("model", "cause"), [("./nowhere", "could not be loaded"), (SMALL_CPU_MODEL, "not SigLIP")]
)
def test_a_match_model_that_will_not_do_says_why(model, cause):
    source = pa.table({"image": [painted(1)], "alt": ["One."]})
    with pytest.raises(JobError, match=cause):
        ca.caption(source, name="set", stages=[MATCH | {"of": "alt", "model": model}])


@pytest.fixture(scope="module")
def model():
    from caption_assets.engines.local.cpu_model import Model

    return Model(SMALL_CPU_MODEL, processor_options(SMALL_CPU_MODEL))


def job(*content, **fields):
    parts = [{"type": "text", "text": one} if isinstance(one, str) else one for one in content]
    body = {"model": "any", "messages": [{"role": "user", "content": parts}], **fields}
    return msgspec.convert(body, ChatRequest), Future()


def chances(future):
    entry = future.result().logprobs[0]
    assert entry["token"] == entry["top_logprobs"][0]["token"]
    return {one["token"]: math.exp(one["logprob"]) for one in entry["top_logprobs"]}


def test_kept_features_give_what_the_processor_would(model, photos, monkeypatch):
    cat, coffee = map(picture_part, photos)
    wanted = {"max_tokens": 1, "logprobs": True, "top_logprobs": 2}
    asked = [(cat, "Is it a cat?"), ("Is there a cat?", coffee, cat), (coffee, "Is it a cat?")]
    encoded = []
    hook = model._network.model.vision_model.register_forward_hook(lambda *_: encoded.append(1))
    model.answer(kept := [job(*one, **wanted) for one in asked], bool)
    hook.remove()
    assert len(encoded) == 2

    monkeypatch.setattr(model, "_cache", None)
    model.answer(fresh := [job(*one, **wanted) for one in asked], bool)
    for (_, one), (_, other) in zip(kept, fresh, strict=True):
        assert one.result().prompt_tokens == other.result().prompt_tokens
        token = next(iter(chances(other)))
        assert chances(one)[token] == pytest.approx(chances(other)[token], abs=0.05)


def test_high_detail_adds_tiles_to_that_request_alone(model, photos):
    cat = picture_part(photos[0])
    closely = cat | {"image_url": cat["image_url"] | {"detail": "high"}}
    asked = [
        job(one, "Is it a cat? Answer yes or no.", max_tokens=1) for one in (cat, closely, cat)
    ]
    model.answer(asked, bool)
    plain, tiled, again = (future.result() for _, future in asked)
    assert tiled.prompt_tokens > plain.prompt_tokens + 4 * 64
    assert (again, tiled.text.strip().lower()) == (plain, "yes")


def test_a_long_reply_makes_way_for_waiting_requests_and_then_goes_on(model, photos):
    cat = picture_part(photos[0])
    counting = "Copy this exactly: one two three four five six seven eight nine ten eleven twelve"
    model.answer([alone := job(cat, counting, max_tokens=8)], bool)
    paused = job(cat, counting, max_tokens=8)
    model.answer([paused, *(job("Say hello.", max_tokens=2) for _ in range(5))], lambda: True)
    assert (model.under_way, paused[1].done()) == (1, False)
    model.answer([], bool)
    assert (model.under_way, paused[1].result()) == (0, alone[1].result())
