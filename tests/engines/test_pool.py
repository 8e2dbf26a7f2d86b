"""Routing, pacing and draining."""

import asyncio
import heapq
import random
import threading
import time
from email.utils import formatdate

import pytest

from caption_assets.engines.pace import START, Pace
from caption_assets.engines.shared_pace import SharedPace
from caption_assets.errors import JobError
from tests.engines.asking import ask_rows, engine_of, failures, question, stage_of
from tests.support.endpoint import error

pytestmark = pytest.mark.usefixtures("short_waits")


async def until(holds):
    while not holds():
        await asyncio.sleep(0.005)


def levels(slots, seconds, round_trips):
    """The limit after each reply, from a server of `slots` on a simulated clock."""
    pace, chance = Pace(None), random.Random(0)
    now, free, flying, seen = 0.0, [0.0] * slots, [], []
    while now < round_trips * seconds:
        while len(flying) < pace.limit:
            done = max(heapq.heappop(free), now) + seconds * chance.lognormvariate(0, 0.3)
            heapq.heappush(free, done)
            heapq.heappush(flying, (done, now, pace.replies))
        now, sent, replies = heapq.heappop(flying)
        pace.replied(now - sent, replies)
        seen.append(pace.limit)
    return seen


@pytest.mark.parametrize("slots", [128, 256])
@pytest.mark.parametrize("seconds", [0.05, 1, 8])
def test_a_wide_server_is_filled_within_five_round_trips(slots, seconds):
    assert levels(slots, seconds, 5)[-1] >= slots


@pytest.mark.parametrize("seconds", [0.1, 1, 10])
def test_a_one_slot_server_is_not_given_minutes_of_work(seconds):
    assert max(levels(1, seconds, 500)) * seconds < 120


def test_a_given_level_drops_once_for_a_burst_of_429s_and_recovers():
    pace, sent = Pace(64), time.monotonic() - 1
    for _ in range(10):
        pace.throttled(sent, 64, None)
    assert pace.limit == 32
    for _ in range(1000):
        pace.replied(1, 0)
    assert pace.limit == 64


def test_a_given_concurrency_is_held_exactly_on_each_endpoint(server, other):
    server.script = other.script = lambda _: until(lambda: min(server.peak, other.peak) >= 20)
    assert failures(ask_rows([server, other], 150, concurrency=20)) == {}
    assert (server.peak, other.peak) == (20, 20)


def test_unset_concurrency_grows(server):
    server.seconds = 0.05
    assert failures(ask_rows([server], 150)) == {}
    assert server.peak > START


def test_a_run_starts_at_the_level_that_another_has_just_found(server):
    SharedPace(server.url, server.model).publish(160, time.monotonic() + 60)
    server.script = lambda _: until(lambda: server.peak >= 40)
    assert failures(ask_rows([server], 40)) == {}
    assert SharedPace(server.url, "another model").start() == START


def test_a_run_whose_first_requests_wait_takes_up_a_level_found_meanwhile(server):
    server.script = lambda _: until(lambda: server.peak >= 40)
    stage = stage_of()

    async def ask_all():
        async with engine_of(stage, [server]) as engine, asyncio.timeout(60):
            asked = asyncio.gather(*(engine.ask(question(stage, n)) for n in range(40)))
            await until(lambda: server.count == START)
            SharedPace(server.url, server.model).publish(160, time.monotonic() + 60)
            engine.share(1)
            return dict(enumerate(await asked))

    assert failures(asyncio.run(ask_all())) == {}


def test_a_freed_slot_is_refilled_while_slow_requests_are_out(server, other):
    server.script = lambda _: until(lambda: other.count == 38)
    results = ask_rows([server, other], 40, concurrency=2)
    assert sum(answer.endpoint == server.url for answer in results.values()) == 2


