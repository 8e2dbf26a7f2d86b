"""A client that was suspended or starved does not blame its server, or pay twice."""

import asyncio
import time

import pytest

from caption_assets.engines import limits
from caption_assets.engines.deadlines import Deadlines
from tests.engines.asking import engine_of, question, stage_of

STALL = 1.6


def ask_through_a_stall(server, turns):
    """The loop stands still after `turns` turns in which twenty rows were starting."""
    stage, notes = stage_of(), []

    async def main():
        async with engine_of(stage, [server], notes, concurrency=20) as engine:
            await engine.ask(question(stage, 1))
            server.seconds = 0.1
            rows = asyncio.gather(*(engine.ask(question(stage, n)) for n in range(2, 22)))
            for _ in range(turns):
                await asyncio.sleep(0)
            time.sleep(STALL)
            await rows

    asyncio.run(main())
    return notes


@pytest.mark.parametrize("turns", [2, 3, 30], ids=["resolving", "connecting", "sent"])
def test_a_stall_of_the_client_costs_no_request(server, monkeypatch, turns):
    monkeypatch.setattr(limits, "GREETING_SECONDS", 1.5)
    monkeypatch.setattr(limits, "REPLY_SECONDS", 1.5)
    assert ask_through_a_stall(server, turns) == []
    assert sorted(request.numbers[0] for request in server.requests) == list(range(1, 22))


def test_a_limit_is_asked_for_again_when_it_is_reached():
    allowed = [0.1, 0.3, 0.3]

    async def main():
        async with asyncio.timeout(None) as timeout:
            Deadlines().watch(timeout, lambda: allowed.pop(0))
            await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert len(allowed) < 2
