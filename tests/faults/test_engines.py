"""Whole runs against an engine that misbehaves. tests/engines has each fault on its own."""

import asyncio
import os
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from aiohttp import web

from tests.faults.promises import LONG, SLOTS, dataset_of, saved, stall_after
from tests.support.datasets import added, asked
from tests.support.endpoint import cut_short, error
from tests.support.pictures import write_folder
from tests.support.vllm import fake_vllm  # noqa: F401

pytestmark = pytest.mark.heavy

FAULTS = {
    "429": lambda _: error(429, headers={"Retry-After": "0"}),
    "500": lambda _: error(500),
    "503": lambda _: web.Response(status=503, text="<html>Bad gateway</html>"),
    "cut": cut_short,
    "not JSON": lambda _: web.Response(text="<html>Sign in</html>"),
    "half of the JSON": lambda _: web.Response(text='{"choices": [{"message": {"content": "A'),
    "loop": lambda _: "the picture of " * 200,
    "empty": lambda _: "",
}


def test_a_storm_of_every_fault_fails_no_row_and_stores_no_bad_reply(nursery, endpoint, chance):
    rows = 1000 if LONG else 120
    dataset_of(endpoint, rows)
    plan = {row: chance.choices(list(FAULTS), k=chance.choice([0, 1, 1, 2])) for row in range(rows)}
    plan[rows // 2] = ["hung"]
    planned, met = Counter(name for names in plan.values() for name in names), Counter()

    def script(request):
        if names := plan[request.numbers[0]]:
            met[name := names.pop()] += 1
            return asyncio.Future() if name == "hung" else FAULTS[name](request)
        return None

    endpoint.script = script
    waits = {f"caption_assets.engines.limits:{n}REPLY_SECONDS": 5 for n in ("", "FIRST_")}
    patience = {"caption_assets.engines.limits:FIRST_ANSWER_SECONDS": 300}
    nursery.run("run", "set", constants=waits | patience)
    assert saved() == list(range(rows))
    assert met == planned


def test_an_endpoint_that_is_down_for_20_s_costs_no_row_and_is_waited_for(nursery, endpoint):
    dataset_of(endpoint, 200)
    stall_after(endpoint, 80)
    victim = nursery.start("run", "set")
    victim.until(lambda: endpoint.count == 80 + SLOTS)
    endpoint.stop()
    time.sleep(20)
    assert not victim.ended(), victim.printed

    endpoint.script = None
    endpoint.start()
    assert "Waiting for it to recover" in victim.finish()
    assert saved() == list(range(200))
    # Those that were in flight, and the replays that show that it works.
    assert len(asked(endpoint)) <= 200 + 2 * SLOTS


def test_a_local_server_that_is_killed_is_started_again(nursery, endpoint, fake_vllm):  # noqa: F811
    engine = {"kind": "vllm", "endpoints": [], "concurrency": 2}
    added(write_folder(Path("photos"), range(20)), endpoint, engine=engine)
    fake_vllm.behave(seconds=600)
    victim = nursery.start("run", "set")
    victim.until(lambda: fake_vllm.requests)
    fake_vllm.behave()
    os.kill(fake_vllm.starts[0].pid, signal.SIGKILL)

    victim.finish()
    assert saved() == list(range(20))
    assert len(fake_vllm.starts) == 2