def test_each_endpoint_has_its_own_model_key_and_extra_body(server, other, monkeypatch):
    other.model, other.key = "theirs", "their-key"
    monkeypatch.setenv("THEIR_KEY", "their-key")
    entry = {"url": other.url, "model": "theirs", "key_env": "THEIR_KEY", "extra_body": {"x": 1}}
    server.script = other.script = lambda _: until(lambda: server.count and other.count)
    results = ask_rows([server, entry], 20, concurrency=2)
    served = {(answer.endpoint, answer.model) for answer in results.values()}
    assert served == {(server.url, "stand-in"), (other.url, "theirs")}
    assert (server.requests[0].body.get("x"), other.requests[0].body["x"]) == (None, 1)
    assert "Authorization" not in server.requests[0].http.headers


def test_requests_per_minute_is_kept_by_retries_too(server):
    server.script = lambda _: "" if server.count == 1 else None
    began = time.time()
    assert failures(ask_rows([{"url": server.url, "requests_per_minute": 1200}], 5)) == {}
    assert server.last_reply - began >= 5 * 0.05


def test_retry_after_is_honoured(server):
    server.script = lambda _: (
        error(429, headers={"Retry-After": "0.3"}) if server.count == 1 else None
    )
    assert failures(ask_rows([server], 1)) == {}
    assert server.last_reply - server.first_request >= 0.3


def test_a_retry_after_of_hours_stops_the_job(server):
    tomorrow = formatdate(time.time() + 86_400, usegmt=True)
    server.script = lambda _: error(429, "Daily limit.", headers={"Retry-After": tomorrow})
    with pytest.raises(JobError, match="Daily limit"):
        ask_rows([server], 3)


def test_a_server_that_caps_concurrency_is_backed_off_from(server):
    working = set()

    async def script(request):
        if len(working) >= 4:
            return error(429)
        working.add(id(request))
        await asyncio.sleep(0.005)
        return working.remove(id(request))

    server.script = script
    assert failures(ask_rows([server], 150, concurrency=32)) == {}
    assert server.count < 300


def test_a_killed_endpoint_fails_no_row(server, other):
    server.script = lambda _: server.stop() if server.count == 20 else None
    other.script = lambda _: until(lambda: server.count >= 20)
    results = ask_rows([server, other], 100, concurrency=4)
    assert (len(results), failures(results)) == (100, {})


def test_an_endpoint_that_comes_up_late_joins(server, other):
    other.stop()

    async def script(_):
        if server.count == 1:
            threading.Timer(0.1, other.start).start()
        await until(lambda: other.count)

    server.script = script
    results = ask_rows([server, other], 20, concurrency=2)
    assert {answer.endpoint for answer in results.values()} == {server.url, other.url}


def test_drain_keeps_what_is_in_flight_and_sends_no_more(server):
    stage, drained = stage_of(), threading.Event()
    server.script = lambda _: until(drained.is_set)

    async def main():
        async with engine_of(stage, [server], concurrency=3) as engine:
            assert engine.capacity == 3
            asks = [asyncio.create_task(engine.ask(question(stage, n))) for n in range(10)]
            await until(lambda: server.count == 3)
            engine.drain()
            drained.set()
            asks.append(asyncio.create_task(engine.ask(question(stage, 10))))
            await asyncio.wait(asks)
            return [ask.cancelled() for ask in asks]

    assert asyncio.run(main()) == [False] * 3 + [True] * 8
    assert server.count == 3


def test_cancelled_asks_give_their_slots_back(server):
    stage = stage_of()
    server.script = lambda request: asyncio.Future() if request.numbers != [9] else None

    async def main():
        async with engine_of(stage, [server], concurrency=2) as engine:
            asks = [asyncio.create_task(engine.ask(question(stage, n))) for n in range(6)]
            await until(lambda: server.count == 2)
            for ask in asks:
                ask.cancel()
            return await engine.ask(question(stage, 9))

    assert asyncio.run(main()).verdict.text == "A picture of number 9."
