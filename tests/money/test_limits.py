"""--max-cost and the budget are never passed, and are nearly used up."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import dagster as dg
import pytest
from msgspec.structs import replace
from pytest import approx

import caption_assets as ca
from caption_assets import build_defs
from caption_assets.errors import BudgetSpent, JobError
from caption_assets.host import Process
from caption_assets.orchestration.local import publish
from caption_assets.pipeline.money import allowance
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.spending import Account, Ledger, Spent, spending_of
from tests.engines.asking import LOOP
from tests.money.helpers import PRICE, REPLY, Billing, priced, run, with_usage
from tests.support.cli import cli, finish, start, status
from tests.support.dagster_runs import Sensor, failure, materialize, observations, shown
from tests.support.datasets import added, caption_missing, captioned_numbers, tally
from tests.support.endpoint import caption
from tests.support.needs import eventually
from tests.support.pictures import painted, write_parquet


def test_with_64_in_flight_a_limit_of_100_replies_buys_90_to_100(endpoint):
    endpoint.seconds, endpoint.sigma = 0.3, 0.1
    snapshot = priced(endpoint, 300, concurrency=64)
    outcome = cli("run", "set", "--max-cost", "$0.0021", code=1)
    sent, found = endpoint.count, status("set")
    print(f"sent {sent}, at most {endpoint.peak} at once")
    assert 90 <= sent <= 100
    assert endpoint.peak > 32
    assert (found["captioned"], found["cost"]) == (sent, approx(sent * REPLY))
    assert (found["failed"], found["retryable"]) == (0, {})
    assert "Stopped at --max-cost $0.0021" in outcome.text

    endpoint.seconds = 0
    assert run(max_cost=1)["cost"] == approx(300 * REPLY)
    assert captioned_numbers(snapshot) == list(range(1, 301))


@pytest.mark.parametrize("replies", [0, 0.1, 1.5, 3, 10])
def test_a_tiny_limit_holds_before_any_reply_is_known(endpoint, replies):
    endpoint.script = bill = Billing(lambda number: 10 if replies > 2 else 500)
    priced(endpoint, 20, concurrency=64)
    found = run(max_cost=replies * REPLY)
    assert bill.total <= replies * REPLY
    assert found["cost"] == approx(bill.total)
    assert found["captioned"] >= int(replies) - 1


@pytest.mark.parametrize("seed", range(3))
def test_replies_of_any_length_stay_within_it_and_none_is_kept_cut_off(endpoint, seed):
    """The first replies are short, so that what is learned from them misleads."""
    chance = random.Random(seed)
    lengths = [5 if n < 90 else chance.choice([5, 20, 60, 500]) for n in range(201)]
    endpoint.script = bill = Billing(lengths.__getitem__)
    priced(endpoint, 200, concurrency=64)
    found = run(max_cost=(limit := 0.006), sampling={"max_tokens": 512})
    assert 0.9 * limit < bill.total <= limit
    assert found["cost"] == approx(bill.total)
    assert bill.cut_off and not found["failed"]
    assert len(captioned_numbers(ca.load("set").snapshot)) == endpoint.count - bill.cut_off


def test_a_larger_picture_than_any_before_is_allowed_for(endpoint):
    Path("photos").mkdir()
    for number in range(1, 41):
        size = (96, 64) if number < 15 else (960, 640)
        Path(f"photos/{number:02}.jpg").write_bytes(painted(number, size))
    endpoint.script = bill = Billing(lambda _: 10, lambda r: 100 if r.numbers[0] < 15 else 1000)
    added("photos", endpoint, engine={"price": PRICE, "concurrency": 64})
    assert run(max_cost=0.002)["missing"]
    assert 0.0017 < bill.total <= 0.002


def test_retries_wait_for_money_too(endpoint):
    endpoint.script = lambda request: LOOP
    priced(endpoint, 10, concurrency=1)
    found = run(max_cost=4.5 * REPLY)
    assert (endpoint.count, found["failed"], found["retryable"]) == (4, 0, {})


def test_rows_that_are_held_back_use_no_attempt(endpoint):
    priced(endpoint, 3)
    for _ in range(4):
        assert run(max_cost=0)["missing"] == 3
    assert (endpoint.count, run()["captioned"]) == (0, 3)


def test_a_limit_is_refused_before_any_request_if_a_price_is_unknown(endpoint):
    pool = [{"url": endpoint.url, "price": PRICE}, f"{endpoint.url}/other"]
    priced(endpoint, 3, price=None, endpoints=pool)
    text = cli("run", "set", "--max-cost", 5, code=2).text
    assert f"stand-in at {endpoint.url}/other is unknown" in text
    assert "price: {input: 0.15, output: 0.60}" in text
    assert "not an amount" in cli("run", "set", "--max-cost", "-5", code=2).text
    assert endpoint.count == 0


def test_a_server_that_gives_no_counts_is_sent_one_request(endpoint):
    endpoint.script = lambda request: with_usage(caption(request))
    priced(endpoint, 30, concurrency=8)
    with pytest.raises(JobError, match="gives no token counts"):
        run(max_cost=5)
    assert endpoint.count == 1


def test_a_reply_that_lacks_its_counts_is_charged_in_full(endpoint):
    endpoint.script = lambda r: with_usage(caption(r)) if endpoint.count > 1 else None
    priced(endpoint, 100, concurrency=8)
    assert run(max_cost=50 * REPLY)["cost"] is None
    assert 1 < endpoint.count <= 50


def test_try_is_under_the_budget(endpoint):
    priced(endpoint, 20, budget=3.5 * REPLY)
    assert "Stopped at the budget" in cli("try", "set", code=1).text
    assert (endpoint.count, run()["captioned"], endpoint.count) == (3, 3, 3)


@pytest.mark.parametrize("limit", ["budget", "max_cost"])
def test_workers_share_a_budget_and_the_processes_of_one_run_share_its_limit(endpoint, limit):
    endpoint.seconds, amount = 0.05, {limit: 100 * REPLY}
    budget, own = (amount, {}) if limit == "budget" else ({}, amount)
    snapshot = priced(endpoint, 300, chunk_size=25, concurrency=16, **budget)

    def work(index):
        with suppress(BudgetSpent):
            caption_missing(Snapshot(snapshot.dataset), worker=(index, 4), **own)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert 90 <= endpoint.count <= 100
    assert spending_of(snapshot).cost == approx(endpoint.count * REPLY)
    assert tally(snapshot).captioned == endpoint.count


def test_a_killed_run_leaves_its_sum_and_frees_its_reservation(endpoint):
    is_killed = threading.Event()

    async def script(request):
        if endpoint.count > 10 and not is_killed.is_set():
            await asyncio.Future()

    endpoint.script = script
    snapshot = priced(endpoint, 80, concurrency=1, budget=40 * REPLY)
    victim = start("run", "set")
    eventually(lambda: endpoint.count > 10 and spending_of(snapshot).spent.replies == 10)
    victim.kill()
    victim.communicate()
    is_killed.set()
    (left,) = Ledger(snapshot.dataset).look().accounts.values()
    assert left.ceiling > left.spent.charged == approx(10 * REPLY)
    assert run()["spending"]["replies"] == 39


def test_a_silent_worker_on_another_host_loses_its_reservation(endpoint, monkeypatch):
    monkeypatch.setattr(allowance, "LEASE_SECONDS", 1)
    monkeypatch.setattr(allowance, "HEARTBEAT_SECONDS", 0.1)
    snapshot = priced(endpoint, 20, budget=10.5 * REPLY)
    far, spent = replace(Process.here(), host="far"), Spent(replies=4, known_cost=4 * REPLY)
    Ledger(snapshot.dataset).write("far", Account(process=far, spent=spent, ceiling=1))
    assert run()["captioned"] == 6


@pytest.mark.heavy
def test_extra_processes_keep_to_the_runs_limit_and_lose_no_reply(endpoint):
    hurry = threading.Event()

    async def script(request):
        await asyncio.sleep(0.05 if hurry.is_set() else 1)

    endpoint.script = script
    source = write_parquet(Path("rows.parquet"), range(1, 401))
    engine = {"price": PRICE, "concurrency": 4}
    # With room for long replies, one process would have to reserve the whole of so small a limit.
    snapshot = added(source, endpoint, chunk_size=20, engine=engine, sampling={"max_tokens": 20})

    def both_have_spent():
        accounts = Ledger(snapshot.dataset).look().accounts.values()
        return sum(bool(account.spent.replies) for account in accounts) == 2

    running = start("run", "set", "--processes", 2, "--max-cost", 200 * REPLY)
    eventually(both_have_spent)
    hurry.set()
    text, found = finish(running, 1), status("set")
    assert 190 <= found["captioned"] == found["spending"]["replies"] == endpoint.count <= 200
    assert f"({endpoint.count} replies" in text.partition("This run spent")[2].splitlines()[0]
    assert "has stopped" not in text


def test_a_spent_budget_stops_sensors_and_schedules_until_it_is_raised(instance, endpoint):
    source = write_parquet(Path("rows.parquet"), range(1, 11))
    engine = {"price": PRICE, "budget": 4.5 * REPLY}
    added(source, endpoint, engine=engine, watch={"seconds": 1, "cron": "@daily"})
    heal = Sensor(instance, "set_healing")
    heal.tick()
    assert "Stopped at the budget" in failure(heal.run())
    last = shown(observations(instance, "set/dataset/captions")[0])
    assert last["cost (USD)"] == last["cost in this run (USD)"] == approx(4 * REPLY)

    assert not heal.tick()
    assert "The budget is spent" in heal.skipped
    (schedule,) = build_defs().schedules
    assert not schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests
    assert not materialize(instance, "set/dataset/captions").success
    assert endpoint.count == 4

    settings = Path("captions/set/dataset.yaml")
    lines = settings.read_text().splitlines()
    settings.write_text("\n".join("  budget: $1" if "budget" in one else one for one in lines))
    assert heal.run().success
    found = ca.load("set").status()
    assert (found["cost"], found["spending"]["budget"]) == (approx(10 * REPLY), 1)


def test_the_runs_of_a_backfill_share_the_budget(instance, endpoint):
    publish(snapshot := priced(endpoint, 9, chunk_size=3, budget=4.5 * REPLY))
    runs = [
        materialize(instance, f"set/{chunk.place.asset}", partition_key=chunk.partition)
        for chunk in snapshot.chunks()
    ]
    assert [one.success for one in runs] == [True, False, False]
    assert "Stopped at the budget" in failure(runs[-1])
    assert (endpoint.count, ca.load("set").status()["cost"]) == (4, approx(4 * REPLY))
