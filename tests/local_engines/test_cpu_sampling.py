"""The cpu engine's choice of tokens, against transformers' own implementation."""

import pytest

from caption_assets.engines.local.cpu_protocol import ChatRequest

pytestmark = pytest.mark.heavy

LOGITS = [2.0, 1.9, 1.5, 1.0, -0.5, 1.7]


def draws(count=300, prompt=(0,), reply=(), logits=LOGITS, **sampling):
    import torch
    from transformers import GenerationConfig

    from caption_assets.engines.local.cpu_sampling import Sampler

    sampler = Sampler(ChatRequest("model", [], **{"seed": 1} | sampling), GenerationConfig())
    return [sampler.choose(torch.tensor(logits), [*prompt], [*reply]) for _ in range(count)]


@pytest.mark.parametrize(
    ("setting", "value", "warper"),
    [
        ("top_k", 2, "TopKLogitsWarper"),
        ("top_p", 0.6, "TopPLogitsWarper"),
        ("top_p", 0.01, "TopPLogitsWarper"),
        ("min_p", 0.5, "MinPLogitsWarper"),
    ],
)
def test_the_same_tokens_stay_in_play(setting, value, warper):
    import torch
    import transformers

    kept = getattr(transformers, warper)(value)(None, torch.tensor([LOGITS]))[0].isfinite()
    assert set(draws(temperature=1, **{setting: value})) == set(kept.nonzero().flatten().tolist())


def test_penalties_move_the_greedy_choice():
    assert draws(1) == [0]
    assert draws(1, repetition_penalty=1.2) == [1]
    assert draws(1, presence_penalty=0.5) == [0]
    assert draws(1, reply=[0, 1], presence_penalty=0.5) == [5]
    assert draws(1, reply=[0], frequency_penalty=0.06) == [0]
    assert draws(1, reply=[0, 0], frequency_penalty=0.06) == [1]


def test_a_seed_decides_the_draws():
    assert draws(temperature=1) == draws(temperature=1) != draws(temperature=1, seed=-2)


def test_rounding_does_not_change_a_seeds_draws():
    first, second = ([1.0, 1.0 + error, 0.5] for error in (1e-6, -1e-6))
    assert draws(temperature=1, logits=first) == draws(temperature=1, logits=second)
