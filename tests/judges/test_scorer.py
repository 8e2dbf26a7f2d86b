"""The scorer's batches, and where it runs. The cards are stand-ins."""

import asyncio
import os
import threading

import pytest

import caption_assets as ca
from caption_assets.errors import JobError
from caption_assets.settings.stages import StageSettings
from caption_assets.steps.judges import scorer
from tests.judges.helpers import CAPTION, MATCH, calls, column, run
from tests.support.pictures import painted, write_folder
from tests.support.vllm import fake_gpus, fake_vllm  # noqa: F401

FULL = {"memory.total": 81920, "memory.used": 81000}


def test_rows_that_wait_share_a_batch_and_a_cancelled_one_is_left_out(siglip, monkeypatch):
    started, go_on, scores = threading.Event(), threading.Event(), siglip.scores

    def held(pairs):
        started.set()
        go_on.wait()
        return scores(pairs)

    async def score_all():
        model = scorer.shared_scorer(StageSettings(name="match"))
        await model.load(print)
        first = asyncio.create_task(model.score([painted(1)], "1"))
        await asyncio.to_thread(started.wait)
        rest = [asyncio.create_task(model.score([painted(n)], "3")) for n in range(2, 22)]
        await asyncio.sleep(0)
        rest.pop().cancel()
        await asyncio.sleep(0.01)
        go_on.set()
        return await asyncio.gather(first, *rest)

    monkeypatch.setattr(siglip, "scores", held)
    assert asyncio.run(score_all()) == [0.2, 0, 0.2, *[0] * 17]
    assert list(map(len, siglip.batches)) == [1, 16, 3]


@pytest.mark.parametrize(
    ("cards", "before_vllm", "place"),
    [
        ([], False, "auto"),
        ([FULL], False, "cpu"),
        ([FULL, 8192], False, "GPU-1abc-def"),
        ([8192], True, "cpu"),
        ([24576, 81920], True, "GPU-1abc-def"),
    ],
)
def test_it_takes_only_a_card_with_room_to_spare(tmp_path, monkeypatch, cards, before_vllm, place):
    fake_gpus(tmp_path / "bin", cards)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    told = []
    assert scorer.choose_card(before_vllm, told.append) == place
    assert bool(told) == (place == "cpu")


def test_it_loads_before_vllm_can_take_the_whole_card(tmp_path, siglip, fake_vllm, monkeypatch):  # noqa: F811
    loads = []

    def load(_, notify, before_vllm):
        loads.append((before_vllm, len(fake_vllm.starts)))
        return siglip

    monkeypatch.setattr(scorer.Scorer, "_load", load)
    photos = write_folder(tmp_path / "photos", [1, 2])
    results = ca.caption(photos, engine="vllm", stages=[CAPTION, MATCH], progress=False)
    assert (loads, len(fake_vllm.starts)) == ([(True, 0)], 1)
    assert column(results, "match") == [0.2, 0.2]


def test_a_model_that_fails_to_load_stops_the_run_and_loses_no_caption(
    tmp_path, endpoint, siglip, monkeypatch
):
    def load(*_):
        raise JobError("It could not be loaded.")

    photo = write_folder(tmp_path / "photo", [1])
    with monkeypatch.context() as patch, pytest.raises(JobError, match="could not be loaded"):
        patch.setattr(scorer.Scorer, "_load", load)
        run(photo, endpoint, stages=[CAPTION, MATCH])
    assert column(run(photo, endpoint), "match") == [0.2]
    assert calls(endpoint) == (1, 0)
